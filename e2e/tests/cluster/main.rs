//! Tests against a real API server. They are one program, so that they link once, with a module per topic.

mod control_plane;
