variable "cluster_name" {
  description = "The cluster's name: in EKS if it is there, and in the tags of everything that Tenon launches."
  type        = string
  nullable    = false

  # The name goes into IAM resource patterns, where `*`, `?` and `$` would widen them.
  validation {
    condition     = can(regex("^[0-9A-Za-z][0-9A-Za-z_-]{0,99}$", var.cluster_name))
    error_message = "cluster_name takes 1 to 100 letters, digits, hyphens and underscores, and starts with a letter or digit."
  }
}

variable "lambda_dir" {
  description = "Where `cargo lambda build` left <function>/bootstrap.zip. Read only to create a function or change its architecture."
  type        = string
  default     = null

  validation {
    condition     = var.lambda_dir == null || try(trimspace(var.lambda_dir) != "" && !endswith(var.lambda_dir, ".zip"), false)
    error_message = "lambda_dir is the directory above tick/, interruption/ and catalog/, usually target/lambda."
  }

  validation {
    condition     = (var.lambda_dir == null) != (var.s3_code == null)
    error_message = "Set either lambda_dir, to ship code with `cargo lambda deploy`, or s3_code, to ship it with Terraform."
  }
}

variable "s3_code" {
  description = "In place of lambda_dir: a versioned bucket in this region, and the archive of each of tick, interruption and catalog. An apply ships any that changed."
  type = object({
    bucket  = string
    objects = map(object({ key = string, version = string }))
  })
  default = null

  validation {
    condition     = var.s3_code == null || can(regex("^[0-9a-z][0-9a-z.-]{1,61}[0-9a-z]$", var.s3_code.bucket))
    error_message = "s3_code.bucket is the name of a bucket, and not its ARN or URL."
  }

  validation {
    condition     = var.s3_code == null || try(join(" ", keys(var.s3_code.objects)) == "catalog interruption tick", false)
    error_message = "s3_code.objects has exactly the entries tick, interruption and catalog."
  }

  # S3 calls the version of an unversioned object "null", and lets it be overwritten.
  validation {
    condition = var.s3_code == null || try(
      alltrue([for object in var.s3_code.objects : length(object.key) > 0 && length(object.version) > 0 && object.version != "null"]), false
    )
    error_message = "Each entry of s3_code.objects needs a key and that object's version id. Turn on the bucket's versioning before you upload."
  }
}

variable "code_signing_config_arn" {
  description = "A Lambda code signing configuration, against which each new archive is checked. Under Enforce, `cargo lambda deploy` is refused."
  type        = string
  default     = null

  validation {
    condition = var.code_signing_config_arn == null || can(regex(
      "^arn:${local.aws.partition}:lambda:${local.aws.region}:\\d{12}:code-signing-config:csc-[0-9a-z]{17}$", var.code_signing_config_arn
    ))
    error_message = "code_signing_config_arn is the ARN of a Lambda code signing configuration in this region, and not that of a signing profile."
  }
}

variable "name" {
  description = "The table's name, and the start of every other resource's. Defaults to tenon-<cluster_name>."
  type        = string
  default     = null

  validation {
    condition     = can(regex("^[0-9A-Za-z][0-9A-Za-z_-]{2,47}$", coalesce(var.name, "tenon-${var.cluster_name}")))
    error_message = "name takes 3 to 48 letters, digits, hyphens and underscores. Set it if cluster_name is longer than 42."
  }
}

variable "architecture" {
  description = "What the functions were built for: x86_64 or arm64."
  type        = string
  default     = "x86_64"
  nullable    = false

  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "architecture is x86_64 or arm64."
  }
}

variable "mode" {
  description = "watch keeps tick running and reacts at once. economy looks at a quiet cluster once a minute."
  type        = string
  default     = "watch"
  nullable    = false

  validation {
    condition     = contains(["watch", "economy", "once"], var.mode)
    error_message = "mode is watch, economy or once."
  }
}

variable "memory_size" {
  description = "Memory of the tick function in MB. Its share of a CPU and its price grow in proportion."
  type        = number
  default     = 512
  nullable    = false

  validation {
    condition     = var.memory_size >= 128 && var.memory_size <= 10240 && floor(var.memory_size) == var.memory_size
    error_message = "memory_size is a whole number from 128 to 10240."
  }
}

