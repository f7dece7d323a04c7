//! The archives of the binaries, and the manifest with which krew installs them as `kubectl larch`.

use anyhow::Result;
use e2e::checksum;
use serde_json::json;

use crate::archive::{Archive, gzip};
use crate::binary::Binary;
use crate::{Licences, VERSION};

const DESCRIPTION: &str = "\
Larch is a Kubernetes scheduler for shared clusters, driven by a tree of queues.
This plugin shows the tree and its usage, says why a job waits, and plans and
applies changes to queues.
";

/// The files' names and contents.
pub fn plugin(
    binaries: &[Binary],
    licences: &Licences,
    repository: Option<&str>,
) -> Result<Vec<(String, Vec<u8>)>> {
    // With no repository the address is a bare name, which serves for `kubectl krew install --archive`.
    let downloads = repository.map(|url| format!("{url}/releases/download/v{VERSION}/")).unwrap_or_default();
    let (mut files, mut platforms) = (Vec::new(), Vec::new());
    for binary in binaries {
        let mut archive = Archive::new();
        licences.iter().try_for_each(|(name, text)| archive.file(name, text))?;
        archive.program("larch", binary.bytes())?;
        let bytes = gzip(&archive.finish()?)?;
        let name = format!("larch-{VERSION}-linux-{}.tar.gz", binary.architecture());
        platforms.push(json!({
            "selector": {"matchLabels": {"os": "linux", "arch": binary.architecture()}},
            "uri": format!("{downloads}{name}"), "sha256": checksum(&bytes), "bin": "larch",
        }));
        files.push((name, bytes));
    }
    let mut manifest = json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2", "kind": "Plugin",
        "metadata": {"name": "larch"},
        "spec": {
            "version": format!("v{VERSION}"), "platforms": platforms,
            "shortDescription": "Inspect and change the Larch scheduler's queues", "description": DESCRIPTION,
        },
    });
    if let Some(url) = repository {
        manifest["spec"]["homepage"] = url.into();
    }
    files.push(("larch.yaml".to_owned(), serde_saphyr::to_string(&manifest)?.into_bytes()));
    Ok(files)
}
