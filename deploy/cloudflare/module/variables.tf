variable "account_id" {
  description = "The Cloudflare account that runs the witness."
  type        = string
}

variable "api_token" {
  description = "A Cloudflare API token that may edit the account's Workers scripts."
  type        = string
  sensitive   = true
}

variable "workers_subdomain" {
  description = "The account's part of NAME.SUBDOMAIN.workers.dev, for the url output."
  type        = string
}

variable "bearer_tokens" {
  description = "The tokens that clients may present. To rotate, list the new one beside the old."
  type        = list(string)
  sensitive   = true

  validation {
    condition     = length(var.bearer_tokens) > 0 && alltrue([for token in var.bearer_tokens : can(regex("^[^,\\s]{16,}$", token))])
    error_message = "Give one token or more, each of 16 characters or more, without commas or spaces."
  }
}

variable "worker_name" {
  description = "The Worker's name."
  type        = string
  default     = "sprag-witness"
}

variable "log_level" {
  description = "error logs failures, info also refused tokens, debug every request."
  type        = string
  default     = "info"

  validation {
    condition     = contains(["error", "info", "debug"], var.log_level)
    error_message = "The log level is error, info or debug."
  }
}

variable "script_path" {
  description = "The bundled Worker. By default, what `npm run build` writes beside this module."
  type        = string
  default     = null
}

variable "first_deployment" {
  description = "Creates the slots' storage. Set it to false once the Worker exists."
  type        = bool
  default     = true
}
