//! `larch crds`.

use std::{io::Write, process::ExitCode};

pub fn execute() -> anyhow::Result<ExitCode> {
    std::io::stdout().write_all(crate::api::crds_yaml().as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
