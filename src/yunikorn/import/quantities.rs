//! YuniKorn's resource maps as quotas.

use std::fmt::Display;

use super::{Report, schema::TextMap};
use crate::{
    model::{Quantity, Quota, ResourceName},
    yunikorn::VCORE,
};

/// No container runs in this little memory, so such a figure was meant in megabytes, as before YuniKorn 1.0.
const IMPLAUSIBLE_BYTES: i128 = 4 << 20;

/// `None` for `cpu`, which YuniKorn accepts and never matches with anything.
pub fn resource_name(key: &str, place: impl Display, report: &mut Report) -> Option<ResourceName> {
    if key == "cpu" {
        report.warn(place, "cpu is left out, because YuniKorn ignores it and reads only vcore");
        return None;
    }
    Some(if key == VCORE { ResourceName::Cpu } else { key.into() })
}

pub fn quota(written: &TextMap, place: impl Display, report: &mut Report) -> Quota {
    let mut bounds = Vec::new();
    for (key, text) in written {
        let text = text.as_deref().unwrap_or_default();
        let Some(name) = resource_name(key, &place, report) else { continue };
        match amount(&name, text) {
            Ok(amount) => {
                if name == ResourceName::Memory
                    && (1..IMPLAUSIBLE_BYTES).contains(&amount)
                    && text.ends_with(char::is_numeric)
                {
                    report.warn(
                        &place,
                        format_args!("memory {text} is read as bytes, as YuniKorn 1.0 and later read it"),
                    );
                }
                bounds.push((name, amount));
            }
            Err(fault) => report.fault(&place, format_args!("{key}: {text:?} {fault}")),
        }
    }
    if !bounds.is_empty() && bounds.iter().all(|(_, amount)| *amount == 0) {
        report.warn(place, "is left out, because YuniKorn takes all zeros as unset; in Larch, 0 allows none");
        bounds.clear();
    }
    bounds.into_iter().collect()
}

fn amount(name: &ResourceName, text: &str) -> Result<i128, String> {
    let text = text.trim();
    // YuniKorn allows blanks between a number and its suffix.
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let quantity: Quantity =
        format!("{}{suffix}", number.trim_end()).parse().map_err(|error| format!("{error}"))?;
    if *name != ResourceName::Cpu && suffix == "m" {
        return Err("is in thousandths, which only vcore can be; M and Mi are megabytes".to_owned());
    }
    Ok(name.amount(quantity))
}

/// `quota`, with nothing above `ceiling`.
pub fn capped(quota: &Quota, ceiling: &Quota) -> Quota {
    quota.iter().map(|(name, bound)| (name.clone(), ceiling.get(name).unwrap_or(bound).min(bound))).collect()
}
