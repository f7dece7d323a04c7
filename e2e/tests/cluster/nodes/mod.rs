//! Larch chooses nodes as Kubernetes expects.

mod differential;
mod known_cases;
mod random;
mod scene;
mod waking;
mod workloads;
