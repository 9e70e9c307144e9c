mock_provider "aws" {
  mock_data "aws_caller_identity" {
    defaults = { account_id = "111122223333" }
  }
  mock_data "aws_partition" {
    defaults = { partition = "aws", dns_suffix = "amazonaws.com" }
  }
  mock_data "aws_region" {
    defaults = { region = "eu-west-1" }
  }
  mock_data "aws_service_principal" {
    defaults = { name = "ec2.amazonaws.com", suffix = "amazonaws.com" }
  }
  mock_resource "aws_iam_role" {
    defaults = { arn = "arn:aws:iam::111122223333:role/mock" }
  }
  mock_resource "aws_sqs_queue" {
    defaults = { arn = "arn:aws:sqs:eu-west-1:111122223333:mock" }
  }
  mock_resource "aws_lambda_function" {
    defaults = { arn = "arn:aws:lambda:eu-west-1:111122223333:function:mock" }
  }
  mock_resource "aws_cloudwatch_event_rule" {
    defaults = { arn = "arn:aws:events:eu-west-1:111122223333:rule/mock" }
  }
}

variables {
  cluster_name = "prod"
  lambda_dir   = "build"
}

run "two_inputs_deploy_to_eks" {
  assert {
    condition = aws_lambda_function.function["interruption"].environment[0].variables == tomap({
      TENON_CLUSTER       = "prod"
      TENON_TABLE         = "tenon-prod"
      TENON_MODE          = "watch"
      TENON_TICK_FUNCTION = aws_lambda_function.function["tick"].function_name
    })
    error_message = "The functions get the required variables, and none that is unset."
  }

  assert {
    condition = (
      aws_eks_access_entry.node[0].type == "EC2_LINUX" &&
      keys(aws_eks_access_entry.function) == ["interruption", "tick"] &&
      alltrue([for entry in aws_eks_access_entry.function : entry.kubernetes_groups == toset([yamldecode(file("../chart/values.yaml")).group])])
    )
    error_message = "Nodes can join, and the two functions that call Kubernetes are in the group that the chart binds."
  }

  assert {
    condition = (
      aws_lambda_function_event_invoke_config.scheduled["tick"].maximum_retry_attempts == 0 &&
      aws_lambda_function_event_invoke_config.scheduled["tick"].maximum_event_age_in_seconds == 60
    )
    error_message = "Stale ticks must not pile up."
  }

  assert {
    condition = (
      aws_sqs_queue.interruptions.visibility_timeout_seconds >= 6 * aws_lambda_function.function["interruption"].timeout &&
      aws_sqs_queue.interruptions.visibility_timeout_seconds < 120
    )
    error_message = "A failed spot notice comes back within its two minutes."
  }

  assert {
    condition = (
      aws_sqs_queue.interruptions.message_retention_seconds >
      aws_sqs_queue.interruptions.visibility_timeout_seconds * (1 + jsondecode(aws_sqs_queue.interruptions.redrive_policy).maxReceiveCount)
    )
    error_message = "A failing message reaches the dead-letter queue before it expires."
  }

  assert {
    condition     = aws_lambda_event_source_mapping.interruptions.function_response_types == toset(["ReportBatchItemFailures"])
    error_message = "Without this, Lambda deletes the messages that the function reports as failed."
  }

  assert {
    condition = (
      aws_lambda_event_source_mapping.interruptions.scaling_config[0].maximum_concurrency == 5 &&
      alltrue([for function in aws_lambda_function.function : function.reserved_concurrent_executions == null])
    )
    error_message = "Notices take at most half of a quota of 10, of which nothing can be reserved."
  }

  assert {
    condition = (
      strcontains(aws_iam_role_policy.function["interruption"].policy, ":${aws_sqs_queue.interruptions.name}\"") &&
      strcontains(aws_iam_role_policy.function["interruption"].policy, ":function:${aws_lambda_function.function["tick"].function_name}\"") &&
      alltrue([
        for key, inline in aws_iam_role_policy.function :
        strcontains(inline.policy, ":table/${aws_dynamodb_table.record.name}\"") &&
        strcontains(inline.policy, ":log-group:${aws_cloudwatch_log_group.function[key].name}:")
      ])
    )
    error_message = "The policies name the resources that the module creates."
  }

  assert {
    condition     = length(regexall("Adopt|Zonal|PutEvents|kms:|CreateNetworkInterface", aws_iam_role_policy.function["tick"].policy)) + length(aws_iam_role_policy.sessions) == 0
    error_message = "Optional permissions are off by default."
  }

  assert {
    condition     = aws_cloudwatch_metric_alarm.alarm["no-successful-pass"].treat_missing_data == "breaching"
    error_message = "A tick that never runs emits no metric, and must still raise the alarm."
  }

  assert {
    condition     = aws_cloudwatch_metric_alarm.alarm["only-observing"].metric_name == "Observing"
    error_message = "A pass that only observes succeeds, so it needs an alarm of its own."
  }

  assert {
    condition = alltrue([
      for alarm in [aws_cloudwatch_metric_alarm.alarm["pools-failing"]] :
      alarm.metric_name == "FailingPools" && alarm.threshold == 0 && alarm.period * alarm.evaluation_periods == 600
    ])
    error_message = "One pool that fails for ten minutes raises an alarm."
  }

  assert {
    condition = alltrue([
      for key, alarm in aws_cloudwatch_metric_alarm.alarm :
      endswith(alarm.alarm_description, " Runbook: docs/troubleshooting.md#${key}") &&
      strcontains(file("../../docs/troubleshooting.md"), "\n### ${key}\n")
    ])
    error_message = "Every alarm names its runbook, which is a section of docs/troubleshooting.md."
  }

  assert {
    condition     = time_sleep.network_interfaces.destroy_duration == "0s"
    error_message = "Outside a VPC a destroy has nothing to wait for."
  }
}

