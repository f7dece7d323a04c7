//! Larch chooses nodes as Kubernetes expects.

pub mod differential;
mod known_cases;
pub mod random;
pub mod scene;
mod waking;
mod workloads;
