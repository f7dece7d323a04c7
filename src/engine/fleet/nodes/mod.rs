//! The nodes, the allocations on them, and their order.

mod free;
mod id;
mod info;
mod ranking;
mod room;
mod table;

#[cfg(test)]
pub use self::ranking::score;
pub use self::{
    free::FreeRoom,
    id::{AllocationId, NodeId, NodeQueue},
    info::{Allocation, NodeInfo, Supply},
    ranking::Ranking,
    room::{Room, RoomTree},
    table::{DEFAULT_INSTANCE_TYPE_LABEL, Nodes},
};
