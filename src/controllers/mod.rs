//! The controllers of Queues and Partitions.
