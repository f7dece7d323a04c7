//! Reads Kubernetes objects from the files, directories and standard input that a user names, and
//! remembers the line of every field.

use std::{
    collections::HashMap,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, bail};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::input;
use crate::api::syntax_fault;

const MAX_FILE_MIB: usize = 64;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub file: Arc<str>,
    pub line: u64,
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// One object of any kind. The items of a `List` each become one.
#[derive(Clone, Debug)]
pub struct Document {
    pub object: Value,
    start: Position,
    /// By field, written as `spec.limits[0].max.cpu`.
    lines: HashMap<String, u64>,
}

impl Document {
    pub fn api_version(&self) -> &str {
        self.object["apiVersion"].as_str().unwrap_or_default()
    }

    pub fn kind(&self) -> &str {
        self.object["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// Where a field is written or, if it is not, the nearest field that would hold it.
    pub fn position(&self, field: &str) -> Position {
        let ends = std::iter::once(field.len()).chain(field.rmatch_indices(['.', '[']).map(|(end, _)| end));
        let line = ends.filter_map(|end| self.lines.get(&field[..end])).next();
        Position { line: line.copied().unwrap_or(self.start.line), ..self.start.clone() }
    }
}

/// Text that is not YAML or JSON, or not a Kubernetes object.
#[derive(Debug)]
pub struct SyntaxError {
    pub position: Position,
    pub message: String,
}

/// Everything that a set of files holds.
#[derive(Debug, Default)]
pub struct Manifests {
    pub documents: Vec<Document>,
    pub errors: Vec<SyntaxError>,
}

impl Manifests {
    /// Reads each path: a file, `-` for standard input, or a directory, whose YAML and JSON files are read
    /// at any depth, hidden ones aside. Fails only when something cannot be read at all.
    pub fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut manifests = Self::default();
        for path in paths {
            for file in files_at(path)? {
                manifests.add(&input::name(&file), &input::read(&file, MAX_FILE_MIB)?);
            }
        }
        Ok(manifests)
    }

    /// Reads one stream of documents, up to its first syntax error.
    pub fn add(&mut self, name: &str, bytes: &[u8]) {
        let file: Arc<str> = name.into();
        // The defaults are too small for a List of thousands of queues with their managed fields.
        let options = serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_documents: 200_000,
                max_nodes: 10_000_000,
                max_events: 20_000_000,
                max_merge_keys: 200_000,
                enforce_alias_anchor_ratio: false,
            },
            legacy_octal_numbers: true,
            with_snippet: false,
        };
        for document in serde_saphyr::read_with_options(&mut &*bytes, options) {
            match document {
                Ok(node) => self.add_object(&file, node),
                Err(error) => {
                    let line = error.location().map_or(1, |location| location.line());
                    let message = syntax_fault(&error, bytes);
                    self.errors.push(SyntaxError { position: Position { file, line }, message });
                    break;
                }
            }
        }
    }

    fn add_object(&mut self, file: &Arc<str>, node: Spanned<Node>) {
        let start = Position { file: file.clone(), line: node.referenced.line() };
        match node.value {
            Node::Scalar(Value::Null) => {}
            Node::Map(fields) if is_list(&fields) => {
                for (key, value) in fields {
                    if let ("items", Node::List(items)) = (key.value.as_str(), value.value) {
                        items.into_iter().for_each(|item| self.add_object(file, item));
                    }
                }
            }
            object @ Node::Map(_) => {
                let mut lines = HashMap::new();
                let object = object.into_value("", &mut lines);
                self.documents.push(Document { object, start, lines });
            }
            Node::Scalar(_) | Node::List(_) => self.errors.push(SyntaxError {
                position: start,
                message: "this is not a Kubernetes object; an object has apiVersion, kind and metadata, and \
                          several are separated by --- or are the items of a List"
                    .into(),
            }),
        }
    }
}

fn is_list(fields: &[(Spanned<String>, Spanned<Node>)]) -> bool {
    let field = |name| fields.iter().find(|(key, _)| key.value == name).map(|(_, value)| &value.value);
    matches!(field("kind"), Some(Node::Scalar(Value::String(kind))) if kind.ends_with("List"))
        && matches!(field("items"), Some(Node::List(_)))
}

