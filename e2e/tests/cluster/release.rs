//! What `cargo dist-build` packs, from small stand-ins for the binary. `cargo check-helm` runs the real one.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use e2e::{Invocation, checksum, program};
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use tempfile::TempDir;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A directory with the static programs `amd64`, `arm64` and `s390x`, and one that is `dynamic`.
async fn programs() -> Result<TempDir> {
    let directory = tempfile::tempdir()?;
    for flags in [&["-o", "dynamic"][..], &["-o", "static", "-static"]] {
        let compiler = Invocation::new("cc").current_dir(&directory).args(["-x", "c", "-"]).args(flags);
        compiler.stdin("int main(void) { return 0; }").succeeds().await?;
    }
    let mut bytes = fs::read(directory.path().join("static"))?;
    for (name, machine) in [("amd64", 62), ("arm64", 183), ("s390x", 22)] {
        // The field e_machine of the ELF header.
        bytes[18] = machine;
        fs::write(directory.path().join(name), &bytes)?;
    }
    fs::write(directory.path().join("cut"), &bytes[..bytes.len() / 2])?;
    fs::write(directory.path().join("script"), "#!/bin/sh\n")?;
    Ok(directory)
}

fn dist(directory: &Path, line: &str) -> Invocation {
    Invocation::new(env!("CARGO_BIN_EXE_dist")).current_dir(directory).args(line.split(' '))
}

fn unpack(archive: impl Read) -> Result<BTreeMap<String, Vec<u8>>> {
    let (mut archive, mut files) = (tar::Archive::new(archive), BTreeMap::new());
    for entry in archive.entries()? {
        let (mut entry, mut bytes) = (entry?, Vec::new());
        assert_eq!(entry.header().mtime()?, 0);
        entry.read_to_end(&mut bytes)?;
        files.insert(entry.path()?.display().to_string(), bytes);
    }
    Ok(files)
}

#[tokio::test]
async fn two_binaries_become_one_image_one_plugin_and_a_chart_that_names_the_image() -> Result<()> {
    let directory = programs().await?;
    let (root, names) = (directory.path(), "--image localhost:5000/a/b --repository https://localhost/a/b/");
    dist(root, &format!("--output one {names} --binary amd64 arm64")).succeeds().await?;
    dist(root, &format!("--output two {names} --binary arm64 amd64")).succeeds().await?;
    let read = |name: &str| fs::read(root.join("one").join(name));
    assert_eq!(read("SHA256SUMS")?, fs::read(root.join("two/SHA256SUMS"))?);
    let check = Invocation::new("sha256sum").current_dir(root.join("one")).args(["--check", "SHA256SUMS"]);
    assert_eq!(check.succeeds().await?.lines().count(), 5);

    let layout = unpack(read(&format!("larch-{VERSION}.oci.tar"))?.as_slice())?;
    let blob = |descriptor: &Value| {
        let digest = descriptor["digest"].as_str().unwrap_or_default();
        let bytes = layout[&format!("blobs/{}", digest.replace(':', "/"))].as_slice();
        assert_eq!(digest, format!("sha256:{}", checksum(bytes)));
        assert_eq!(descriptor["size"], bytes.len());
        bytes
    };
    let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes);
    let image = format!("localhost:5000/a/b:{VERSION}");
    let named = &parse(&layout["index.json"])?["manifests"][0];
    assert_eq!(named["annotations"]["io.containerd.image.name"], image);
    let index = parse(blob(named))?;
    let plugin: Value = serde_saphyr::from_str(&String::from_utf8(read("larch.yaml")?)?)?;
    for (position, architecture) in ["amd64", "arm64"].into_iter().enumerate() {
        let binary = fs::read(root.join(architecture))?;
        let descriptor = &index["manifests"][position];
        assert_eq!(descriptor["platform"], json!({"os": "linux", "architecture": architecture}));
        let manifest = parse(blob(descriptor))?;
        assert_eq!(parse(blob(&manifest["config"]))?["config"]["User"], "65532:65532");
        let files = unpack(GzDecoder::new(blob(&manifest["layers"][0])))?;
        assert!(files["usr/local/bin/larch"] == binary);
        let notices = String::from_utf8(files["THIRD-PARTY-NOTICES"].clone())?;
        for (words, is_shipped) in [
            ("\nhyper 1.", true),
            ("\nwebpki-root-certs 1.", true),
            ("Permission is hereby granted", true),
            ("======== regex-syntax\n", true),
            ("\nproptest ", false),
            ("\nureq ", false),
        ] {
            assert_eq!(notices.contains(words), is_shipped, "{words}");
        }
        assert!(pem::parse_many(&files["etc/ssl/certs/ca-certificates.crt"])?.len() > 50);

        let platform = &plugin["spec"]["platforms"][position];
        assert_eq!(platform["selector"]["matchLabels"]["arch"], architecture);
        let downloads = format!("https://localhost/a/b/releases/download/v{VERSION}/");
        let name = platform["uri"].as_str().and_then(|uri| uri.strip_prefix(&downloads));
        let archive = read(name.with_context(|| platform.to_string())?)?;
        assert_eq!(platform["sha256"], checksum(&archive));
        let files = unpack(GzDecoder::new(archive.as_slice()))?;
        assert!(files["larch"] == binary && files.contains_key("LICENSE"));
        assert!(files["THIRD-PARTY-NOTICES"] == notices.as_bytes());
    }

    let helm = program("helm")?;
    let template = || Invocation::new(&helm).args(["template", "larch", "--kube-version=1.34.0"]);
    let packaged = template().args([root.join(format!("one/larch-{VERSION}.tgz"))]);
    let source = template().args(["helm/larch", "--set=image.repository=localhost:5000/a/b"]);
    assert_eq!(packaged.succeeds().await?, source.succeeds().await?);
    Ok(())
}

#[tokio::test]
async fn what_would_make_a_broken_release_is_refused_and_nothing_is_written() -> Result<()> {
    let directory = programs().await?;
    for (line, words) in [
        ("dynamic", "dynamic is not static"),
        ("script", "script is not a Linux program"),
        ("cut", "cut is not a Linux program"),
        ("missing", "reading missing"),
        ("s390x", "s390x is for IBM"),
        ("amd64 arm64 amd64", "two of the binaries are for amd64"),
        ("amd64 --image larch", "registry's host"),
        ("amd64 --image https://localhost/larch", "registry's host"),
        ("amd64 --image localhost/larch:1", "leave out the tag"),
        ("amd64 --image localhost/Larch", "lower-case"),
        ("amd64 --image localhost/a..b", "between them"),
        ("amd64 --image localhost/-x", "between them"),
        ("amd64 --repository localhost", "https://"),
    ] {
        let refusal = dist(directory.path(), &format!("--output out --binary {line}")).fails().await?;
        assert!(refusal.contains(words), "{line}: {refusal}");
    }
    assert!(!directory.path().join("out").exists());
    Ok(())
}
