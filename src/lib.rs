//! Larch: a Kubernetes scheduler for shared clusters, driven by a tree of queues.
//!
//! The product is the `larch` binary, and [`run`] is its whole public interface. The modules below are
//! layers, each depending only on those listed before it; `docs/architecture.md` describes them. Those that
//! are public are so only for the benchmarks and the cluster tests.

#[doc(hidden)]
pub mod model;

#[doc(hidden)]
pub mod policy;

#[doc(hidden)]
pub mod engine;

#[doc(hidden)]
pub mod sim;

#[doc(hidden)]
pub mod api;

#[doc(hidden)]
pub mod cluster;

mod controllers;

mod listener;

mod webhook;

mod yunikorn;

#[doc(hidden)]
pub mod usage;

#[doc(hidden)]
pub mod http;

mod runtime;

mod cli;

pub use cli::run;

/// Settings for a property test that tries the same `cases` on every run. `PROPTEST_CASES` asks for more.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
