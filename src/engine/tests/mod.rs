//! Tests of the whole engine, on a virtual clock.