variable "interruption_concurrency" {
  description = "How many batches of ten notices are handled at once. The default is half of a new account's Lambda quota."
  type        = number
  default     = 5
  nullable    = false

  validation {
    condition     = var.interruption_concurrency >= 2 && var.interruption_concurrency <= 1000 && floor(var.interruption_concurrency) == var.interruption_concurrency
    error_message = "interruption_concurrency is a whole number from 2 to 1000."
  }
}

variable "settings" {
  description = "Further TENON_* variables for the functions."
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = alltrue([for key, value in var.settings : can(regex("^TENON_[A-Z0-9_]+$", key)) && value != null])
    error_message = "Each key of settings is an upper-case name that starts with TENON_, and has a value."
  }

  # The IAM policies are built from the same inputs, and would not follow an override.
  validation {
    condition = length(setintersection(keys(var.settings), [
      "TENON_CLUSTER", "TENON_TABLE", "TENON_MODE", "TENON_TICK_FUNCTION", "TENON_KUBECONFIG_PARAMETER", "TENON_EVENT_BUS",
    ])) == 0
    error_message = "The module sets TENON_CLUSTER, TENON_TABLE, TENON_TICK_FUNCTION, TENON_MODE, TENON_KUBECONFIG_PARAMETER and TENON_EVENT_BUS. Use the inputs cluster_name, name, mode, kubeconfig_parameter and event_bus."
  }

  validation {
    condition     = !contains(keys(var.settings), "TENON_ZONAL_SHIFT")
    error_message = "Use the input zonal_shift in place of TENON_ZONAL_SHIFT. It also grants the permission."
  }

  validation {
    condition     = !contains(keys(var.settings), "TENON_SCHEDULER_CONFIG")
    error_message = "Use the input scheduler_config in place of TENON_SCHEDULER_CONFIG."
  }

  validation {
    condition     = !anytrue([for key in keys(var.settings) : startswith(key, "TENON_REMOTE_WRITE_") || key == "TENON_CLOUDWATCH_BY_POOL"])
    error_message = "Use the inputs prometheus and cloudwatch_by_pool in place of TENON_REMOTE_WRITE_* and TENON_CLOUDWATCH_BY_POOL. The first also grants the permission."
  }
}

variable "kubeconfig_parameter" {
  description = "For a cluster that is not EKS: the name of the SSM SecureString that holds Tenon's kubeconfig."
  type        = string
  default     = null

  validation {
    condition     = var.kubeconfig_parameter == null || can(regex("^([\\w.-]+|(/[\\w.-]+)+)$", var.kubeconfig_parameter))
    error_message = "kubeconfig_parameter is a parameter's name, such as /tenon/prod/kubeconfig, and not its ARN or its value."
  }
}

variable "interruption_kubeconfig_parameter" {
  description = "For a cluster that is not EKS: a second SecureString, with a kubeconfig for the chart's interruptionGroup. Without it, interruption shares tick's."
  type        = string
  default     = null

  validation {
    condition     = var.interruption_kubeconfig_parameter == null || can(regex("^([\\w.-]+|(/[\\w.-]+)+)$", var.interruption_kubeconfig_parameter))
    error_message = "interruption_kubeconfig_parameter is a parameter's name, such as /tenon/prod/interruption-kubeconfig, and not its ARN or its value."
  }

  validation {
    condition     = var.interruption_kubeconfig_parameter == null || var.kubeconfig_parameter != null
    error_message = "interruption_kubeconfig_parameter needs kubeconfig_parameter. On EKS, use interruption_group."
  }
}

