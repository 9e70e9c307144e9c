//! Tests of the crate's public interface. They share one binary, because each binary takes time to link.

#![cfg(test)]

mod budgets;
mod buffers;
mod gpu_sharing;
mod ownership;
mod parsers;
mod pod_fields;
mod pods;
mod selection;
mod sleep;
mod spread;
mod validation;

use proptest::test_runner::{Config, RngSeed};

fn parse<T: serde::de::DeserializeOwned>(yaml: &str) -> T {
    serde_saphyr::from_str(yaml).unwrap()
}

/// Fixes the seed, so that every run tries the same cases.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
