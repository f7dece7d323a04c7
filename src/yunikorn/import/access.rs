//! ACL strings, limits and rule filters as audiences.

use std::collections::BTreeSet;

use super::{Report, quantities, schema};
use crate::model::{
    Identity, Name,
    config::{Audience, Limit},
};

const EVERYONE: &str = "*";
/// YuniKorn's user for a pod that names none.
const NOBODY: &str = "nobody";
const REGEX_CHARACTERS: [char; 11] = ['^', '$', '*', '+', '?', '(', ')', '[', '{', '}', '|'];

/// Who may submit, or `None` if the queue has no ACL. An administrator may submit too.
pub fn submitters(queue: &schema::Queue, place: &str, report: &mut Report) -> Option<Audience> {
    let mut audience = Audience::default();
    for (field, acl) in [("submitacl", &queue.submitacl), ("adminacl", &queue.adminacl)] {
        let Some(acl) = acl else { continue };
        let (users, groups) =
            if acl.trim() == EVERYONE { (EVERYONE, "") } else { acl.split_once(' ').unwrap_or((acl, "")) };
        if groups.trim().contains(' ') {
            report.fault(
                place,
                format_args!("{field} {acl:?} has more than one blank; write \"user1,user2 group1,group2\""),
            );
            continue;
        }
        for (list, names, unread) in
            [(users, &mut audience.users, ":#/"), (groups.trim(), &mut audience.groups, ":.")]
        {
            for name in list.split(',').filter(|name| !name.is_empty()) {
                if list != EVERYONE && !is_name(name) {
                    report.warn(
                        place,
                        format_args!(
                            "{field}: {name:?} is left out, as YuniKorn leaves it out: it is no name"
                        ),
                    );
                    continue;
                }
                if name.contains(|c| unread.contains(c)) {
                    report.warn(
                        place,
                        format_args!(
                            "{field}: {name} may now submit; YuniKorn ignores such a name in an ACL"
                        ),
                    );
                }
                if !names.iter().any(|known| known == name) {
                    names.push(name.into());
                }
            }
        }
    }
    if audience.users.iter().chain(&audience.groups).any(|name| name == EVERYONE) {
        return Some(everyone());
    }
    audience.users = with_anonymous(audience.users);
    Some(audience).filter(|audience| !audience.is_empty())
}

fn everyone() -> Audience {
    Audience { users: vec![EVERYONE.into()], ..Audience::default() }
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.trim_end_matches('$').chars().all(|c| c.is_ascii_alphanumeric() || ":#/_.@-".contains(c))
}

fn with_anonymous(mut users: Vec<Name>) -> Vec<Name> {
    let anonymous = Identity::anonymous().user;
    if users.iter().any(|user| user == NOBODY) && !users.contains(&anonymous) {
        users.push(anonymous);
    }
    users
}

pub fn limits(written: &[schema::Limit], place: &str, report: &mut Report) -> Vec<Limit> {
    check_subjects("user", written.iter().flat_map(|limit| &limit.users), place, report);
    check_subjects("group", written.iter().flat_map(|limit| &limit.groups), place, report);
    let mut limits = Vec::new();
    for (index, limit) in written.iter().enumerate() {
        let place = format!("{place}: limits[{index}]");
        let max = quantities::quota(&limit.maxresources, format_args!("{place}.maxresources"), report);
        let max_applications = limit.maxapplications.filter(|count| *count > 0);
        if limit.users.is_empty() && limit.groups.is_empty() {
            report.fault(&place, "names no user or group");
        } else if limit.maxresources.is_empty() && max_applications.is_none() {
            report.fault(&place, "sets neither maxresources nor maxapplications");
        } else if !max.is_empty() || max_applications.is_some() {
            let names = |list: &[String]| list.iter().map(Name::from).collect();
            let users = with_anonymous(names(&limit.users));
            let subjects = Audience { users, groups: names(&limit.groups), namespaces: Vec::new() };
            limits.push(Limit { subjects, max, max_applications, budget: None });
        }
    }
    limits
}

fn check_subjects<'a>(kind: &str, names: impl Iterator<Item = &'a String>, place: &str, report: &mut Report) {
    let mut seen = BTreeSet::new();
    for name in names.map(String::as_str) {
        if name != EVERYONE && !is_name(name) {
            report.fault(place, format_args!("limits: {name:?} is not the name of a {kind}"));
        } else if seen.contains(name) {
            report.fault(place, format_args!("limits: {kind} {name} is listed twice"));
        } else if seen.contains(EVERYONE) {
            report.fault(
                place,
                format_args!("limits: {kind} \"*\" comes before {kind} {name}; put \"*\" last"),
            );
        }
        seen.insert(name);
    }
}

/// What a rule's filter does.
pub enum Gate {
    Open,
    Shut,
    Only(Audience),
    Except(Audience),
}

pub fn gate(filter: &schema::Filter, place: &str, report: &mut Report) -> Gate {
    let mut list = |entries: &[String]| -> Vec<Name> {
        match entries {
            // YuniKorn's expressions match anywhere in a name; Larch's start with ^.
            [expression] if expression.contains(REGEX_CHARACTERS) => {
                if regex::Regex::new(expression).is_err() {
                    report
                        .fault(place, format_args!("the filter {expression:?} is not a regular expression"));
                    return Vec::new();
                }
                let anchored = expression.starts_with('^') && !expression.contains('|');
                vec![if anchored { expression.into() } else { format!("^.*(?:{expression})").into() }]
            }
            _ => {
                let (names, others): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| is_name(entry));
                for other in others {
                    report.warn(
                        place,
                        format_args!(
                            "the filter's {other:?} is left out, as YuniKorn leaves it out: it is no name"
                        ),
                    );
                }
                names.into_iter().map(Name::from).collect()
            }
        }
    };
    let audience = Audience {
        users: with_anonymous(list(&filter.users)),
        groups: list(&filter.groups),
        namespaces: Vec::new(),
    };
    let unlisted = filter.users.is_empty() && filter.groups.is_empty();
    match filter.r#type.to_ascii_lowercase().as_str() {
        "" | "allow" if unlisted => Gate::Open,
        "" | "allow" if audience.is_empty() => Gate::Shut,
        "" | "allow" => Gate::Only(audience),
        "deny" => {
            if filter.r#type != "deny" {
                report.warn(
                    place,
                    format_args!("the filter type {} now denies; YuniKorn takes it as allow", filter.r#type),
                );
            }
            if unlisted { Gate::Shut } else { Gate::Except(audience) }
        }
        _ => {
            report.fault(place, format_args!("the filter type is {:?}; write allow or deny", filter.r#type));
            Gate::Open
        }
    }
}
