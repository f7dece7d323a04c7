//! The REST API, metrics and web page.
