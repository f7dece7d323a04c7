//! `cargo dist-build`: everything that a release publishes. The same binaries always give the same bytes.

mod archive;
mod binary;
mod chart;
mod image;
mod krew;
mod notices;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use e2e::{Profile, checksum, workspace};

use crate::binary::Binary;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The names and contents of the files that go wherever the binary does.
type Licences = [(&'static str, Vec<u8>)];

/// Builds the static binary's archive, the OCI image, the chart, the krew manifest and SHA256SUMS.
#[derive(Parser)]
#[command(bin_name = "cargo dist-build")]
struct Options {
    /// Where the image will be pushed, without a tag. The chart defaults to it.
    #[arg(long, value_name = "REGISTRY/NAME", value_parser = image::parse_name)]
    image: Option<String>,
    /// The project's page. krew downloads from its releases/download/vVERSION/.
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    repository: Option<String>,
    /// Packs this static binary and builds none. Give one for each processor.
    #[arg(long, value_name = "FILE", num_args = 1..)]
    binary: Vec<PathBuf>,
    /// How to compile the binary.
    #[arg(long, value_enum, default_value_t, env = "LARCH_PROFILE")]
    profile: Build,
    /// The directory to write to [default: target/dist]
    #[arg(long, value_name = "DIRECTORY")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Build {
    #[default]
    Release,
    /// Unoptimized, from what `cargo test` compiled.
    Dev,
}

fn parse_url(text: &str) -> Result<String> {
    let url: http::Uri = text.parse()?;
    ensure!(matches!(url.scheme_str(), Some("http" | "https")), "it must start with https:// or http://");
    Ok(text.trim_end_matches('/').trim_end_matches(".git").to_owned())
}

/// One for each processor, in a fixed order.
fn binaries(options: &Options) -> Result<Vec<Binary>> {
    if options.binary.is_empty() {
        let profile = match options.profile {
            Build::Release => Profile::Release,
            Build::Dev => Profile::Test,
        };
        return Ok(vec![Binary::build(profile)?]);
    }
    let mut binaries = options.binary.iter().map(|path| Binary::read(path)).collect::<Result<Vec<_>>>()?;
    binaries.sort_by_key(Binary::architecture);
    for pair in binaries.windows(2) {
        let architecture = pair[0].architecture();
        ensure!(architecture != pair[1].architecture(), "two of the binaries are for {architecture}");
    }
    Ok(binaries)
}

fn main() -> Result<()> {
    let options = Options::parse();
    let (image, repository) = (options.image.as_deref(), options.repository.as_deref());
    let binaries = binaries(&options)?;
    let licence = fs::read(workspace().join("LICENSE")).context("reading LICENSE")?;
    let licences = [("LICENSE", licence), ("THIRD-PARTY-NOTICES", notices::notices()?.into_bytes())];

    let mut files = krew::plugin(&binaries, &licences, repository)?;
    files
        .push((format!("larch-{VERSION}.oci.tar"), image::archive(&binaries, &licences, image, repository)?));
    files.push((format!("larch-{VERSION}.tgz"), chart::package(image)?));
    let sums: String = files.iter().map(|(name, bytes)| format!("{}  {name}\n", checksum(bytes))).collect();
    files.push(("SHA256SUMS".to_owned(), sums.into_bytes()));

    let output = options.output.unwrap_or_else(|| workspace().join("target/dist"));
    fs::create_dir_all(&output).with_context(|| format!("creating {}", output.display()))?;
    for (name, bytes) in files {
        let path = output.join(name);
        fs::write(&path, &bytes).with_context(|| format!("writing {}", path.display()))?;
        println!("{:>10}  {}", bytes.len(), path.display());
    }
    Ok(())
}
