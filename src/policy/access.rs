//! Matching an applicant against lists of users, groups and namespaces.

use regex::{Regex, RegexBuilder};
use rustc_hash::FxHashSet;

use crate::model::{Identity, Name, config::Audience};

pub(super) const EVERYONE: &str = "*";
/// The most memory, in bytes, that one compiled pattern may take.
const PATTERN_SIZE_LIMIT: usize = 256 << 10;

/// An [`Audience`], compiled.
#[derive(Clone, Debug)]
pub(super) struct Matcher {
    everyone: bool,
    users: Names,
    groups: Names,
    namespaces: Names,
}

#[derive(Clone, Debug, Default)]
struct Names {
    exact: FxHashSet<Name>,
    globs: Vec<Name>,
    expressions: Vec<Regex>,
}

/// One entry of a list.
pub(super) enum Pattern {
    Exact,
    /// Each `*` stands for any text.
    Glob,
    Expression(Regex),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum PatternError {
    #[error("is empty; write a name, or \"*\" for everyone")]
    Empty,
    #[error("starts or ends with a blank; remove it")]
    Padded,
    #[error(
        "is a bad pattern: it holds {0:?}; use * for any text, or start with ^ to write a regular expression"
    )]
    Stray(char),
    #[error("is a bad pattern: {0}")]
    Expression(String),
}

impl Pattern {
    pub(super) fn parse(text: &str) -> Result<Self, PatternError> {
        if text.is_empty() {
            Err(PatternError::Empty)
        } else if text.trim() != text {
            Err(PatternError::Padded)
        } else if text.starts_with('^') {
            let compiled = RegexBuilder::new(text).size_limit(PATTERN_SIZE_LIMIT).build();
            // The last line of the error is its cause; those above it draw the pattern.
            let cause = |error: regex::Error| {
                error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
            };
            compiled.map(Self::Expression).map_err(|error| PatternError::Expression(cause(error)))
        } else if let Some(stray) = text.chars().find(|c| "[](){}^?".contains(*c)) {
            Err(PatternError::Stray(stray))
        } else {
            Ok(if text.contains('*') { Self::Glob } else { Self::Exact })
        }
    }
}

impl Matcher {
    /// A bad pattern, which validation keeps out, matches nobody.
    pub(super) fn new(audience: &Audience) -> Self {
        Self {
            everyone: names_everyone(audience),
            users: Names::new(&audience.users),
            groups: Names::new(&audience.groups),
            namespaces: Names::new(&audience.namespaces),
        }
    }

    pub(super) fn matches(&self, identity: &Identity, namespace: &str) -> bool {
        self.everyone
            || self.users.contain(&identity.user)
            || self.namespaces.contain(namespace)
            || identity.groups.iter().any(|group| self.groups.contain(group))
    }
}

/// `*` in any list is everyone, even a user without groups.
pub(super) fn names_everyone(audience: &Audience) -> bool {
    audience.lists().iter().any(|(_, names)| names.iter().any(|name| name == EVERYONE))
}

impl Names {
    fn new(entries: &[Name]) -> Self {
        let mut names = Self::default();
        for entry in entries {
            match Pattern::parse(entry) {
                Ok(Pattern::Exact) => drop(names.exact.insert(entry.clone())),
                Ok(Pattern::Glob) => names.globs.push(entry.clone()),
                Ok(Pattern::Expression(expression)) => names.expressions.push(expression),
                Err(_) => {}
            }
        }
        names
    }

    fn contain(&self, name: &str) -> bool {
        self.exact.contains(name)
            || self.globs.iter().any(|glob| glob_matches(glob, name))
            || self.expressions.iter().any(|expression| expression.is_match(name))
    }
}

fn glob_matches(glob: &str, name: &str) -> bool {
    let mut pieces = glob.split('*');
    let (first, last) = (pieces.next().unwrap_or_default(), pieces.next_back().unwrap_or_default());
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle.and_then(|middle| pieces.try_fold(middle, |rest, piece| Some(rest.split_once(piece)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_globs_and_expressions_match_as_documented() {
        for (entry, name, expected) in [
            ("ana", "ana", true),
            ("ana", "Ana", false),
            ("auth0|12", "auth0|12", true),
            ("dev*", "dev_app", true),
            ("dev*", "ide", false),
            ("*@example.com", "a@exampleXcom", false),
            ("a*a", "a", false),
            ("system:serviceaccount:*:spark-*", "system:serviceaccount:etl:spark-1", true),
            ("^(red|blue)-[0-9]+$", "blue-12", true),
            ("^(red|blue)-[0-9]+$", "blue-12x", false),
        ] {
            assert_eq!(Names::new(&[entry.into()]).contain(name), expected, "{entry} against {name}");
        }
    }

    #[test]
    fn bad_patterns_name_their_fault_on_one_line() {
        for (entry, fault) in
            [("^dev(", "unclosed group"), ("dev[0-9]", "start with ^"), ("^(a{999}){999}", "size")]
        {
            let message = Pattern::parse(entry).err().expect(entry).to_string();
            assert!(message.contains(fault) && !message.contains('\n'), "{message}");
        }
    }
}
