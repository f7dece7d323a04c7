//! Storage in and out: the watches that feed the engine, and the writes that come before a Binding.

mod fulfil;
mod watch;

pub use fulfil::{Error, fulfil};
pub use watch::{StorageUpdate, watch, watch_kind};
