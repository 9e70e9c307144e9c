output "node_role_name" {
  description = "For an EC2NodeClass's `role`. If the module made the role, an instance profile has the same name."
  value       = local.makes_node_role ? aws_iam_instance_profile.node[0].role : basename(local.role_arns.node)
}

output "table_name" {
  description = "The table, which the `tenon` command takes as --table if it cannot find it from the cluster."
  value       = aws_dynamodb_table.record.name
}

output "function_names" {
  description = "The names of tick, interruption and catalog. A role that the module makes has its function's name."
  value       = { for key, function in aws_lambda_function.function : key => function.function_name }
}

output "role_arns" {
  description = "The roles of tick, interruption, catalog and node."
  value       = local.role_arns
}

# Apart from role_policies, which depends on the given roles and so could not go into them without a cycle.
output "trust_policies" {
  description = "The trust policy that each of the four roles needs, as JSON."
  value       = { for role in local.roles : role => role == "node" ? local.trust.node : local.trust.function }
}

output "role_policies" {
  description = "The inline policy that each function's role needs, as JSON. With session_manager, the node role's too."
  value       = merge(module.policies.json, var.session_manager ? { node = local.session_policy } : {})
}

output "node_policy_arns" {
  description = "The managed policies that the node role needs."
  value       = values(local.node_policy_arns)
}

output "key_policies" {
  description = "For disks, table, queue and logs: a JSON policy whose statements the key's own policy needs. No two have the same Sid."
  value = {
    for use, statements in local.key_statements : use => jsonencode({
      Version = "2012-10-17"
      Statement = [
        for name, statement in statements :
        merge({ Sid = replace(title("${local.name} ${use} ${name}"), "/[ _-]/", ""), Effect = "Allow", Resource = "*" }, statement)
      ]
    })
  }
}

output "deploy_commands" {
  description = "What to run in Tenon's checkout, after a build, to ship new code."
  value = join("", [
    for key, function in aws_lambda_function.function :
    "cargo lambda deploy --region ${local.aws.region} --binary-name ${key} ${function.function_name}\n"
  ])
}
