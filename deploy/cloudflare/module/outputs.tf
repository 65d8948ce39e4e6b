output "url" {
  description = "The witness's base URL, for SPRAG_LEASE_URL."
  value       = "https://${cloudflare_workers_script_subdomain.witness.script_name}.${var.workers_subdomain}.workers.dev"
}

output "name" {
  description = "The Worker's name."
  value       = cloudflare_workers_script.witness.script_name
}
