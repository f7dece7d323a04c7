//! Kubernetes in and out.

pub mod decode;
pub mod keys;
pub mod volumes;

mod backoff;
mod client;
mod events;
mod leadership;
mod mirror;
mod settings;
mod stats;
mod tasks;

pub use backoff::Backoff;
pub use client::{
    CALL_TIMEOUT, ConnectError, ConnectOptions, connect, deadline, describe, direct_client, status_code,
    within,
};
pub use events::{Notice, Notices, ObjectId, Recorder, Regarding};
pub use leadership::Leadership;
pub use mirror::{Mirror, Update, mirror};
pub use settings::{OBJECT_NAME, Settings};
pub use stats::Stats;
pub use tasks::{TaskEnded, Tasks};
