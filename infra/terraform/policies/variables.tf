variable "aws" {
  description = "Where the functions run."
  type        = object({ partition = string, dns_suffix = string, region = string, account = string })
}

variable "cluster_name" {
  description = "The value of the tenon.sh/cluster tag."
  type        = string
}

variable "table_name" {
  description = "The table."
  type        = string
}

variable "queue_name" {
  description = "The interruption queue."
  type        = string
}

variable "function_names" {
  description = "The deployed name of each function."
  type        = object({ tick = string, interruption = string, catalog = string })
}

variable "node_role_arns" {
  description = "The roles that instances may be given."
  type        = list(string)
}

variable "image_parameter_arns" {
  description = "SSM parameters that hold image ids, besides the public ones."
  type        = list(string)
  default     = []
}

variable "kubeconfig_parameter" {
  description = "The parameter with the kubeconfig, or null for EKS."
  type        = string
  default     = null
}

variable "interruption_kubeconfig_parameter" {
  description = "The parameter with interruption's own kubeconfig, if it has one."
  type        = string
  default     = null
}

variable "event_bus" {
  description = "The bus that tick publishes to, if any."
  type        = string
  default     = null
}

variable "zonal_shift" {
  description = "Whether tick may read the cluster's zonal shifts."
  type        = bool
  default     = false
}

variable "prometheus_workspace_arn" {
  description = "The workspace of Amazon Managed Service for Prometheus that tick writes to, if any."
  type        = string
  default     = null
}

variable "prometheus_token_parameter" {
  description = "The parameter with the bearer token for remote write, if any."
  type        = string
  default     = null
}

variable "in_vpc" {
  description = "Whether tick and interruption are attached to a VPC."
  type        = bool
  default     = false
}

variable "adopt_karpenter_nodes" {
  description = "Whether tick may tag Karpenter's instances as its own."
  type        = bool
  default     = false
}

variable "may_create_spot_role" {
  description = "Whether a spot launch may create EC2's service-linked role."
  type        = bool
  default     = true
}

variable "kms_key_arns" {
  description = "The customer's keys, as in the parent module."
  type = object({
    disks  = optional(list(string), [])
    table  = optional(string)
    queue  = optional(string)
    logs   = optional(string)
    former = optional(list(string), [])
  })
  default = {}
}
