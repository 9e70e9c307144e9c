//! Adapts a parsed expression to what Kubernetes adds to CEL, and to attributes whose values are not known.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, ListExpr, LiteralValue, SelectExpr, operators};

use super::library::{DOMAIN, FUNCTIONS, KNOWN};

/// Evaluation recurses, on the caller's stack.
const MAX_DEPTH: usize = 32;

pub(super) fn children(expression: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut expression.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Comprehension(all) => {
            vec![&mut all.iter_range, &mut all.accu_init, &mut all.loop_cond, &mut all.loop_step, &mut all.result]
        }
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Map(map) => {
            let pairs = map.entries.iter_mut().filter_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(pair) => Some([&mut pair.key, &mut pair.value]),
                EntryExpr::StructField(_) => None,
            });
            pairs.flatten().collect()
        }
        _ => Vec::new(),
    }
}

pub(super) fn adapt(expression: &mut IdedExpr) -> Result<(), String> {
    adapt_within(expression, MAX_DEPTH)
}

fn adapt_within(expression: &mut IdedExpr, depth: usize) -> Result<(), String> {
    let depth = depth.checked_sub(1).ok_or_else(|| format!("is nested more than {MAX_DEPTH} levels deep"))?;
    expand_bind(expression);
    let is_domain = default_domain(expression);
    if let Expr::Call(CallExpr { func_name: name, .. }) = &expression.expr
        && name.starts_with(|first: char| first.is_ascii_alphabetic())
        && !FUNCTIONS.split(' ').any(|known| known == name)
    {
        return Err(format!("calls {name}(), which Tenon cannot evaluate"));
    }
    children(expression).into_iter().try_for_each(|child| adapt_within(child, depth))?;
    let may_give_an_attribute = match &expression.expr {
        Expr::Select(select) => !select.test && !is_name(&select.operand, "device"),
        Expr::Call(call) => [operators::INDEX, "value", "orValue"].contains(&&*call.func_name),
        _ => false,
    };
    if may_give_an_attribute && !is_domain {
        *expression = call(KNOWN, vec![std::mem::take(expression)]);
    }
    Ok(())
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn call(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    node(Expr::Call(CallExpr { func_name: function.to_owned(), target: None, args }))
}

fn is_name(expression: &IdedExpr, name: &str) -> bool {
    matches!(&expression.expr, Expr::Ident(found) if found == name)
}

/// Turns `device.attributes[DOMAIN]` into a call that never fails. Returns whether the expression was one.
fn default_domain(expression: &mut IdedExpr) -> bool {
    let Expr::Call(index) = &mut expression.expr else { return false };
    let is_by_domain = |map: &IdedExpr| match &map.expr {
        Expr::Select(SelectExpr { operand, field, .. }) => {
            is_name(operand, "device") && ["attributes", "capacity"].contains(&&**field)
        }
        _ => false,
    };
    let is_domain = index.func_name == operators::INDEX && index.args.first().is_some_and(is_by_domain);
    if is_domain {
        DOMAIN.clone_into(&mut index.func_name);
    }
    is_domain
}

/// Turns `cel.bind(NAME, VALUE, BODY)` into a loop over nothing, whose accumulator has that name.
fn expand_bind(expression: &mut IdedExpr) {
    if let Expr::Call(CallExpr { func_name, target: Some(target), args }) = &mut expression.expr
        && func_name == "bind"
        && is_name(target, "cel")
        && let [IdedExpr { expr: Expr::Ident(name), .. }, value, body] = &mut args[..]
    {
        *expression = node(Expr::Comprehension(Box::new(ComprehensionExpr {
            iter_range: node(Expr::List(ListExpr::default())),
            iter_var: "@unused".to_owned(),
            iter_var2: None,
            accu_var: name.clone(),
            accu_init: std::mem::take(value),
            loop_cond: node(Expr::Literal(LiteralValue::Boolean(false.into()))),
            loop_step: node(Expr::Ident(name.clone())),
            result: std::mem::take(body),
        })));
    }
}
