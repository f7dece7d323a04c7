//! The image, as an archive in the OCI image layout, which containerd, Podman and skopeo read.

use anyhow::{Result, ensure};
use e2e::checksum;
use pem::{EncodeConfig, LineEnding, Pem};
use serde_json::{Value, json};

use crate::archive::{Archive, gzip};
use crate::binary::Binary;
use crate::{Licences, VERSION};

const USER: u64 = 65532;
const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar+gzip";

/// A registry's host and a path. A node finds an imported image only by such a whole name.
pub fn parse_name(text: &str) -> Result<String> {
    let (host, path) = text.split_once('/').unwrap_or_default();
    let is_host = host == "localhost" || host.contains(['.', ':']);
    ensure!(is_host && !text.contains("://"), "it must start with the registry's host and a slash");
    ensure!(!path.contains([':', '@']), "leave out the tag, which is Larch's version");
    let is_allowed = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || "._-:".contains(it);
    let is_word =
        |word: &str| word.starts_with(char::is_alphanumeric) && word.ends_with(char::is_alphanumeric);
    ensure!(
        text.split(['/', '.']).all(|word| is_word(word) && word.chars().all(is_allowed)),
        "its parts must be lower-case letters and digits, with dots, dashes or underscores between them"
    );
    Ok(text.to_owned())
}

/// One image for all the binaries' processors.
pub fn archive(
    binaries: &[Binary],
    licences: &Licences,
    name: Option<&str>,
    repository: Option<&str>,
) -> Result<Vec<u8>> {
    let mut labels = json!({
        "org.opencontainers.image.title": "Larch",
        "org.opencontainers.image.version": VERSION,
        "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
    });
    if let Some(url) = repository {
        labels["org.opencontainers.image.source"] = url.into();
    }
    let (mut layout, mut manifests) = (Archive::new(), Vec::new());
    layout.file("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#)?;
    for binary in binaries {
        let root = file_system(binary, licences)?;
        let config = json!({
            "os": "linux", "architecture": binary.architecture(),
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", checksum(&root))]},
            "config": {
                "User": format!("{USER}:{USER}"), "Env": ["PATH=/usr/local/bin"],
                "Entrypoint": ["larch"], "Cmd": ["run"], "Labels": labels,
            },
        });
        let config = add_blob(&mut layout, CONFIG, config.to_string())?;
        let layer = add_blob(&mut layout, LAYER, gzip(&root)?)?;
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]});
        let mut manifest = add_blob(&mut layout, MANIFEST, manifest.to_string())?;
        manifest["platform"] = json!({"os": "linux", "architecture": binary.architecture()});
        manifests.push(manifest);
    }
    let mut image = add_blob(&mut layout, INDEX, index(&manifests))?;
    image["annotations"] = json!({
        "org.opencontainers.image.ref.name": VERSION,
        "io.containerd.image.name": format!("{}:{VERSION}", name.unwrap_or("localhost/larch")),
    });
    layout.file("index.json", index(&[image]).as_bytes())?;
    layout.finish()
}

/// Larch keeps time in UTC and writes only its dumps, so it needs neither time zones nor `/tmp`.
fn file_system(binary: &Binary, licences: &Licences) -> Result<Vec<u8>> {
    let mut root = Archive::new();
    for directory in ["etc/", "etc/ssl/", "etc/ssl/certs/", "usr/", "usr/local/", "usr/local/bin/"] {
        root.directory(directory, 0)?;
    }
    root.directory("larch-state/", USER)?;
    licences.iter().try_for_each(|(name, text)| root.file(name, text))?;
    root.file("etc/ssl/certs/ca-certificates.crt", public_authorities().as_bytes())?;
    root.program("usr/local/bin/larch", binary.bytes())?;
    root.finish()
}

/// For a database with a public certificate. Mozilla's list is pinned by `Cargo.lock`, while the list of
/// the machine that builds may hold private authorities.
fn public_authorities() -> String {
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS;
    let roots: Vec<_> = roots.iter().map(|root| Pem::new("CERTIFICATE", root.to_vec())).collect();
    pem::encode_many_config(&roots, EncodeConfig::new().set_line_ending(LineEnding::LF))
}

fn index(manifests: &[Value]) -> String {
    json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests}).to_string()
}

/// Returns the descriptor that refers to the blob.
fn add_blob(layout: &mut Archive, media_type: &str, bytes: impl AsRef<[u8]>) -> Result<Value> {
    let bytes = bytes.as_ref();
    let digest = checksum(bytes);
    layout.file(format!("blobs/sha256/{digest}"), bytes)?;
    Ok(json!({"mediaType": media_type, "digest": format!("sha256:{digest}"), "size": bytes.len()}))
}
