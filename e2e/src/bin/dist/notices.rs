//! The notices that the licences of others' code ask for, wherever the binary or the image goes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use walkdir::WalkDir;

/// Larch itself, and the list of certificate authorities in the image.
const SHIPPED: [&str; 2] = ["larch-scheduler", "webpki-root-certs"];

const INTRODUCTION: &str = "\
Larch's binary contains Rust's standard library (MIT or Apache-2.0) and the
crates below. Those that come with no licence file are under the standard text
of the licence that is named. The binary is linked statically with the GNU C
Library, under the LGPL 2.1 or later: https://www.gnu.org/licenses/lgpl-2.1.html
To link it with another version of that library, build Larch from its source
with `cargo dist-build`.
";

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    resolve: Resolve,
}

#[derive(Deserialize)]
struct Package {
    id: String,
    name: String,
    version: String,
    license: Option<String>,
    #[serde(default)]
    authors: Vec<String>,
    manifest_path: PathBuf,
    /// `None` for a member of the workspace.
    source: Option<String>,
}

#[derive(Deserialize)]
struct Resolve {
    nodes: Vec<Node>,
}

#[derive(Deserialize)]
struct Node {
    id: String,
    deps: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    pkg: String,
    dep_kinds: Vec<Kind>,
}

#[derive(Deserialize)]
struct Kind {
    /// `None` unless it is only for tests or for a build script.
    kind: Option<String>,
}

/// Every crate with its licence, and then each distinct licence file with the crates that have it.
pub fn notices() -> Result<String> {
    let arguments = ["metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"];
    let output = e2e::cargo().args(arguments).output().context("running cargo")?;
    ensure!(output.status.success(), "cargo metadata failed: {}", String::from_utf8_lossy(&output.stderr));
    let metadata: Metadata = serde_json::from_slice(&output.stdout)?;

    let (mut notices, mut users) = (format!("{INTRODUCTION}\n"), BTreeMap::<String, Vec<&str>>::new());
    for package in shipped(&metadata) {
        let Package { name, version, license, authors, .. } = package;
        let licence = license.as_deref().unwrap_or("see its file");
        let by = if authors.is_empty() { String::new() } else { format!(", by {}", authors.join(", ")) };
        notices += &format!("{name} {version} ({licence}){by}\n");
        let texts = licence_files(package).with_context(|| format!("reading the licence of {name}"))?;
        texts.into_iter().for_each(|text| users.entry(text).or_default().push(name));
    }
    for (text, names) in users {
        notices += &format!("\n======== {}\n\n{}\n", names.join(", "), text.trim_end());
    }
    Ok(notices)
}

/// The crates that [`SHIPPED`] need at run time, by name.
fn shipped(metadata: &Metadata) -> Vec<&Package> {
    let roots = metadata.packages.iter().filter(|package| SHIPPED.contains(&package.name.as_str()));
    let (mut unvisited, mut reached) = (Vec::from_iter(roots.map(|package| &package.id)), BTreeSet::new());
    while let Some(id) = unvisited.pop() {
        if reached.insert(id) {
            let all = metadata.resolve.nodes.iter().filter(|node| node.id == *id).flat_map(|node| &node.deps);
            let linked = all.filter(|it| it.dep_kinds.iter().any(|usage| usage.kind.is_none()));
            unvisited.extend(linked.map(|it| &it.pkg));
        }
    }
    let mut packages: Vec<_> =
        metadata.packages.iter().filter(|it| it.source.is_some() && reached.contains(&it.id)).collect();
    packages.sort_by_key(|package| (&package.name, &package.version));
    packages
}

/// At any depth, since code that a crate took from elsewhere keeps its licence beside it.
fn licence_files(package: &Package) -> Result<BTreeSet<String>> {
    let mut texts = BTreeSet::new();
    for entry in WalkDir::new(package.manifest_path.with_file_name("")) {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_ascii_uppercase();
        let is_notice = ["LICEN", "COPYING", "COPYRIGHT", "NOTICE"].iter().any(|it| name.starts_with(it));
        if is_notice && entry.path().is_file() {
            texts.insert(String::from_utf8_lossy(&fs::read(entry.path())?).into_owned());
        }
    }
    Ok(texts)
}