# The default is the group that every release of the chart binds, so that an upgrade works in either order.
variable "interruption_group" {
  description = "The Kubernetes user and group in the interruption function's access entry. Set it to tenon-interruption, which the chart gives far less than tenon."
  type        = string
  default     = "tenon"
  nullable    = false

  validation {
    condition     = can(regex("^[0-9A-Za-z][\\w.-]*$", var.interruption_group))
    error_message = "interruption_group is the chart's interruptionGroup, usually tenon-interruption. It takes letters, digits, dots, hyphens and underscores."
  }

  validation {
    condition     = var.interruption_group == "tenon" || (var.create_access_entries && var.kubeconfig_parameter == null)
    error_message = "interruption_group goes into an access entry, and the module makes none here. Map the role to the group in aws-auth, or outside EKS set interruption_kubeconfig_parameter."
  }
}

variable "event_bus" {
  description = "The name of an EventBridge bus that is told of each launch and termination."
  type        = string
  default     = null

  validation {
    condition     = var.event_bus == null || can(regex("^[\\w.-]{1,256}$", var.event_bus))
    error_message = "event_bus is the name of a bus in this account and region, such as default, and not its ARN."
  }
}

variable "vpc" {
  description = "Attaches tick and interruption to a VPC, to reach a private API server. They then need NAT or endpoints to reach AWS."
  type = object({
    subnet_ids         = list(string)
    security_group_ids = list(string)
  })
  default = null

  validation {
    condition = var.vpc == null || try(
      length(var.vpc.subnet_ids) > 0 && alltrue([for id in var.vpc.subnet_ids : startswith(id, "subnet-")]) &&
      length(var.vpc.security_group_ids) > 0 && alltrue([for id in var.vpc.security_group_ids : startswith(id, "sg-")]),
      false
    )
    error_message = "vpc needs at least one subnet id (subnet-...) and one security group id (sg-...)."
  }
}

variable "destroy_wait_minutes" {
  description = "With vpc: how long a destroy keeps the roles after the functions, so that Lambda can delete their network interfaces."
  type        = number
  default     = 20
  nullable    = false

  validation {
    condition     = contains(range(61), var.destroy_wait_minutes)
    error_message = "destroy_wait_minutes is a whole number from 0 to 60."
  }
}

variable "discovery_ids" {
  description = "Existing subnets and security groups to tag karpenter.sh/discovery=<cluster_name>, for EC2NodeClasses to select."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for id in var.discovery_ids : can(regex("^(subnet|sg)-[0-9a-f]+$", id))])
    error_message = "discovery_ids holds subnet ids (subnet-...) and security group ids (sg-...)."
  }
}

variable "permissions_boundary_arn" {
  description = "A managed policy that becomes the permissions boundary of every role that the module makes."
  type        = string
  default     = null

  validation {
    condition = var.permissions_boundary_arn == null || can(regex(
      "^arn:${local.aws.partition}:iam::(${local.aws.account}|aws):policy/[\\w+=,.@/-]+$", var.permissions_boundary_arn
    ))
    error_message = "permissions_boundary_arn is the ARN of a managed policy of this account or of AWS, and not its name."
  }
}

variable "existing_role_arns" {
  description = "Your own roles for any of tick, interruption, catalog and node. The module changes nothing in them: give them the outputs trust_policies, role_policies and node_policy_arns."
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = length(setsubtract(keys(var.existing_role_arns), ["tick", "interruption", "catalog", "node"])) == 0
    error_message = "The keys of existing_role_arns are tick, interruption, catalog and node."
  }

  validation {
    condition     = alltrue([for arn in var.existing_role_arns : can(regex("^${local.iam_arn}:role/[\\w+=,.@/-]+$", arn))])
    error_message = "existing_role_arns holds the ARNs of roles in this account, without wildcards. Leave out the key of a role that the module should make."
  }

  validation {
    condition     = length(distinct(values(var.existing_role_arns))) == length(var.existing_role_arns)
    error_message = "Each role in existing_role_arns serves one purpose. A shared one would have the permissions of both, and EKS gives a role only one access entry."
  }
}

variable "kms_key_arns" {
  description = "Your own KMS keys for any of table, queue and logs. Their policies need the output key_policies."
  type        = map(string)
  default     = {}
  nullable    = false

  validation {
    condition     = length(setsubtract(keys(var.kms_key_arns), ["table", "queue", "logs"])) == 0
    error_message = "The keys of kms_key_arns are table, queue and logs. Disks have disk_key_arns."
  }

  validation {
    condition     = alltrue([for arn in var.kms_key_arns : can(regex(local.key_arn_pattern, arn))])
    error_message = "kms_key_arns holds the ARNs of KMS keys in this region, and not their aliases or ids."
  }
}

