# The functions' IAM policies. This module is internal. It uses no provider, so that the end-to-end
# tests can render it in a moment and hold every call that the functions make against it.

terraform {
  required_version = ">= 1.9"
}

locals {
  arn = {
    for service in ["dynamodb", "ec2", "eks", "events", "lambda", "logs", "sqs", "ssm"] :
    service => "arn:${var.aws.partition}:${service}:${var.aws.region}:${var.aws.account}"
  }
  iam_arn     = "arn:${var.aws.partition}:iam::${var.aws.account}"
  this_region = { StringEquals = { "aws:RequestedRegion" = var.aws.region } }

  # Statements by Sid. The effect is Allow unless one says otherwise.
  statements = {
    catalog      = merge(local.read_prices, local.write_catalog)
    interruption = merge(local.use_table, local.reach_cluster.interruption, local.join_vpc, local.take_notices, local.decrypt_queue)
    tick = merge(
      local.use_table, local.reach_cluster.tick, local.join_vpc, local.read_prices, local.publish,
      local.discover, local.launch, local.remove, local.manage_profiles, local.adopt, local.create_spot_role,
      local.encrypt_disks, local.read_shifts, local.push_metrics,
    )
  }

  write_logs = {
    for function, name in var.function_names : function => {
      WriteOwnLog = {
        Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
        Resource = ["${local.arn.logs}:log-group:/aws/lambda/${name}:*"]
      }
    }
  }

  use_table = {
    UseTable = {
      Action   = formatlist("dynamodb:%s", ["GetItem", "Query", "PutItem", "UpdateItem", "DeleteItem", "ConditionCheckItem"])
      Resource = ["${local.arn.dynamodb}:table/${var.table_name}"]
    }
  }

  write_catalog = {
    UseCatalogItems = merge(local.use_table.UseTable, {
      Condition = { "ForAllValues:StringLike" = { "dynamodb:LeadingKeys" = ["catalog*"] } }
    })
  }

  read_prices = {
    ReadInstanceTypes = {
      Action    = ["ec2:DescribeInstanceTypes", "ec2:DescribeInstanceTypeOfferings", "ec2:DescribeSpotPriceHistory"]
      Resource  = ["*"]
      Condition = local.this_region
    }
    ReadListPrices = { Action = ["pricing:GetProducts"], Resource = ["*"] }
  }

  kubeconfigs = {
    tick         = var.kubeconfig_parameter
    interruption = var.interruption_kubeconfig_parameter == null ? var.kubeconfig_parameter : var.interruption_kubeconfig_parameter
  }

  reach_cluster = {
    for function, parameter in local.kubeconfigs : function => {
      FindApiServer = parameter == null ? {
        Action   = ["eks:DescribeCluster"]
        Resource = ["${local.arn.eks}:cluster/${var.cluster_name}"]
        } : {
        Action   = ["ssm:GetParameter"]
        Resource = ["${local.arn.ssm}:parameter/${trimprefix(parameter, "/")}"]
      }
    }
  }

  # IAM takes the cluster as a condition of this action, and not as its resource.
  read_shifts = {
    ReadZonalShifts = !var.zonal_shift ? null : {
      Action    = ["arc-zonal-shift:GetManagedResource"]
      Resource  = ["*"]
      Condition = { StringEquals = { "arc-zonal-shift:ResourceIdentifier" = "${local.arn.eks}:cluster/${var.cluster_name}" } }
    }
  }

  push_metrics = {
    WriteToWorkspace = var.prometheus_workspace_arn == null ? null : {
      Action   = ["aps:RemoteWrite"]
      Resource = [var.prometheus_workspace_arn]
    }
    ReadPrometheusToken = var.prometheus_token_parameter == null ? null : {
      Action   = ["ssm:GetParameter"]
      Resource = ["${local.arn.ssm}:parameter/${trimprefix(var.prometheus_token_parameter, "/")}"]
    }
  }

  take_notices = {
    ConsumeQueue = {
      Action   = ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
      Resource = ["${local.arn.sqs}:${var.queue_name}"]
    }
    WakeTick = {
      Action   = ["lambda:InvokeFunction"]
      Resource = ["${local.arn.lambda}:function:${var.function_names.tick}"]
    }
  }

  publish = {
    PublishNodeEvents = var.event_bus == null ? null : {
      Action    = ["events:PutEvents"]
      Resource  = ["${local.arn.events}:event-bus/${var.event_bus}"]
      Condition = { "ForAllValues:StringEquals" = { "events:source" = ["tenon.sh"] } }
    }
  }

  interface_actions = formatlist("ec2:%s", [
    "CreateNetworkInterface", "DeleteNetworkInterface", "AssignPrivateIpAddresses", "UnassignPrivateIpAddresses",
  ])

  # Lambda borrows the role to attach the function, and accepts no narrower resource. Only calls
  # from the function's own code carry lambda:SourceFunctionArn.
  join_vpc = {
    LetLambdaAttach = !var.in_vpc ? null : {
      Action   = concat(local.interface_actions, ["ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets"])
      Resource = ["*"]
    }
    KeepInterfacesFromCode = !var.in_vpc ? null : {
      Effect    = "Deny"
      Action    = local.interface_actions
      Resource  = ["*"]
      Condition = { Null = { "lambda:SourceFunctionArn" = "false" } }
    }
  }
}
