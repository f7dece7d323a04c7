//! The Queue and Partition resources.
