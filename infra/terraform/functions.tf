locals {
  # The functions that call the Kubernetes API. catalog stays outside the VPC, within reach of the Pricing API.
  cluster_clients = toset(["tick", "interruption"])

  functions = {
    tick = {
      description = "Launches and removes the nodes of ${var.cluster_name}"
      memory_size = var.memory_size
      timeout     = 900
    }
    # The queue's visibility timeout follows from this one, and a spot notice lasts two minutes.
    interruption = {
      description = "Drains the nodes of ${var.cluster_name} that EC2 is about to take"
      memory_size = 256
      timeout     = 10
    }
    catalog = {
      description = "Stores instance types and prices for ${var.cluster_name}"
      memory_size = 1024
      timeout     = 300
    }
  }

  environment = merge(var.settings, {
    TENON_CLUSTER              = var.cluster_name
    TENON_TABLE                = aws_dynamodb_table.record.name
    TENON_MODE                 = var.mode
    TENON_TICK_FUNCTION        = "${local.name}-tick"
    TENON_KUBECONFIG_PARAMETER = var.kubeconfig_parameter
    TENON_EVENT_BUS            = var.event_bus
    TENON_ZONAL_SHIFT          = var.zonal_shift ? "true" : null
    # Lambda allows 4 KB for all variables, so comments and indentation are dropped.
    TENON_SCHEDULER_CONFIG = var.scheduler_config == null ? null : jsonencode(yamldecode(var.scheduler_config))
  })

  own_environment = {
    tick         = local.metrics_environment
    interruption = var.interruption_kubeconfig_parameter == null ? {} : { TENON_KUBECONFIG_PARAMETER = var.interruption_kubeconfig_parameter }
  }

  schedules = {
    # Another tick is never more than a minute away, so a late or failed one is dropped.
    tick    = { rate = "rate(1 minute)", retries = 0, max_age = 60 }
    catalog = { rate = "rate(6 hours)", retries = 2, max_age = 3600 }
  }
}

resource "aws_cloudwatch_log_group" "function" {
  for_each = local.functions

  name              = "/aws/lambda/${local.name}-${each.key}"
  retention_in_days = var.log_retention_days
  kms_key_id        = local.keys.logs

  depends_on = [aws_iam_role_policy.function]
}

# Lambda deletes a function's network interfaces up to 20 minutes after the function, and needs its role to do so.
# A destroy waits here, between the two. This exists without a VPC too, so that leaving one does not start the wait.
resource "time_sleep" "network_interfaces" {
  destroy_duration = var.vpc == null ? "0s" : "${var.destroy_wait_minutes}m"

  depends_on = [aws_iam_role_policy.function, var.existing_role_arns]
}

# No reserved concurrency: ticks must overlap to hand over, and the lease in the table picks the writer.
resource "aws_lambda_function" "function" {
  for_each = local.functions

  function_name = "${local.name}-${each.key}"
  description   = each.value.description
  role          = local.role_arns[each.key]
  runtime       = "provided.al2023"
  handler       = "bootstrap"
  architectures = [var.architecture]
  memory_size   = each.value.memory_size
  timeout       = each.value.timeout

  filename                = var.lambda_dir == null ? null : "${var.lambda_dir}/${each.key}/bootstrap.zip"
  s3_bucket               = var.s3_code == null ? null : var.s3_code.bucket
  s3_key                  = var.s3_code == null ? null : var.s3_code.objects[each.key].key
  s3_object_version       = var.s3_code == null ? null : var.s3_code.objects[each.key].version
  code_signing_config_arn = var.code_signing_config_arn

  environment {
    variables = { for key, value in merge(local.environment, lookup(local.own_environment, each.key, {})) : key => value if value != null }
  }

  dynamic "vpc_config" {
    for_each = var.vpc != null && contains(local.cluster_clients, each.key) ? [var.vpc] : []

    content {
      subnet_ids         = vpc_config.value.subnet_ids
      security_group_ids = vpc_config.value.security_group_ids
    }
  }

  # With lambda_dir, the code belongs to `cargo lambda deploy` after creation. With no hash to compare and the path
  # ignored, a plan made beside an older build, or none, leaves it alone.
  lifecycle {
    ignore_changes = [filename]

    # The ignored path stays in the state, and the provider would upload that file and report the S3 version.
    postcondition {
      condition     = var.s3_code == null || self.filename == null || self.filename == ""
      error_message = "${local.name}-${each.key} was created from lambda_dir, which would win over s3_code. Run `terraform state rm` on this function and import it again by that name. It keeps running meanwhile."
    }
  }

  depends_on = [aws_iam_role_policy.function, aws_cloudwatch_log_group.function, time_sleep.network_interfaces]
}

resource "aws_lambda_function_event_invoke_config" "scheduled" {
  for_each = local.schedules

  function_name                = aws_lambda_function.function[each.key].function_name
  maximum_retry_attempts       = each.value.retries
  maximum_event_age_in_seconds = each.value.max_age
}

resource "aws_cloudwatch_event_rule" "schedule" {
  for_each = local.schedules

  name                = "${local.name}-${each.key}"
  schedule_expression = each.value.rate
}

resource "aws_lambda_permission" "schedule" {
  for_each = local.schedules

  statement_id  = "Schedule"
  function_name = aws_lambda_function.function[each.key].function_name
  action        = "lambda:InvokeFunction"
  principal     = "events.amazonaws.com"
  source_arn    = aws_cloudwatch_event_rule.schedule[each.key].arn
}

resource "aws_cloudwatch_event_target" "schedule" {
  for_each = local.schedules

  rule      = aws_cloudwatch_event_rule.schedule[each.key].name
  target_id = each.key
  arn       = aws_lambda_function.function[each.key].arn

  retry_policy {
    maximum_retry_attempts       = each.value.retries
    maximum_event_age_in_seconds = each.value.max_age
  }

  depends_on = [aws_lambda_permission.schedule, aws_lambda_function_event_invoke_config.scheduled]
}
