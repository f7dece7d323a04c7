//! Points in time, and durations as text. The core reads no clock: it is always told what time it is.

use std::time::Duration;

use jiff::fmt::friendly::{FractionalUnit, Spacing, SpanPrinter};

/// A point in time, with nanosecond precision. Prints and parses as RFC 3339.
pub type Timestamp = jiff::Timestamp;

/// A duration as Go prints and parses it: `30s`, `1h30m`.
pub fn go_duration(duration: Duration) -> String {
    let printer = SpanPrinter::new().spacing(Spacing::None).fractional(Some(FractionalUnit::Second));
    printer.unsigned_duration_to_string(&duration)
}
