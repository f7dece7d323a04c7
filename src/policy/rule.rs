//! The paths that placement rules spell, and their variables.

use std::fmt;

use crate::model::{Name, PathError, QueuePath};

/// A rule's `queue`. It is not empty, and a fixed first segment is the partition's root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Template(pub(super) Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Segment {
    /// In lower case.
    Fixed(Name),
    Variable(Variable),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Variable {
    Requested,
    User,
    Namespace,
    PodLabel(Name),
    NamespaceLabel(Name),
    NamespaceAnnotation(Name),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum TemplateError {
    #[error(
        "has the unknown variable {{{0}}}; use {{requested}}, {{user}}, {{namespace}}, {{pod.labels[KEY]}}, \
         {{namespace.labels[KEY]}} or {{namespace.annotations[KEY]}}"
    )]
    UnknownVariable(String),
    #[error("has a {{ that is never closed")]
    Unclosed,
    #[error("mixes a variable with other text in one segment; put a dot between them")]
    Mixed,
    #[error("starts with {found}; start with this partition's root, {root}, or with a variable")]
    WrongRoot { found: Name, root: QueuePath },
    #[error("names {0}, a queue that only Larch makes")]
    Reserved(Name),
    #[error(transparent)]
    Path(#[from] PathError),
}

impl Template {
    pub(super) fn parse(text: &str, root: &QueuePath) -> Result<Self, TemplateError> {
        let mut segments = Vec::new();
        let mut rest = Some(text);
        while let Some(text) = rest {
            let (segment, tail) = Segment::parse(text)?;
            segments.push(segment);
            rest = tail;
        }
        let implied_root = match &segments[0] {
            Segment::Fixed(first) if first != root.as_str() => {
                return Err(TemplateError::WrongRoot { found: first.clone(), root: root.clone() });
            }
            first => matches!(first, Segment::Variable(_)),
        };
        match segments.len() + usize::from(implied_root) {
            depth if depth > QueuePath::MAX_DEPTH => Err(PathError::TooDeep(depth).into()),
            _ => Ok(Self(segments)),
        }
    }
}

impl Segment {
    /// The first segment of `text`, and what follows its dot. A label key in braces may hold dots.
    fn parse(text: &str) -> Result<(Self, Option<&str>), TemplateError> {
        if let Some(inner) = text.strip_prefix('{') {
            let (name, tail) = inner.split_once('}').ok_or(TemplateError::Unclosed)?;
            let variable =
                Variable::parse(name).ok_or_else(|| TemplateError::UnknownVariable(name.to_owned()))?;
            let tail = if tail.is_empty() {
                None
            } else {
                Some(tail.strip_prefix('.').ok_or(TemplateError::Mixed)?)
            };
            return Ok((Self::Variable(variable), tail));
        }
        let (head, tail) = text.split_once('.').map_or((text, None), |(head, tail)| (head, Some(tail)));
        if head.contains('{') {
            return Err(TemplateError::Mixed);
        }
        let segment: QueuePath = head.parse()?;
        if segment.is_reserved() {
            return Err(TemplateError::Reserved(segment.into()));
        }
        Ok((Self::Fixed(segment.into()), tail))
    }
}

impl Variable {
    fn parse(name: &str) -> Option<Self> {
        let Some((source, key)) = name.strip_suffix(']').and_then(|name| name.split_once('[')) else {
            return match name {
                "requested" => Some(Self::Requested),
                "user" => Some(Self::User),
                "namespace" => Some(Self::Namespace),
                _ => None,
            };
        };
        if key.is_empty() || !key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c)) {
            return None;
        }
        match source {
            "pod.labels" => Some(Self::PodLabel(key.into())),
            "namespace.labels" => Some(Self::NamespaceLabel(key.into())),
            "namespace.annotations" => Some(Self::NamespaceAnnotation(key.into())),
            _ => None,
        }
    }
}

/// What it means for the variable to have no value.
pub(super) struct Absent<'a>(pub(super) &'a Variable);

impl fmt::Display for Absent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Variable::Requested => f.write_str("the pod requests no queue"),
            Variable::User => f.write_str("the pod has no user"),
            Variable::Namespace => f.write_str("the pod has no namespace"),
            Variable::PodLabel(key) => write!(f, "the pod has no label {key}"),
            Variable::NamespaceLabel(key) => write!(f, "the namespace has no label {key}"),
            Variable::NamespaceAnnotation(key) => write!(f, "the namespace has no annotation {key}"),
        }
    }
}

/// A value as one segment. A dot would start another level, so it is spelled out, as YuniKorn does.
pub(super) fn as_segment(value: &str) -> Name {
    if value.contains('.') {
        value.to_ascii_lowercase().replace('.', "_dot_").into()
    } else {
        smol_str::StrExt::to_ascii_lowercase_smolstr(value)
    }
}
