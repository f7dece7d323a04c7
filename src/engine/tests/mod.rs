//! Tests of the whole engine, on a virtual clock.

mod accounts;
mod applications;
mod budgets;
mod build;
mod devices;
mod gang_life;
mod gangs;
mod lending;
mod properties;
mod reclaim;

mod order;
mod preemption;
mod reservations;
mod unstamped;
mod world;
