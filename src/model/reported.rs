//! Amounts as dumps and the API hold them, in their resources' [reported units](ResourceName::reported_unit).

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{MapAccess, Visitor},
};

use super::{ResourceName, Resources};

/// A whole number, unless it holds a share of a device.
struct Reported<'a>(&'a ResourceName, i128);

impl Serialize for Reported<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.1, self.0.reported_unit()) {
            (amount, unit) if amount % unit == 0 => serializer.serialize_i128(amount / unit),
            (amount, unit) => serializer.serialize_f64(amount as f64 / unit as f64),
        }
    }
}

fn amount(name: &ResourceName, reported: f64) -> i128 {
    (reported * name.reported_unit() as f64).round() as i128
}

#[derive(Serialize, Deserialize)]
struct ResourceBound<Amount> {
    name: ResourceName,
    max: Amount,
    requested: Amount,
    gang: bool,
}

pub fn write_bound<S: Serializer>(
    name: &ResourceName,
    max: &i128,
    requested: &i128,
    gang: &bool,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let (max, requested) = (Reported(name, *max), Reported(name, *requested));
    ResourceBound { name: name.clone(), max, requested, gang: *gang }.serialize(serializer)
}

pub fn read_bound<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<(ResourceName, i128, i128, bool), D::Error> {
    let ResourceBound { name, max, requested, gang } = ResourceBound::deserialize(deserializer)?;
    Ok((name.clone(), amount(&name, max), amount(&name, requested), gang))
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(name, amount)| (name, Reported(name, amount))))
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ResourcesVisitor)
    }
}

struct ResourcesVisitor;

impl<'de> Visitor<'de> for ResourcesVisitor {
    type Value = Resources;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of amounts")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Resources, A::Error> {
        let mut amounts = Vec::new();
        while let Some(name) = map.next_key::<ResourceName>()? {
            let value = if name.is_extended() { amount(&name, map.next_value()?) } else { map.next_value()? };
            amounts.push((name, value));
        }
        amounts.sort_unstable();
        Ok(amounts.into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use crate::model::{Bound, Resources, amounts};

    #[test]
    fn devices_are_written_as_counts() {
        let (resources, text) = (
            amounts::<Resources>("cpu=2 a.io/gpu=8 b.io/gpu=460m"),
            r#"{"cpu":2000,"a.io/gpu":8,"b.io/gpu":0.46}"#,
        );
        assert_eq!(serde_json::to_string(&resources).unwrap(), text);
        assert_eq!(serde_json::from_str::<Resources>(text).unwrap(), resources);

        let bound = Bound::Resource { name: "a.io/gpu".into(), max: 8000, requested: 500, gang: false };
        let text = r#"{"Resource":{"name":"a.io/gpu","max":8,"requested":0.5,"gang":false}}"#;
        assert_eq!(serde_json::to_string(&bound).unwrap(), text);
        assert_eq!(serde_json::from_str::<Bound>(text).unwrap(), bound);
    }
}
