terraform {
  required_providers {
    random = { source = "registry.terraform.io/hashicorp/random" }
  }
}

resource "random_id" "early" {
  count       = 3
  byte_length = 4
}

# Stands for a slow resource: the first time, it waits here to be killed.
resource "terraform_data" "slow" {
  depends_on = [random_id.early]

  provisioner "local-exec" {
    command = "test -e group || { cut -d' ' -f5 /proc/$$/stat >group; sleep 600; }"
  }
}

resource "random_id" "late" {
  count       = 2
  byte_length = 4
  depends_on  = [terraform_data.slow]
}
