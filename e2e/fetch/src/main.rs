//! Downloads one package from conda-forge, checks it against its pinned checksum and unpacks it.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rattler_conda_types::{Channel, ChannelConfig};
use ring::digest::{SHA256, digest};

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [platform, file, sha256, destination] = args.as_slice() else {
        bail!("usage: fetch PLATFORM FILE SHA256 DESTINATION");
    };
    // The destination appears by one rename, so an interrupted run leaves nothing that looks complete.
    let parent = Path::new(destination).parent().context("the destination has no parent")?;
    let staging = tempfile::tempdir_in(parent).with_context(|| format!("writing to {}", parent.display()))?;
    let (archive, unpacked) = (staging.path().join(file), staging.path().join("unpacked"));

    download(platform, file, &archive).with_context(|| format!("downloading {file}"))?;
    let found = hex::encode(digest(&SHA256, &fs::read(&archive)?));
    ensure!(found == *sha256, "{file} has the checksum {found}, and not the pinned {sha256}");
    rattler_package_streaming::fs::extract(&archive, &unpacked)
        .with_context(|| format!("unpacking {file}"))?;
    Ok(fs::rename(unpacked, destination)?)
}

fn download(platform: &str, file: &str, archive: &Path) -> Result<()> {
    let channel = Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir("/".into()));
    let url = channel.platform_url(platform.parse()?).join(file)?;
    #[expect(
        deprecated,
        reason = "the checksum protects the download, and the other provider is slow to build"
    )]
    rustls::crypto::ring::default_provider().install_default().expect("nothing else installs a provider");
    let client = reqwest::blocking::Client::builder().timeout(Duration::from_secs(120)).build()?;

    eprintln!("Downloading {file} from conda-forge");
    let response = client.get(url).send()?.error_for_status()?;
    let bar = response.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    bar.set_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?);
    io::copy(&mut bar.wrap_read(response), &mut File::create(archive)?)?;
    bar.finish_and_clear();
    Ok(())
}
