//! What holds for random clusters. The oracles look only at the API objects and at what the engine publishes.
//!
//! `PROPTEST_CASES` asks for more cases, and `PROPTEST_RNG_SEED` for others.

mod gangs;
mod history;
mod liveness;
mod oracle;
mod remedies;
mod starvation;
mod steering;
mod steps;
