//! The crate as the engine and the CLI use it, on the built-in catalogue.
#![cfg(test)]

mod catalog;
mod disk_growth;
mod drift;
mod extras;
mod fixture;
mod launch;
mod offerings;
mod readiness;
mod reference;
mod reported;
mod sizing;
mod user_data;
