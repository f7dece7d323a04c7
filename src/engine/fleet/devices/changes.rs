//! What has happened to devices since the rest of the engine last asked.

use std::collections::BTreeSet;

use super::{claims::Results, inventory::Inventory};
use crate::model::{Name, ObjectRef};

/// What real changes, but not trials, mean to the rest of the engine.
#[derive(Clone, Default)]
pub struct DeviceChanges {
    /// By UID, the pods that have to be resolved and charged again. With `classes`, so have all that request
    /// extended resources.
    pub pods: BTreeSet<Name>,
    pub classes: bool,
    /// The nodes whose own devices changed, and those on which their use did.
    pub resupplied: BTreeSet<Name>,
    pub freed: BTreeSet<Name>,
    /// The same for network-attached devices.
    pub network_resupplied: bool,
    pub network_freed: bool,
    pub claims: Vec<ObjectRef>,
    /// How many devices were judged by selectors.
    pub work: usize,
}

impl DeviceChanges {
    /// These devices were taken or given back.
    pub(super) fn note_use(&mut self, results: &[Results], inventory: &Inventory) {
        for pool in results.iter().flat_map(|it| it.iter()).filter_map(|it| inventory.pool(&it.device.pool)) {
            self.freed.extend(pool.nodes.iter().cloned());
            self.network_freed |= !pool.network.is_empty();
        }
    }
}