fn files_at(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if input::is_stdin(path) || !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let mut files = Vec::new();
    for entry in
        walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(visible)
    {
        let entry = entry.with_context(|| format!("cannot list {}", path.display()))?;
        let extension = entry.path().extension().unwrap_or_default();
        if entry.file_type().is_file() && EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
        {
            files.push(entry.into_path());
        }
    }
    if files.is_empty() {
        bail!("{} holds no .yaml, .yml or .json file", path.display());
    }
    Ok(files)
}

/// A YAML value whose parts know where they are written.
enum Node {
    Scalar(Value),
    List(Vec<Spanned<Node>>),
    Map(Vec<(Spanned<String>, Spanned<Node>)>),
}

impl Node {
    fn into_value(self, field: &str, lines: &mut HashMap<String, u64>) -> Value {
        let mut child = |field: String, line, node: Self| {
            let value = node.into_value(&field, lines);
            lines.insert(field, line);
            value
        };
        match self {
            Self::Scalar(value) => value,
            Self::List(items) => (items.into_iter().enumerate())
                .map(|(index, item)| child(format!("{field}[{index}]"), item.referenced.line(), item.value))
                .collect(),
            Self::Map(fields) => (fields.into_iter())
                .map(|(key, value)| {
                    let field =
                        if field.is_empty() { key.value.clone() } else { format!("{field}.{}", key.value) };
                    (key.value, child(field, key.referenced.line(), value.value))
                })
                .collect(),
        }
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NodeVisitor)
    }
}

struct NodeVisitor;

impl<'de> Visitor<'de> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        // kubectl sends `2.0` as `2`, so it is a legal weight.
        let whole = value as i64;
        Ok(Node::Scalar(if whole as f64 == value && whole != i64::MAX { whole.into() } else { value.into() }))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        Ok(Node::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Node::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Node, A::Error> {
        std::iter::from_fn(|| fields.next_entry().transpose()).collect::<Result<_, _>>().map(Node::Map)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const QUEUE: &str =
        "kind: Queue\nmetadata:\n  name: root.a\nspec:\n  max:\n    nvidia.com/gpu: 0.5\n    cpu:\n";

    fn read(bytes: impl AsRef<[u8]>) -> Manifests {
        let mut manifests = Manifests::default();
        manifests.add("f.yaml", bytes.as_ref());
        manifests
    }

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let queue = json!({
            "kind": "Queue", "metadata": {"name": "root.a"}, "spec": {"max": {"nvidia.com/gpu": 0.5, "cpu": null}},
        });
        let saved: [Vec<u8>; 7] = [
            QUEUE.into(),
            QUEUE.replace('\n', "\r\n").into(),
            format!("\u{feff}{QUEUE}").into(),
            format!("\u{feff}{QUEUE}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            format!("---\n# nothing\n---\n{QUEUE}---\n").into(),
            format!("{queue:#}").replace("  ", "\t").into(),
            json!({"kind": "List", "items": [queue]}).to_string().into(),
        ];
        for bytes in saved {
            let objects: Vec<_> = read(&bytes).documents.into_iter().map(|d| d.object).collect();
            assert_eq!(objects, std::slice::from_ref(&queue), "{}", String::from_utf8_lossy(&bytes));
        }
    }

    #[test]
    fn a_field_knows_its_line_and_a_missing_one_borrows_its_parents() {
        let documents = read(format!("kind: Other\n---\n{QUEUE}")).documents;
        let line = |field| documents[1].position(field).line;
        assert_eq!(
            ["spec.max.nvidia.com/gpu", "spec.max.cpu", "spec.limits[0].max", ""].map(line),
            [8, 9, 6, 3]
        );
    }

    #[test]
    fn a_whole_number_with_a_point_is_an_integer() {
        assert_eq!(
            read("{a: 2.0, b: 2.5, c: 1e30}").documents[0].object,
            json!({"a": 2, "b": 2.5, "c": 1e30})
        );
    }

    #[test]
    fn what_pasting_leaves_behind_is_named() {
        let message = |text: String| read(text).errors.pop().unwrap().message;
        assert!(message(format!("```yaml\n{QUEUE}```\n")).contains("code fence"));
        assert!(message(QUEUE.replacen(' ', "\u{a0}", 1)).contains("no-break spaces"));
    }

    #[test]
    fn what_is_not_an_object_is_reported_with_its_line() {
        for (text, line) in [("a: 1\nb: 2\na: 3\n", 3), ("a: 1\n---\n- a\n", 3), ("a: 1\n b: 2\n", 2)] {
            assert_eq!(read(text).errors[0].position.line, line, "{text}");
        }
        assert_eq!(read("[".repeat(100_000)).errors.len(), 1);
    }
}
