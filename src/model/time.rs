//! Points in time. The core reads no clock: it is always told what time it is.

/// A point in time, with nanosecond precision. Prints and parses as RFC 3339.
pub type Timestamp = jiff::Timestamp;
