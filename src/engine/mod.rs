//! All scheduling state and decisions.

pub mod fleet;
