//! The planners. Each is a function from a trial to a plan, which `commit` then carries out.

pub mod gang;
pub mod pod_set;
pub mod preempt;
pub mod protection;
pub mod reserve;
pub mod runtime;
pub mod start;
