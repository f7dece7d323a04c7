//! The layers of `src` depend on each other in one direction only, and the inner ones are pure.

use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

/// Each layer, with the others that it may use.
const LAYERS: &[(&str, &[&str])] = &[
    ("model", &[]),
    ("policy", &["model"]),
    ("engine", &["model", "policy"]),
    ("sim", &["model", "policy", "engine"]),
    ("api", &["model"]),
    ("cluster", &["model", "policy", "engine", "api"]),
    ("controllers", &["model", "policy", "engine", "api", "cluster"]),
    ("listener", &[]),
    ("webhook", &["model", "policy", "engine", "api", "cluster", "listener"]),
    ("yunikorn", &["model", "policy", "engine", "api", "cluster", "controllers", "webhook"]),
    ("usage", &["model", "policy", "engine", "api", "cluster", "yunikorn"]),
    (
        "http",
        &[
            "model",
            "policy",
            "engine",
            "api",
            "cluster",
            "controllers",
            "listener",
            "webhook",
            "yunikorn",
            "usage",
        ],
    ),
    ("runtime", &["model", "engine", "cluster", "controllers", "webhook", "usage", "http"]),
    (
        "cli",
        &[
            "model",
            "policy",
            "engine",
            "sim",
            "api",
            "cluster",
            "controllers",
            "webhook",
            "yunikorn",
            "http",
            "runtime",
        ],
    ),
];

const PURE_LAYERS: &[&str] = &["model", "policy", "engine", "sim"];

/// What a pure layer must do without, and how to recognise it.
const IMPURITIES: &[(&str, &str)] = &[
    ("Kubernetes or async code", r"\b(kube|k8s_openapi|tokio|futures|axum|hyper)::|\basync\b"),
    ("a clock", r"\b(Timestamp|Zoned)::now\b|\b(Instant|SystemTime)\b"),
    ("a lock or a channel", r"\b(Mutex|RwLock|Condvar|mpsc)\b"),
    ("I/O", r"\bstd::(\{[^;]*\b)?(fs|io|net|env|process|thread)\b|\be?print(ln)?!"),
    ("randomness", r"\b(rand|fastrand|ring)::|\bRandomState\b"),
];

/// A file of `src`, without its comments, its strings and its tests.
struct Source {
    path: String,
    /// How many `super`s lead to the crate's root.
    depth: usize,
    code: String,
}

impl Source {
    fn new(path: &str, text: &str) -> Self {
        let noise = Regex::new(r##"(?s)//[^\n]*|'\\?"'|\br#".*?"#|"(\\.|[^"\\])*""##).unwrap();
        let tests = Regex::new(r"(?ms)^#\[cfg\(test\)\]\n[^\n;]*\{\n.*?^\}").unwrap();
        let depth = path.trim_end_matches("/mod.rs").split('/').count();
        Self {
            path: path.to_owned(),
            depth,
            code: tests.replace_all(&noise.replace_all(text, ""), "").into_owned(),
        }
    }

    fn layer(&self) -> &str {
        self.path.split(['/', '.']).next().unwrap()
    }

    /// The first segment of every path that starts at the crate's root.
    fn roots(&self) -> Vec<String> {
        let start = Regex::new(&format!(r"\b(crate::|(super::){{{}}})", self.depth)).unwrap();
        let token = Regex::new(r"\w+|[{},]").unwrap();
        let mut roots = Vec::new();
        for found in start.find_iter(&self.code) {
            let (mut nesting, mut first) = (0, true);
            for token in token.find_iter(&self.code[found.end()..]).map(|token| token.as_str()) {
                match token {
                    "{" => nesting += 1,
                    "}" => nesting -= 1,
                    "," => first = nesting == 1,
                    name if std::mem::take(&mut first) => roots.push(name.to_owned()),
                    _ => {}
                }
                if nesting == 0 {
                    break;
                }
            }
        }
        roots
    }

    fn faults(&self) -> Vec<String> {
        let Some((layer, allowed)) = LAYERS.iter().find(|(layer, _)| *layer == self.layer()) else {
            return vec![format!("{} is in no layer", self.path)];
        };
        let is_layer = |name: &str| LAYERS.iter().any(|(layer, _)| *layer == name);
        let mut used = self.roots();
        used.retain(|root| is_layer(root) && root != layer && !allowed.contains(&root.as_str()));
        if PURE_LAYERS.contains(layer) {
            let found =
                IMPURITIES.iter().filter(|(_, pattern)| Regex::new(pattern).unwrap().is_match(&self.code));
            used.extend(found.map(|(what, _)| (*what).to_owned()));
        }
        used.iter().map(|what| format!("{} uses {what}", self.path)).collect()
    }
}

#[test]
fn every_layer_uses_only_what_it_may() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let exempt = Regex::new(r"^(lib|main)\.rs$|(^|/)tests(/|\.rs$)").unwrap();
    let sources: Vec<_> = WalkDir::new(&src)
        .into_iter()
        .map(|entry| entry.unwrap().path().strip_prefix(&src).unwrap().display().to_string())
        .filter(|path| path.ends_with(".rs") && !exempt.is_match(path))
        .map(|path| Source::new(&path, &fs::read_to_string(src.join(&path)).unwrap()))
        .collect();
    for (layer, _) in LAYERS {
        assert!(sources.iter().any(|source| source.layer() == *layer), "src has no layer {layer}");
    }
    assert_eq!(sources.iter().flat_map(Source::faults).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_breach_is_found_however_it_is_written() {
    let faults = |text| Source::new("engine/queue.rs", text).faults();
    for text in
        ["use crate::http::Route;", "use crate::{model::{Pod, cli}, http};", "super::super::http::serve()"]
    {
        assert_eq!(faults(text), ["engine/queue.rs uses http"], "{text}");
    }
    assert_eq!(faults("let now = Timestamp::now();"), ["engine/queue.rs uses a clock"]);
    assert_eq!(faults("use std::{fmt, fs};"), ["engine/queue.rs uses I/O"]);
    assert_eq!(faults("use std::sync::{Arc, Mutex};"), ["engine/queue.rs uses a lock or a channel"]);
    assert!(
        faults("// crate::http\nuse crate::policy;\n#[cfg(test)]\nmod tests {\n    use std::fs;\n}")
            .is_empty()
    );
}