run "another_cluster_needs_nothing_of_eks" {
  command = plan

  variables {
    kubeconfig_parameter = "/tenon/prod/kubeconfig"
    event_bus            = "default"
  }

  assert {
    condition     = length(aws_eks_access_entry.function) + length(aws_eks_access_entry.node) + length(aws_iam_role_policy_attachment.node) == 0
    error_message = "There is no EKS cluster to grant access to."
  }

  assert {
    condition = alltrue([
      for key in ["tick", "interruption"] :
      strcontains(aws_iam_role_policy.function[key].policy, "111122223333:parameter/tenon/prod/kubeconfig\"") &&
      !strcontains(aws_iam_role_policy.function[key].policy, "eks:")
    ])
    error_message = "The kubeconfig takes the place of DescribeCluster."
  }

  assert {
    condition     = strcontains(aws_iam_role_policy.function["tick"].policy, ":event-bus/default\"")
    error_message = "tick may publish to the bus."
  }
}

run "every_option_at_once" {
  command = plan

  variables {
    cluster_name          = "cccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc"
    name                  = "nnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnn"
    settings              = { TENON_DRY_RUN = "true" }
    event_bus             = "nodes"
    vpc                   = { subnet_ids = ["subnet-0a"], security_group_ids = ["sg-0b"] }
    discovery_ids         = ["subnet-0a", "sg-0b"]
    extra_node_role_arns  = ["arn:aws:iam::111122223333:role/team/KarpenterNode"]
    image_parameter_arns  = ["arn:aws:ssm:eu-west-1:111122223333:parameter/images/*"]
    adopt_karpenter_nodes = true
    create_access_entries = false
    create_spot_role      = true
    zonal_shift           = true
    alarm_actions         = ["arn:aws:sns:eu-west-1:111122223333:pager"]
    docs_url              = "https://git.example.com/tenon/blob/main/docs/"
    disk_key_arns         = formatlist("arn:aws:kms:eu-west-1:111122223333:key/00000000-0000-0000-0000-00000000000%d", [1, 2, 3])
    former_key_arns       = ["arn:aws:kms:eu-west-1:111122223333:key/00000000-0000-0000-0000-000000000004"]
    kms_key_arns          = { for use in ["table", "queue", "logs"] : use => "arn:aws:kms:eu-west-1:111122223333:key/00000000-0000-0000-0000-000000000005" }
  }

  assert {
    condition     = [for key, function in aws_lambda_function.function : key if length(function.vpc_config) > 0] == ["interruption", "tick"]
    error_message = "catalog stays outside the VPC."
  }

  assert {
    condition     = time_sleep.network_interfaces.destroy_duration == "20m"
    error_message = "The roles outlast the functions' network interfaces."
  }

  assert {
    condition     = aws_lambda_function.function["tick"].environment[0].variables.TENON_DRY_RUN == "true"
    error_message = "Settings reach the functions."
  }

  assert {
    condition     = length(aws_iam_role_policy.function["tick"].policy) < 10240
    error_message = "A role's inline policies hold 10,240 characters."
  }

  assert {
    condition = alltrue([
      for part in ["AdoptKarpenterInstances", "role/team/KarpenterNode", "parameter/images/*", "LetLambdaAttach"] :
      strcontains(aws_iam_role_policy.function["tick"].policy, part)
    ])
    error_message = "Each option brings its permission."
  }

  assert {
    condition     = length(aws_iam_service_linked_role.spot) == 1 && !strcontains(aws_iam_role_policy.function["tick"].policy, "ServiceLinkedRole")
    error_message = "Where the module creates the spot role, tick need not."
  }

  assert {
    condition     = length(aws_ec2_tag.discovery) == 2 && length(aws_eks_access_entry.node) == 0
    error_message = "Discovery tags and access entries follow their inputs."
  }

  assert {
    condition     = alltrue([for alarm in aws_cloudwatch_metric_alarm.alarm : length(alarm.alarm_actions) == 1])
    error_message = "Every alarm notifies."
  }

  assert {
    condition = alltrue([
      for key, alarm in aws_cloudwatch_metric_alarm.alarm :
      endswith(alarm.alarm_description, " https://git.example.com/tenon/blob/main/docs/troubleshooting.md#${key}")
    ])
    error_message = "Every alarm links to its runbook at docs_url."
  }
}

