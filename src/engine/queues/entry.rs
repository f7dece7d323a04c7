//! Adding to an account, or taking from it.

use crate::model::Resources;

/// Which way an entry goes in the accounts.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    Add,
    Remove,
}

impl Entry {
    #[inline]
    pub fn amount(self, total: &mut Resources, amount: &Resources) {
        match self {
            Self::Add => *total += amount,
            Self::Remove => *total -= amount,
        }
    }

    #[inline]
    pub fn count(self, total: &mut u32) {
        match self {
            Self::Add => *total += 1,
            Self::Remove => *total -= 1,
        }
    }
}
