//! `larch import`: a YuniKorn configuration as Queue and Partition manifests.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Context;

use super::{
    input,
    output::{emit, printable},
};
use crate::yunikorn::import::{ImportError, MAX_MIB, import};

#[derive(clap::Args)]
pub struct Options {
    /// A queues.yaml, or the ConfigMaps or Helm values that hold it; - reads standard input.
    file: PathBuf,
}

pub fn execute(options: &Options) -> anyhow::Result<ExitCode> {
    let name = input::name(&options.file);
    match import(&input::read(&options.file, MAX_MIB)?) {
        Ok(imported) => {
            emit(&imported.to_yaml()?)?;
            imported.warnings.iter().for_each(|warning| eprintln!("warning: {}", printable(warning)));
            Ok(ExitCode::SUCCESS)
        }
        Err(ImportError::Invalid(faults)) => {
            faults.iter().for_each(|fault| eprintln!("error: {name}: {}", printable(fault)));
            Ok(ExitCode::FAILURE)
        }
        Err(error) => Err(error).with_context(|| format!("cannot import {name}")),
    }
}
