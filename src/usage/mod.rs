//! The record of what was used.

mod handover;

pub use handover::{Tenure, Unlogged};
