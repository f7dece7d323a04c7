//! The live queue tree: the declared queues, the dynamic ones in use, and what each holds.

mod limits;
mod queue;
mod tree;

pub use self::{
    limits::{Ask, Obstacle, Promised},
    queue::{Account, Charge, Entry, Queue, dominant_share, ratio},
    tree::Queues,
};
