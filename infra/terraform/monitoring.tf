locals {
  from_tick = { namespace = "Tenon", dimensions = { Cluster = var.cluster_name } }

  # Each alarm has a section there, under its key.
  runbooks = "${var.docs_url == null ? "docs" : trimsuffix(var.docs_url, "/")}/troubleshooting.md"

  alarms = {
    no-successful-pass = merge(local.from_tick, {
      description = "No pass has succeeded for 5 minutes, so nothing is being launched or removed. Run `tenon doctor`."
      metric      = "PassSucceeded"
      statistic   = "Sum"
      comparison  = "LessThanThreshold"
      threshold   = 1
      period      = 60
      periods     = 5
      missing     = "breaching"
    })
    pods-pending = merge(local.from_tick, {
      description = "A pod has been pending for more than 10 minutes. Run `tenon status`, then `tenon explain pod`."
      metric      = "OldestPendingSeconds"
      statistic   = "Maximum"
      threshold   = 600
      period      = 300
      periods     = 1
    })
    launches-failing = merge(local.from_tick, {
      description = "Launches have failed in each of three 5-minute periods. The tick function's log has EC2's answers."
      metric      = "LaunchFailures"
      statistic   = "Sum"
      threshold   = 0
      period      = 300
      periods     = 3
    })
    pools-failing = merge(local.from_tick, {
      description = "For 10 minutes, a NodePool's launches have been backing off or its rollout has been stopped. `kubectl describe nodepools` says why."
      metric      = "FailingPools"
      statistic   = "Maximum"
      threshold   = 0
      period      = 60
      periods     = 10
    })
    only-observing = merge(local.from_tick, {
      description = "Tenon only observes, beside Karpenter or in a dry run, so it launches and removes nothing. `tenon status` says why."
      metric      = "Observing"
      statistic   = "Maximum"
      threshold   = 0
      period      = 60
      periods     = 5
    })
    dead-letters = {
      description = "An interruption notice was not handled. Read the interruption function's log, then purge the queue."
      namespace   = "AWS/SQS"
      dimensions  = { QueueName = aws_sqs_queue.dead_letters.name }
      metric      = "ApproximateNumberOfMessagesVisible"
      statistic   = "Maximum"
      threshold   = 0
      period      = 300
      periods     = 1
    }
  }

  graphs = [
    { title = "Nodes", stat = "Maximum", metrics = ["Nodes"] },
    { title = "Price of the nodes, USD an hour", stat = "Average", metrics = ["PricePerHour"] },
    { title = "Pods without a node", stat = "Maximum", metrics = ["PendingPods", "UnschedulablePods"] },
    { title = "Longest wait for a node, seconds", stat = "Maximum", metrics = ["OldestPendingSeconds"] },
    { title = "Changes", stat = "Sum", metrics = ["Launches", "LaunchFailures", "Terminations", "Evictions"] },
    { title = "Failing pools", stat = "Maximum", metrics = ["FailingPools"] },
    { title = "Passes", stat = "Sum", metrics = ["PassSucceeded", "PassFailed"] },
  ]

  alarm_widget = {
    type       = "alarm"
    width      = 24
    height     = 3
    properties = { title = "Alarms", alarms = [for alarm in aws_cloudwatch_metric_alarm.alarm : alarm.arn] }
  }

  graph_widgets = [
    for graph in local.graphs : {
      type   = "metric"
      width  = 8
      height = 6
      properties = {
        title   = graph.title
        region  = local.aws.region
        stat    = graph.stat
        period  = 60
        yAxis   = { left = { min = 0 } }
        metrics = [for metric in graph.metrics : ["Tenon", metric, "Cluster", var.cluster_name]]
      }
    }
  ]

  lambda_widgets = [
    for metric in ["Errors", "Throttles"] : {
      type   = "metric"
      width  = 12
      height = 6
      properties = {
        title   = "Lambda ${lower(metric)}"
        region  = local.aws.region
        stat    = "Sum"
        period  = 60
        metrics = [for function in aws_lambda_function.function : ["AWS/Lambda", metric, "FunctionName", function.function_name]]
      }
    }
  ]
}

resource "aws_cloudwatch_metric_alarm" "alarm" {
  for_each = local.alarms

  alarm_name          = "${local.name}-${each.key}"
  alarm_description   = "${each.value.description} Runbook: ${local.runbooks}#${each.key}"
  namespace           = each.value.namespace
  dimensions          = each.value.dimensions
  metric_name         = each.value.metric
  statistic           = each.value.statistic
  comparison_operator = try(each.value.comparison, "GreaterThanThreshold")
  threshold           = each.value.threshold
  period              = each.value.period
  evaluation_periods  = each.value.periods
  treat_missing_data  = try(each.value.missing, "notBreaching")
  alarm_actions       = var.alarm_actions
  ok_actions          = var.alarm_actions
}

resource "aws_cloudwatch_dashboard" "overview" {
  dashboard_name = local.name
  dashboard_body = jsonencode({ widgets = concat([local.alarm_widget], local.graph_widgets, local.lambda_widgets) })
}
