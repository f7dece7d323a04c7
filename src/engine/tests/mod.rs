//! Tests of the whole engine, on a virtual clock.

mod accounts;
mod applications;
mod build;
mod gangs;
mod holds;
mod order;
mod preemption;
mod properties;
mod unstamped;
mod world;
