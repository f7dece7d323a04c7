//! The most that each kind of preference can cost a node, in kube-scheduler's default proportions.

const UNIT: u32 = 1 << 16;
pub const TAINT_WEIGHT: u32 = 3 * UNIT;
pub const NODE_AFFINITY_WEIGHT: u32 = 2 * UNIT;
pub const POD_AFFINITY_WEIGHT: u32 = 2 * UNIT;
pub const SPREAD_WEIGHT: u32 = 2 * UNIT;
