//! Admission and its certificates.
