terraform {
  required_providers {
    local = { source = "registry.terraform.io/hashicorp/local" }
  }
}

variable "range" {
  default = "10.1.0.0/16"
}

variable "adapter" {
  default = "e1000"
}

# Six networks. A new range replaces them, which is the point of the change.
resource "local_file" "network" {
  count    = 6
  filename = "networks/${count.index}"
  content  = cidrsubnet(var.range, 8, count.index)
}

# It would be replaced with them, and must not be.
resource "terraform_data" "gateway" {
  triggers_replace = var.range
}

# Two live machines, whose adapters were changed by hand. An update would bounce them.
resource "terraform_data" "machine" {
  count = 2
  input = var.adapter
}
