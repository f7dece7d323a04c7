//! Kubernetes in and out.

pub mod decode;