variable "disk_key_arns" {
  description = "Your own KMS keys that launches need: those in a class's kmsKeyID, of an encrypted image, and the account's default for EBS."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for arn in var.disk_key_arns : can(regex(local.key_arn_pattern, arn))])
    error_message = "disk_key_arns holds the ARNs of KMS keys in this region, and not their aliases or ids."
  }
}

variable "former_key_arns" {
  description = "Keys that the table or the queue is leaving. The functions can still read what is encrypted under them."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for arn in var.former_key_arns : can(regex(local.key_arn_pattern, arn))])
    error_message = "former_key_arns holds the ARNs of KMS keys in this region, and not their aliases or ids."
  }
}

variable "session_manager" {
  description = "Lets the node role accept Session Manager's sessions, which are a shell on the node."
  type        = bool
  default     = false
  nullable    = false
}

variable "extra_node_role_arns" {
  description = "Roles that nodes may be given besides the module's own, such as the one that Karpenter's nodes have."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for arn in var.extra_node_role_arns : can(regex("^arn:aws[a-z-]*:iam::\\d{12}:role/[\\w+=,.@/-]+$", arn))])
    error_message = "extra_node_role_arns holds the ARNs of IAM roles, without wildcards."
  }
}

variable "image_parameter_arns" {
  description = "Your own SSM parameters that amiSelectorTerms name. Those that AWS publishes need no entry."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for arn in var.image_parameter_arns : can(regex("^arn:aws[a-z-]*:ssm:[a-z0-9-]+:\\d{12}:parameter/[\\w.-][\\w./-]*\\*?$", arn))])
    error_message = "image_parameter_arns holds the ARNs of SSM parameters. One may end in * after a prefix."
  }
}

variable "adopt_karpenter_nodes" {
  description = "Lets Tenon tag as its own, and so later terminate, the instances that Karpenter launched for this cluster."
  type        = bool
  default     = false
  nullable    = false
}

variable "zonal_shift" {
  description = "Lets tick read the cluster's zonal shifts, and keep out of a zone that traffic has left. The cluster must have zonal shift enabled."
  type        = bool
  default     = false
  nullable    = false

  validation {
    condition     = !var.zonal_shift || var.kubeconfig_parameter == null
    error_message = "zonal_shift needs an EKS cluster, so it cannot go with kubeconfig_parameter."
  }
}

variable "scheduler_config" {
  description = "kube-scheduler's default spread constraints and scoring, as YAML or JSON. On EKS the scoring is read without it."
  type        = string
  default     = null

  validation {
    condition = var.scheduler_config == null || try(
      length(setsubtract(keys(yamldecode(var.scheduler_config)), ["podTopologySpread", "nodeResourcesFit"])) == 0, false
    )
    error_message = "scheduler_config is a YAML or JSON map with podTopologySpread, nodeResourcesFit or both."
  }
}

variable "create_access_entries" {
  description = "Whether to create EKS access entries. Turn it off for a cluster that authenticates by the aws-auth ConfigMap alone."
  type        = bool
  default     = true
  nullable    = false
}

variable "create_spot_role" {
  description = "Creates the account's AWSServiceRoleForEC2Spot, which fails if it exists. Otherwise the first spot launch may create it."
  type        = bool
  default     = false
  nullable    = false
}

