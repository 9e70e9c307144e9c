//! A second attempt with fewer bins. Many bins that differ in only one resource can lead the heuristics astray.

use super::problem::{Effort, Load, Problem};

/// Packs with all bins, and again with only the `plain` ones if those can hold every item. Returns the cheaper answer.
pub(crate) fn solve_also_with(problem: &Problem, effort: Effort, plain: impl Fn(usize) -> bool) -> Option<Vec<Load>> {
    let with_all = super::solve(problem, effort);
    if (0..problem.bins.len()).all(&plain) {
        return with_all;
    }
    let kept: Vec<usize> = (0..problem.bins.len()).filter(|bin| plain(*bin)).collect();
    let fewer = Problem { bins: kept.iter().map(|bin| problem.bins[*bin].clone()).collect(), ..problem.clone() };
    if (0..fewer.items.len()).any(|item| fewer.one_bin_for(&[(item, 1)], f64::INFINITY, &fewer.budgets).is_none()) {
        return with_all;
    }
    let renumber = |loads: Vec<Load>| loads.into_iter().map(|load| Load { bin: kept[load.bin], ..load }).collect();
    let with_fewer = super::solve(&fewer, effort).map(renumber);
    with_fewer.into_iter().chain(with_all).min_by(|a, b| problem.cost(a).total_cmp(&problem.cost(b)))
}
