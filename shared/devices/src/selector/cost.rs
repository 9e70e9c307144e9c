//! The most work that an expression can take for one device. Any tenant can write a selector, and the crate that
//! evaluates them has no limit of its own.
//!
//! A cost bounds both the steps that a value takes and its size. A variable therefore costs as much as what it was
//! made from, or a few nested `x + x` could fill the memory.

use cel::IdedExpr;
use cel::common::ast::{Expr, LiteralValue};

use super::library::{DOMAIN, KNOWN, MATCHES};
use super::rewrite::children;

pub(crate) const MAX_COST: u64 = 20_000;
/// Kubernetes allows a device no more values than this.
const MAX_ENTRIES: u64 = 48;
/// A string of this length counts as one step.
const BYTES_A_STEP: u64 = 64;
/// Each call compiles its pattern, and then takes this many steps for each unit of its arguments.
const REGEX_COST: u64 = 20;

pub(super) fn check(expression: &mut IdedExpr) -> Result<u64, String> {
    match cost(expression, &mut Vec::new()) {
        steps @ ..=MAX_COST => Ok(steps),
        steps => Err(format!("may take {steps} steps for one device, and Tenon allows {MAX_COST}")),
    }
}

/// Whether the value is a part of the variable `device`, and so has a known limit on its size.
fn is_of_device(expression: &IdedExpr, variables: &[(String, u64)]) -> bool {
    match &expression.expr {
        Expr::Ident(name) => name == "device" && variables.iter().all(|(known, _)| known != name),
        Expr::Select(select) => is_of_device(&select.operand, variables),
        Expr::Call(call) if [KNOWN, DOMAIN].contains(&&*call.func_name) => {
            call.args.first().is_some_and(|map| is_of_device(map, variables))
        }
        _ => false,
    }
}

fn cost(expression: &mut IdedExpr, variables: &mut Vec<(String, u64)>) -> u64 {
    match &mut expression.expr {
        Expr::Ident(name) => variables.iter().rfind(|(known, _)| known == name).map_or(1, |(_, cost)| *cost),
        Expr::Literal(LiteralValue::String(text)) => 1 + text.inner().len() as u64 / BYTES_A_STEP,
        Expr::Literal(LiteralValue::Bytes(bytes)) => 1 + bytes.inner().len() as u64 / BYTES_A_STEP,
        Expr::Comprehension(all) => {
            let (range, start) = (cost(&mut all.iter_range, variables), cost(&mut all.accu_init, variables));
            let is_of_device = is_of_device(&all.iter_range, variables);
            let (rounds, item) = match &all.iter_range.expr {
                Expr::List(list) => (list.elements.len() as u64, range),
                _ if is_of_device => (MAX_ENTRIES, 1),
                _ => (range.saturating_mul(MAX_ENTRIES), range),
            };
            variables.extend([(all.accu_var.clone(), start), (all.iter_var.clone(), item)]);
            let round = cost(&mut all.loop_cond, variables).saturating_add(cost(&mut all.loop_step, variables));
            let result = cost(&mut all.result, variables);
            variables.truncate(variables.len() - 2);
            [range, start, rounds.saturating_mul(round), result].into_iter().fold(1, u64::saturating_add)
        }
        other => {
            let is_regex = matches!(other, Expr::Call(call) if call.func_name == MATCHES);
            let sum = children(expression).into_iter().map(|child| cost(child, variables)).fold(1, u64::saturating_add);
            sum.saturating_mul(if is_regex { REGEX_COST } else { 1 })
        }
    }
}
