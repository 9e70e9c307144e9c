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

run "without_prometheus_tick_gets_nothing_more" {
  command = plan

  assert {
    condition = (
      aws_lambda_function.function["tick"].environment[0].variables == aws_lambda_function.function["catalog"].environment[0].variables &&
      !can(regex("aps:|Prometheus", module.policies.json["tick"]))
    )
    error_message = "There is no variable and no permission for what is not used."
  }
}

run "a_workspace_gives_the_url_the_region_and_one_permission" {
  command = plan

  variables {
    prometheus         = { workspace_arn = "arn:aws:aps:us-east-2:111122223333:workspace/ws-0a1b2c3d" }
    cloudwatch_by_pool = true
  }

  assert {
    condition = tomap({ for key, value in aws_lambda_function.function["tick"].environment[0].variables : key => value if can(regex("REMOTE|POOL", key)) }) == tomap({
      TENON_REMOTE_WRITE_URL              = "https://aps-workspaces.us-east-2.amazonaws.com/workspaces/ws-0a1b2c3d/api/v1/remote_write"
      TENON_REMOTE_WRITE_SIGV4_REGION     = "us-east-2"
      TENON_REMOTE_WRITE_DETAIL           = "nodes"
      TENON_REMOTE_WRITE_INTERVAL_SECONDS = "60"
      TENON_CLOUDWATCH_BY_POOL            = "true"
    })
    error_message = "Requests are signed for the workspace's own region."
  }

  assert {
    condition = (
      [for each in jsondecode(module.policies.json["tick"]).Statement : [each.Action, each.Resource] if can(regex("aps:", jsonencode(each)))] ==
      [[["aps:RemoteWrite"], [var.prometheus.workspace_arn]]]
    )
    error_message = "tick may write to that workspace, and do nothing else in the service."
  }

  assert {
    condition = alltrue([
      for name in ["interruption", "catalog"] :
      !can(regex("aps:|REMOTE", jsonencode([module.policies.json[name], aws_lambda_function.function[name].environment[0].variables])))
    ])
    error_message = "Only tick pushes."
  }
}

run "a_token_is_read_from_its_one_parameter" {
  command = plan

  variables {
    prometheus = {
      url             = "https://mimir.example.com/api/v1/push"
      token_parameter = "/tenon/prod/token"
      labels          = { env = "prod", job = "karpenter" }
      detail          = []
    }
  }

  assert {
    condition = (
      aws_lambda_function.function["tick"].environment[0].variables["TENON_REMOTE_WRITE_TOKEN_PARAMETER"] == "/tenon/prod/token" &&
      aws_lambda_function.function["tick"].environment[0].variables["TENON_REMOTE_WRITE_LABELS"] == "env=prod,job=karpenter" &&
      aws_lambda_function.function["tick"].environment[0].variables["TENON_REMOTE_WRITE_DETAIL"] == "none" &&
      !contains(keys(aws_lambda_function.function["tick"].environment[0].variables), "TENON_REMOTE_WRITE_SIGV4_REGION")
    )
    error_message = "tick gets the parameter's name, the labels and the detail."
  }

  assert {
    condition = (
      [for each in jsondecode(module.policies.json["tick"]).Statement : [each.Action, each.Resource] if each.Sid == "ReadPrometheusToken"] ==
      [[["ssm:GetParameter"], ["arn:aws:ssm:eu-west-1:111122223333:parameter/tenon/prod/token"]]] &&
      !strcontains(module.policies.json["interruption"], "prod/token")
    )
    error_message = "Only tick may read the token."
  }
}

run "no_destination_is_refused" {
  command = plan

  variables {
    prometheus = {}
  }

  expect_failures = [var.prometheus]
}

run "a_wildcard_workspace_is_refused" {
  command = plan

  variables {
    prometheus = { workspace_arn = "arn:aws:aps:us-east-2:111122223333:workspace/*" }
  }

  expect_failures = [var.prometheus]
}

run "a_password_in_the_url_is_refused" {
  command = plan

  variables {
    prometheus = { url = "https://me:secret@example.com/push" }
  }

  expect_failures = [var.prometheus]
}

run "a_wildcard_parameter_is_refused" {
  command = plan

  variables {
    prometheus = { url = "https://example.com/push", token_parameter = "/tenon/*" }
  }

  expect_failures = [var.prometheus]
}

run "a_token_for_a_workspace_is_refused" {
  command = plan

  variables {
    prometheus = { workspace_arn = "arn:aws:aps:us-east-2:111122223333:workspace/ws-0a1b2c3d", token_parameter = "/token" }
  }

  expect_failures = [var.prometheus]
}

run "a_token_in_the_clear_is_refused" {
  command = plan

  variables {
    prometheus = { url = "http://example.com/push", token_parameter = "/token" }
  }

  expect_failures = [var.prometheus]
}

run "a_comma_in_a_label_is_refused" {
  command = plan

  variables {
    prometheus = { url = "https://example.com/push", labels = { env = "a,b=c" } }
  }

  expect_failures = [var.prometheus]
}

run "an_unknown_detail_is_refused" {
  command = plan

  variables {
    prometheus = { url = "https://example.com/push", detail = ["claims"] }
  }

  expect_failures = [var.prometheus]
}

run "too_long_an_interval_is_refused" {
  command = plan

  variables {
    prometheus = { url = "https://example.com/push", interval_seconds = 300 }
  }

  expect_failures = [var.prometheus]
}

run "a_url_among_the_settings_is_refused" {
  command = plan

  variables {
    settings = { TENON_REMOTE_WRITE_URL = "https://example.com/push" }
  }

  expect_failures = [var.settings]
}
