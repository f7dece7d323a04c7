//! `larch completions`: the completion script of a shell.

use std::process::ExitCode;

use clap::CommandFactory;

#[derive(clap::Args)]
pub struct Options {
    shell: clap_complete::Shell,
}

pub fn execute(options: &Options) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut super::Cli::command(), "larch", &mut script);
    super::output::emit(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
