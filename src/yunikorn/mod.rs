//! YuniKorn's configuration and report formats.
