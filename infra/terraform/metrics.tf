# Where tick sends its metrics, beside CloudWatch's totals. Only tick gets these variables.
locals {
  workspace_arn = try(var.prometheus.workspace_arn, null)
  workspace     = local.workspace_arn == null ? null : regex("^arn:[^:]+:aps:(?P<region>[^:]+):[0-9]+:workspace/(?P<id>.+)$", local.workspace_arn)
  workspace_url = local.workspace == null ? null : "https://aps-workspaces.${local.workspace.region}.${local.aws.dns_suffix}/workspaces/${local.workspace.id}/api/v1/remote_write"

  remote_write_environment = var.prometheus == null ? {} : {
    TENON_REMOTE_WRITE_URL              = coalesce(var.prometheus.url, local.workspace_url)
    TENON_REMOTE_WRITE_SIGV4_REGION     = try(local.workspace.region, null)
    TENON_REMOTE_WRITE_TOKEN_PARAMETER  = var.prometheus.token_parameter
    TENON_REMOTE_WRITE_LABELS           = length(var.prometheus.labels) == 0 ? null : join(",", [for name, value in var.prometheus.labels : "${name}=${value}"])
    TENON_REMOTE_WRITE_DETAIL           = coalesce(join(",", var.prometheus.detail), "none")
    TENON_REMOTE_WRITE_INTERVAL_SECONDS = tostring(var.prometheus.interval_seconds)
  }

  metrics_environment = merge(local.remote_write_environment, { TENON_CLOUDWATCH_BY_POOL = var.cloudwatch_by_pool ? "true" : null })
}
