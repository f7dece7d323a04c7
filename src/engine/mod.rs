//! All scheduling state and decisions.