run "zonal_shift_brings_its_variable_and_its_permission" {
  command = plan

  variables {
    zonal_shift = true
  }

  assert {
    condition = (
      aws_lambda_function.function["tick"].environment[0].variables.TENON_ZONAL_SHIFT == "true" &&
      [for key, inline in aws_iam_role_policy.function : key if strcontains(inline.policy, "arc-zonal-shift:GetManagedResource")] == ["tick"]
    )
    error_message = "tick is told to read the shifts, and only tick may."
  }
}

run "zonal_shift_needs_eks_and_its_own_input" {
  command = plan

  variables {
    zonal_shift          = true
    kubeconfig_parameter = "/tenon/prod/kubeconfig"
    settings             = { TENON_ZONAL_SHIFT = "true" }
  }

  expect_failures = [var.zonal_shift, var.settings]
}

run "the_scheduler_config_reaches_tick_as_json" {
  command = plan

  variables {
    scheduler_config = "# Packs pods.\nnodeResourcesFit:\n  scoringStrategy: {type: MostAllocated}\n"
  }

  assert {
    condition = (
      aws_lambda_function.function["tick"].environment[0].variables.TENON_SCHEDULER_CONFIG ==
      jsonencode({ nodeResourcesFit = { scoringStrategy = { type = "MostAllocated" } } })
    )
    error_message = "The variable holds the same document, without its comment."
  }
}

run "a_whole_scheduler_configuration_is_refused" {
  command = plan

  variables {
    scheduler_config = "kind: KubeSchedulerConfiguration"
  }

  expect_failures = [var.scheduler_config]
}

run "the_scheduler_config_has_its_own_input" {
  command = plan

  variables {
    settings = { TENON_SCHEDULER_CONFIG = "{}" }
  }

  expect_failures = [var.settings]
}

run "bad_inputs_are_refused" {
  command = plan

  variables {
    name                 = "two words"
    lambda_dir           = "build/tick/bootstrap.zip"
    architecture         = "amd64"
    mode                 = "fast"
    memory_size          = 512.5
    settings             = { AWS_REGION = "eu-west-1" }
    kubeconfig_parameter = "/tenon/*"
    event_bus            = "arn:aws:events:eu-west-1:111122223333:event-bus/default"
    vpc                  = { subnet_ids = [], security_group_ids = ["sg-0b"] }
    discovery_ids        = ["vpc-0a"]
    extra_node_role_arns = ["arn:aws:iam::111122223333:role/*"]
    image_parameter_arns = ["arn:aws:ssm:eu-west-1:111122223333:parameter/*"]
    alarm_actions        = ["pager"]
    docs_url             = "https://git.example.com/tenon/blob/main/docs/troubleshooting.md"
    log_retention_days   = 10

    interruption_concurrency = 1
    destroy_wait_minutes     = -1
  }

  expect_failures = [
    var.name, var.lambda_dir, var.architecture, var.mode, var.memory_size, var.settings, var.kubeconfig_parameter,
    var.event_bus, var.vpc, var.discovery_ids, var.extra_node_role_arns, var.image_parameter_arns, var.alarm_actions,
    var.log_retention_days, var.interruption_concurrency, var.destroy_wait_minutes, var.docs_url,
  ]
}

run "nothing_may_widen_or_bypass_the_policies" {
  command = plan

  variables {
    cluster_name = "prod*"
    name         = "tenon"
    settings     = { TENON_TABLE = "another" }
  }

  expect_failures = [var.cluster_name, var.settings]
}
