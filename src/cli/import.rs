//! `larch import`: a YuniKorn configuration as Queue and Partition manifests.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, ensure};

use super::remote::{emit, printable};
use crate::yunikorn::import::{ImportError, MAX_MIB, import};

#[derive(clap::Args)]
pub struct Options {
    /// A queues.yaml, or the ConfigMap that holds it; - reads standard input.
    file: PathBuf,
}

pub fn execute(options: &Options) -> anyhow::Result<ExitCode> {
    let name = options.file.display();
    match import(&read(&options.file, MAX_MIB)?) {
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

/// A file, or standard input for `-`.
pub fn read(path: &Path, max_mib: usize) -> anyhow::Result<Vec<u8>> {
    let name = path.display();
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(std::io::stdin()),
        _ => Box::new(File::open(path).with_context(|| format!("cannot open {name}"))?),
    };
    let mut bytes = Vec::new();
    source
        .take((max_mib << 20) as u64 + 1)
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() <= max_mib << 20, "{name} is larger than the limit of {max_mib} MiB");
    Ok(bytes)
}
