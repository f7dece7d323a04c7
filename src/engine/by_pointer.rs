//! A key for ordered maps that is cheap to compare with itself.

use std::{cmp::Ordering, ops::Deref, sync::Arc};

/// An `Arc` that is seen to equal itself without a look at its strings, which is the common comparison.
#[derive(Debug, PartialEq, Eq)]
pub struct ByPointer<T: Eq>(pub Arc<T>);

impl<T: Eq> Clone for ByPointer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Eq> Deref for ByPointer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Ord> Ord for ByPointer<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        if Arc::ptr_eq(&self.0, &other.0) { Ordering::Equal } else { self.0.cmp(&other.0) }
    }
}

impl<T: Ord> PartialOrd for ByPointer<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
