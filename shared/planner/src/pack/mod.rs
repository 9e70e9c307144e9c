//! Covers a demand for items with the cheapest bins: a cutting-stock problem in several dimensions.
//! It knows nothing of Kubernetes. Its effort is counted in steps, so equal problems get equal answers.
//!
//! | Module | Job |
//! |---|---|
//! | `problem` | The input and the answer |
//! | `frontier` | Drops bins that a cheaper one can always replace |
//! | `exact` | Solves small problems by dynamic programming |
//! | `simplex`, `values` | Linear programming, and the value that it gives each item |
//! | `fill`, `knapsack` | Fill one bin |
//! | `greedy` | Builds a first answer |
//! | `columns`, `improve` | Improve it by column generation and by local search |
//! | `subset` | Tries again with fewer bins |

mod columns;
mod exact;
mod fill;
mod frontier;
mod greedy;
mod improve;
mod knapsack;
mod problem;
mod simplex;
mod subset;
mod values;

pub(crate) use self::frontier::Frontier;
use self::greedy::Greedy;
pub(crate) use self::problem::{Bin, BinLimit, BinLimits, Effort, Item, Problem};
use self::problem::{Demand, Load};
pub(crate) use self::subset::solve_also_with;

/// Packs every item. Returns `None` if no way was found to stay within the budgets.
pub(crate) fn solve(problem: &Problem, effort: Effort) -> Option<Vec<Load>> {
    let demand: Demand = problem.items.iter().map(|item| item.count).enumerate().collect();
    if !problem.budgets.is_empty() {
        return solve_within_budgets(problem, demand, effort);
    }
    if let Some(best) = exact::solve(problem, &demand, effort) {
        return Some(best);
    }
    let mut loads = Greedy::new(problem, effort).cover(&demand, &mut [])?;
    if effort == Effort::Thorough {
        loads = columns::improve(problem, &demand, loads);
    }
    Some(improve::improve(problem, loads, &mut [], effort))
}

fn solve_within_budgets(problem: &Problem, mut demand: Demand, effort: Effort) -> Option<Vec<Load>> {
    let mut budgets = problem.budgets.clone();
    let mut loads = Greedy::new(problem, effort).use_prepaid(&mut demand, &mut budgets);
    let paid: Vec<usize> = (0..problem.bins.len()).filter(|bin| !problem.bins[*bin].prepaid).collect();
    let mut rest =
        Problem { bins: paid.iter().map(|bin| problem.bins[*bin].clone()).collect(), budgets, ..problem.clone() };
    rest.items.iter_mut().for_each(|item| item.count = 0);
    demand.iter().for_each(|(item, count)| rest.items[*item].count = *count);
    let covered = if rest.bins.iter().all(|bin| bin.charges.is_empty()) {
        rest.budgets.clear();
        solve(&rest, effort)?
    } else {
        // Where the cheapest bins overrun a budget, those that use least of it may not.
        let attempt = |priced: &Problem| {
            let mut budgets = rest.budgets.clone();
            let loads = Greedy::new(priced, effort).cover(&demand, &mut budgets)?;
            Some(improve::improve(&rest, loads, &mut budgets, effort))
        };
        attempt(&rest).or_else(|| attempt(&rest.priced_by_budgets()))?
    };
    loads.extend(covered.into_iter().map(|load| Load { bin: paid[load.bin], ..load }));
    Some(loads)
}
