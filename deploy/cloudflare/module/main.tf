terraform {
  required_version = ">= 1.11"

  required_providers {
    cloudflare = {
      source  = "cloudflare/cloudflare"
      version = "~> 5.11"
    }
  }
}

provider "cloudflare" {
  api_token = var.api_token
}

resource "cloudflare_workers_script" "witness" {
  account_id         = var.account_id
  script_name        = var.worker_name
  main_module        = "witness.js"
  content            = file(coalesce(var.script_path, "${path.module}/../dist/witness.js"))
  compatibility_date = "2026-04-01"

  bindings = [
    { type = "secret_text", name = "LEASE_TOKENS", text = join(",", var.bearer_tokens) },
    { type = "plain_text", name = "LOG_LEVEL", text = var.log_level },
    { type = "durable_object_namespace", name = "SLOTS", class_name = "Slot" },
  ]

  # Cloudflare takes a migration once, and refuses an upload that repeats it.
  migrations = var.first_deployment ? { new_tag = "v1", new_sqlite_classes = ["Slot"] } : null

  # A new Worker would start with empty slots, and grant those that are still held.
  lifecycle {
    prevent_destroy = true
  }
}

resource "cloudflare_workers_script_subdomain" "witness" {
  account_id       = var.account_id
  script_name      = cloudflare_workers_script.witness.script_name
  enabled          = true
  previews_enabled = false
}
