//! Where the programs come from: the control plane from a cache, and `larch` from this workspace.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use crate::locks::lock_file;

/// The conda-forge packages that hold the programs, pinned by version and checksum.
const PACKAGES: &str = include_str!("../packages.json");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Package {
    file: String,
    platform: String,
    #[serde(default)]
    programs: Vec<String>,
    /// The program that it makes up together with other packages.
    part_of: Option<String>,
    sha256: String,
}

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("e2e is a member of the workspace")
}

pub(crate) fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("neither XDG_CACHE_HOME nor HOME is set")?;
    Ok(base.join("larch-e2e"))
}

/// The path of etcd, kubectl, helm or a Kubernetes component: from `KUBEBUILDER_ASSETS` if it is
/// there, and otherwise from the cache, to which it is downloaded on first use.
pub fn program(name: &str) -> Result<PathBuf> {
    if let Some(assets) = env::var_os("KUBEBUILDER_ASSETS").filter(|assets| !assets.is_empty()) {
        let assets = PathBuf::from(assets);
        ensure!(assets.is_dir(), "KUBEBUILDER_ASSETS is {}, which is not a directory", assets.display());
        if assets.join(name).is_file() {
            return Ok(std::path::absolute(assets.join(name))?);
        }
    }
    let platform = platform();
    let package = serde_json::from_str::<Vec<Package>>(PACKAGES)?
        .into_iter()
        .find(|package| package.platform == platform && package.programs.iter().any(|held| held == name))
        .with_context(|| {
            format!(
                "no {name} is pinned for {platform}; put one in a directory and name it in KUBEBUILDER_ASSETS"
            )
        })?;
    Ok(unpacked(&package)?.join("bin").join(name))
}

/// The directories of the packages that make up one program, which are downloaded on first use.
pub(crate) fn packages_of(name: &str) -> Result<Vec<PathBuf>> {
    let mut packages = serde_json::from_str::<Vec<Package>>(PACKAGES)?;
    packages.retain(|package| package.platform == platform() && package.part_of.as_deref() == Some(name));
    ensure!(!packages.is_empty(), "no {name} is pinned for {}", platform());
    packages.iter().map(unpacked).collect()
}

fn platform() -> String {
    format!("{}-{}", env::consts::OS, env::consts::ARCH).replace("x86_64", "64")
}

fn unpacked(package: &Package) -> Result<PathBuf> {
    let directory = cache()?.join(&package.sha256);
    if !directory.exists() {
        let lock = lock_file("download")?;
        lock.lock()?;
        if !directory.exists() {
            download(package, &directory)?;
        }
    }
    Ok(directory)
}

/// The downloader is a workspace of its own, so that its many dependencies neither slow Larch's
/// build nor switch on features in the crates that Larch is tested with.
fn download(package: &Package, directory: &Path) -> Result<()> {
    let status = cargo()
        .args([
            "run",
            "--locked",
            "--manifest-path",
            "e2e/fetch/Cargo.toml",
            "--target-dir",
            "target/fetch",
            "--",
        ])
        .args([&package.platform, &package.file, &package.sha256])
        .arg(directory)
        .status()
        .context("running cargo")?;
    ensure!(
        status.success(),
        "could not download {}; KUBEBUILDER_ASSETS can supply its programs",
        package.file
    );
    Ok(())
}

/// Which build of `larch` to run.
#[derive(Clone, Copy, Debug, Default)]
pub enum Profile {
    /// The one that `cargo test --workspace` has just made.
    #[default]
    Test,
    Dev,
    Release,
}

/// The `larch` binary, brought up to date once per process. `LARCH_BINARY` names another to run instead.
pub fn larch_binary(profile: Profile) -> Result<PathBuf> {
    static BUILT: [OnceLock<Result<PathBuf, String>>; 3] = [const { OnceLock::new() }; 3];
    if let Some(binary) = env::var_os("LARCH_BINARY") {
        return Ok(std::path::absolute(binary)?);
    }
    let built = BUILT[profile as usize].get_or_init(|| build(profile).map_err(|error| format!("{error:#}")));
    built.clone().map_err(|error| anyhow!(error))
}

fn build(profile: Profile) -> Result<PathBuf> {
    let options: &[&str] = match profile {
        // Naming a test selects the dependency features of `cargo test`, so nothing is compiled twice.
        Profile::Test => &["--quiet", "--test", "layers"],
        Profile::Dev => &[],
        Profile::Release => &["--release"],
    };
    let output = cargo()
        .args(["build", "--workspace", "--bin", "larch", "--message-format", "json-render-diagnostics"])
        .args(options)
        .stderr(std::process::Stdio::inherit())
        .output()
        .context("running cargo")?;
    ensure!(output.status.success(), "could not build larch");
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<serde_json::Value>()
        .flatten()
        .filter(|message| message["target"]["name"] == "larch")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no larch binary")
}

/// Cargo, to be run in the root of the checkout by a program that cargo itself started.
pub fn cargo() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    command.current_dir(workspace());
    // Cargo sets these for the program it runs. Build scripts watch them, and would all run again.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
    command
}
