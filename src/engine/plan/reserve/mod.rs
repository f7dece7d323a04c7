//! Reservations: room on nodes, and under a queue's `max`, that is kept for the first jobs that cannot run.
//!
//! They are worked out afresh from the waiting order and from when running pods are expected to end, so a
//! restart or an edit that concerns others leaves them as they are. Reserved room on a node is an allocation
//! in the fleet, which keeps every pod off. The jobs that may use it all the same are tried apart, as
//! *borrowers*, in trials that suspend it.

mod candidates;
mod expiry;
mod longest_wait;
mod models;
mod nodes;
mod outlook;
mod passing;
mod quota;
mod reservation;
mod table;

pub use self::{
    expiry::Expiry,
    passing::Passers,
    reservation::{Access, Borrower, Contender, Loans, Reservation},
    table::Reservations,
};
