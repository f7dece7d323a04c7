//! YuniKorn's `schedulingPolicyParameters`, as people really type them.

use std::sync::LazyLock;

use jiff::SignedDuration;
use regex::Regex;

use super::{MOST_WARNINGS, Warning, gang::timeout};
use crate::{
    cluster::{decode::limits::Excess, keys::yunikorn::POLICY_PARAMETERS},
    model::{Gang, GangStyle},
};

/// A word, with its value if it has one. A comma between digits separates nothing: `1,000` must not be 1.
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([^\s,;=]+)(?:\s*=\s*([^\s,;]*(?:,[0-9]+)*))?").expect("the pattern is valid")
});

/// What is not plain keeps its default, with a warning.
pub fn apply(text: &str, gang: &mut Gang, warnings: &mut Vec<Warning>) -> Result<(), Excess> {
    for parameter in PARAMETER.captures_iter(text).take(MOST_WARNINGS) {
        let [name, value] = [1, 2].map(|group| {
            let text = parameter.get(group).map_or("", |found| found.as_str());
            text.trim_matches(['"', '\'']).to_ascii_lowercase()
        });
        let expected = match (name.as_str(), value.as_str()) {
            ("gangschedulingstyle", "soft" | "hard") => {
                gang.style = if value == "soft" { GangStyle::Soft } else { GangStyle::Hard };
                gang.timeout.get_or_insert(Gang::DEFAULT_TIMEOUT);
                continue;
            }
            ("gangschedulingstyle", _) => "the style is Soft or Hard, so the default is used",
            ("placeholdertimeoutinseconds", _) => match seconds(&value) {
                Some(seconds) => {
                    gang.timeout = Some(timeout(seconds)?);
                    continue;
                }
                None => "the timeout is a number of seconds, so the default is used",
            },
            _ => "the parameters are gangSchedulingStyle and placeholderTimeoutInSeconds",
        };
        warnings.push(Warning::invalid(format_args!(
            "{POLICY_PARAMETERS}: cannot read {:?}: {expected}",
            &parameter[0]
        )));
    }
    Ok(())
}

/// A number, or a duration such as `60s` or `5m`. A part of a second counts as a whole one.
fn seconds(text: &str) -> Option<i64> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    let duration = || Some(text.parse::<SignedDuration>().ok()?.as_secs_f64());
    Some(number.or_else(duration)?.ceil() as i64)
}
