//! Rounds the parts of a whole so that they still add up to it.

/// Parts are scaled to whole numbers of about this size, so that what follows is exact.
const PRECISION: f64 = (1_u64 << 52) as f64;

/// Splits `total` units in proportion to `parts`, by the largest remainder. Each result is less than one unit from its
/// exact share, and of equal remainders the earlier is rounded up. If no part is above zero, all get nothing.
pub fn apportion(total: u64, parts: &[f64]) -> Vec<u64> {
    let largest = parts.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let weights: Vec<u128> = parts.iter().map(|part| (part / largest * PRECISION).round() as u128).collect();
    let sum: u128 = weights.iter().sum();
    if sum == 0 {
        return vec![0; parts.len()];
    }
    let scaled = |index: usize| weights[index] * u128::from(total);
    let mut shares: Vec<u64> = (0..parts.len()).map(|index| (scaled(index) / sum) as u64).collect();
    let left = total - shares.iter().sum::<u64>();
    let mut order: Vec<usize> = (0..parts.len()).collect();
    order.sort_by_cached_key(|index| std::cmp::Reverse(scaled(*index) % sum));
    order.into_iter().take(left as usize).for_each(|index| shares[index] += 1);
    shares
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::apportion;

    #[test]
    fn the_largest_remainders_are_rounded_up() {
        assert_eq!(apportion(100, &[1.0, 1.0, 1.0]), [34, 33, 33]);
        assert_eq!(apportion(10, &[0.14, 0.0, 0.37, 0.49]), [1, 0, 4, 5]);
        assert_eq!(apportion(10, &[0.0, 0.0]), [0, 0]);
    }

    proptest! {
        #[test]
        fn the_parts_add_up_and_none_is_a_unit_off(
            total in 0..10_000_000_000_u64,
            parts in prop::collection::vec(prop_oneof![Just(0.0), 1e-9..1e-3, 1e-3..1e6], 1..200),
        ) {
            let sum: f64 = parts.iter().sum();
            prop_assume!(sum > 0.0);
            let shares = apportion(total, &parts);
            prop_assert_eq!(shares.iter().sum::<u64>(), total);
            for (share, part) in shares.iter().zip(&parts) {
                prop_assert!((*share as f64 - part / sum * total as f64).abs() < 1.001);
                prop_assert!(*part > 0.0 || *share == 0);
            }
        }
    }
}
