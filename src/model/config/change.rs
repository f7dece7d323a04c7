//! Several objects written as one change.
//!
//! Each member says which change it belongs to and how many members there are, so the change is whole
//! exactly when that many are stored, whatever the order of the writes and whoever watches them.

use std::{fmt, str::FromStr};

use crate::model::Name;

/// An object's part in a change. It prints and parses as `ID/SIZE` or `ID/SIZE/prune`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Membership {
    /// Never used twice. At most 64 letters, digits and dashes.
    pub id: Name,
    /// The number of members, pruned ones included.
    pub size: usize,
    /// The change removes this object. It has to stay stored until then, to be counted.
    pub prune: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("is not of the form ID/SIZE or ID/SIZE/prune")]
pub struct MembershipError;

impl FromStr for Membership {
    type Err = MembershipError;

    fn from_str(text: &str) -> Result<Self, MembershipError> {
        let (text, prune) = text.strip_suffix("/prune").map_or((text, false), |rest| (rest, true));
        let (id, size) = text.split_once('/').ok_or(MembershipError)?;
        let is_legal =
            (1..=64).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let size = size.parse().ok().filter(|size| is_legal && *size > 0).ok_or(MembershipError)?;
        Ok(Self { id: id.into(), size, prune })
    }
}

impl fmt::Display for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}{}", self.id, self.size, if self.prune { "/prune" } else { "" })
    }
}