variable "prometheus" {
  description = "Where tick pushes its metrics by remote write: a workspace of Amazon Managed Service for Prometheus, or a URL with or without a bearer token. See docs/metrics.md."
  type = object({
    workspace_arn    = optional(string)
    url              = optional(string)
    token_parameter  = optional(string)
    labels           = optional(map(string), {})
    detail           = optional(set(string), ["nodes"])
    interval_seconds = optional(number, 60)
  })
  default = null

  validation {
    condition     = var.prometheus == null ? true : var.prometheus.workspace_arn != null || var.prometheus.url != null
    error_message = "prometheus needs a workspace_arn or a url."
  }

  validation {
    condition     = try(var.prometheus.workspace_arn, null) == null || can(regex("^arn:aws[a-z-]*:aps:[a-z0-9-]+:[0-9]{12}:workspace/ws-[0-9a-f-]+$", var.prometheus.workspace_arn))
    error_message = "prometheus.workspace_arn is the ARN of one workspace, such as arn:aws:aps:eu-west-1:111122223333:workspace/ws-0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f."
  }

  validation {
    condition     = try(var.prometheus.url, null) == null || can(regex("^https?://[^/@?#\\s]+(/\\S*)?$", var.prometheus.url))
    error_message = "prometheus.url is an http or https URL, without a user or a password."
  }

  validation {
    condition     = try(var.prometheus.token_parameter, null) == null || can(regex("^([\\w.-]+|(/[\\w.-]+)+)$", var.prometheus.token_parameter))
    error_message = "prometheus.token_parameter is a parameter's name, such as /tenon/prod/prometheus-token, and not its ARN or its value."
  }

  validation {
    condition     = var.prometheus == null ? true : var.prometheus.workspace_arn == null || var.prometheus.token_parameter == null
    error_message = "A workspace takes signed requests, so prometheus.workspace_arn cannot go with token_parameter."
  }

  validation {
    condition     = !can(regex("^http:", var.prometheus.url)) || !can(coalesce(var.prometheus.workspace_arn, var.prometheus.token_parameter))
    error_message = "prometheus.url must be https when its requests carry credentials."
  }

  validation {
    condition = var.prometheus == null ? true : alltrue([
      for name, value in var.prometheus.labels :
      can(regex("^[a-zA-Z_]\\w*$", name)) && !can(regex("^(__.*|le|quantile)$", name)) && can(regex("^[^,]*$", value))
    ])
    error_message = "Each key of prometheus.labels is the name of a Prometheus label, and no value has a comma."
  }

  validation {
    condition     = var.prometheus == null ? true : length(setsubtract(var.prometheus.detail, ["nodes", "pods", "offerings"])) == 0
    error_message = "prometheus.detail holds some of nodes, pods and offerings."
  }

  validation {
    condition     = var.prometheus == null ? true : contains(range(5, 121), var.prometheus.interval_seconds)
    error_message = "prometheus.interval_seconds is a whole number from 5 to 120."
  }
}

variable "cloudwatch_by_pool" {
  description = "Also gives CloudWatch the metrics by NodePool and by reason, each of which it charges for. See docs/metrics.md."
  type        = bool
  default     = false
  nullable    = false
}

variable "alarm_actions" {
  description = "ARNs, usually of SNS topics, that are told when an alarm starts and ends."
  type        = list(string)
  default     = []
  nullable    = false

  validation {
    condition     = length(var.alarm_actions) <= 5 && alltrue([for arn in var.alarm_actions : startswith(arn, "arn:")])
    error_message = "alarm_actions holds at most five ARNs."
  }
}

variable "docs_url" {
  description = "Where your copy of Tenon's docs directory can be read, so that each alarm links to its runbook. Without it, an alarm gives the path in Tenon's source."
  type        = string
  default     = null

  # CloudWatch allows a description 1,024 characters.
  validation {
    condition     = var.docs_url == null || can(regex("^https?://[^\\s?#]{1,500}$", var.docs_url)) && !can(regex("\\.md$", var.docs_url))
    error_message = "docs_url is the http or https address of the docs directory, not of a page in it. It has no query or fragment, and at most 500 characters after the scheme."
  }
}

variable "log_retention_days" {
  description = "How long CloudWatch keeps the functions' logs. 0 is for ever."
  type        = number
  default     = 30
  nullable    = false

  validation {
    condition = contains(
      [0, 1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653],
      var.log_retention_days
    )
    error_message = "log_retention_days is one of CloudWatch's periods, such as 7, 14, 30, 90 or 365, or 0."
  }
}
