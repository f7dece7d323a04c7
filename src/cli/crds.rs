//! `larch crds`.

use std::process::ExitCode;

pub fn execute() -> anyhow::Result<ExitCode> {
    super::output::emit(&crate::api::crds_yaml())?;
    Ok(ExitCode::SUCCESS)
}
