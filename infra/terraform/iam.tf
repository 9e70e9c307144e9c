# Built from names and not from the resources' ARNs, so that the first plan shows each policy in full.
module "policies" {
  source = "./policies"

  aws                   = local.aws
  cluster_name          = var.cluster_name
  table_name            = local.name
  queue_name            = "${local.name}-interruptions"
  function_names        = { for function in keys(local.functions) : function => "${local.name}-${function}" }
  node_role_arns        = concat([local.planned_role_arns.node], var.extra_node_role_arns)
  image_parameter_arns  = var.image_parameter_arns
  kubeconfig_parameter  = var.kubeconfig_parameter
  event_bus             = var.event_bus
  zonal_shift           = var.zonal_shift
  in_vpc                = var.vpc != null
  adopt_karpenter_nodes = var.adopt_karpenter_nodes
  kms_key_arns          = local.keys
  may_create_spot_role  = !var.create_spot_role

  interruption_kubeconfig_parameter = var.interruption_kubeconfig_parameter
  prometheus_workspace_arn          = local.workspace_arn
  prometheus_token_parameter        = try(var.prometheus.token_parameter, null)
}

locals {
  iam_arn = "arn:${local.aws.partition}:iam::${local.aws.account}"

  # Chosen by the input's keys, which a plan knows even if the roles are made in the same apply.
  roles      = toset(concat(keys(local.functions), ["node"]))
  made_roles = setsubtract(local.roles, keys(var.existing_role_arns))

  # The same ARNs twice. What uses the first waits for the roles, and what uses the second does not.
  role_arns = merge(
    { for key, role in aws_iam_role.function : key => role.arn },
    { for role in aws_iam_role.node : "node" => role.arn },
    var.existing_role_arns,
  )
  planned_role_arns = merge({ for role in local.roles : role => "${local.iam_arn}:role/${local.name}-${role}" }, var.existing_role_arns)

  kubernetes_groups = { tick = "tenon", interruption = var.interruption_group }

  trust = {
    for name, service in { function = "lambda.amazonaws.com", node = data.aws_service_principal.ec2.name } : name => jsonencode({
      Version   = "2012-10-17"
      Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = service } }]
    })
  }
}

resource "aws_iam_role" "function" {
  for_each = setsubtract(local.made_roles, ["node"])

  name                 = "${local.name}-${each.key}"
  assume_role_policy   = local.trust.function
  permissions_boundary = var.permissions_boundary_arn
}

resource "aws_iam_role_policy" "function" {
  for_each = setsubtract(local.made_roles, ["node"])

  name   = "tenon"
  role   = aws_iam_role.function[each.key].name
  policy = module.policies.json[each.key]
}

resource "aws_eks_access_entry" "function" {
  for_each = local.is_eks && var.create_access_entries ? local.cluster_clients : []

  cluster_name      = var.cluster_name
  principal_arn     = local.role_arns[each.key]
  type              = "STANDARD"
  user_name         = local.kubernetes_groups[each.key]
  kubernetes_groups = [local.kubernetes_groups[each.key]]
}
