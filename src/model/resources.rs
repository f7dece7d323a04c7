//! Amounts of resources, and limits on them.
//!
//! An amount is in thousandths for CPU and for extended resources, whose devices can be shared, and in whole
//! units for everything else. Amounts are `i128` and no single quantity exceeds 73 bits, so sums cannot overflow
//! and what is added can be taken away exactly.

use std::{
    collections::BTreeMap,
    fmt,
    ops::{AddAssign, Range, SubAssign},
};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Name, Quantity, QuantityError};

/// The Kubernetes name of a resource. The three that every pod uses compare without touching a string.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Name", into = "Name")]
pub enum ResourceName {
    Cpu,
    Memory,
    Pods,
    Other(Name),
}

pub const BYTES_PER_GIB: f64 = (1 << 30) as f64;

static COMMON: [ResourceName; 3] = [ResourceName::Cpu, ResourceName::Memory, ResourceName::Pods];

impl ResourceName {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
            Self::Pods => "pods",
            Self::Other(name) => name,
        }
    }

    #[inline]
    fn common_index(&self) -> Option<usize> {
        match self {
            Self::Cpu => Some(0),
            Self::Memory => Some(1),
            Self::Pods => Some(2),
            Self::Other(_) => None,
        }
    }

    /// Whether its name has a domain, as those of device plugins do.
    #[inline]
    pub fn is_extended(&self) -> bool {
        matches!(self, Self::Other(name) if name.contains('/'))
    }

    /// The key of the order in which resources are shown: devices, CPU, memory and then the rest.
    pub fn scarce_first(&self) -> (bool, &Self) {
        (!self.is_extended(), self)
    }

    /// The amount that a quantity of 1 is.
    pub fn unit(&self) -> i128 {
        if *self == Self::Cpu || self.is_extended() { 1000 } else { 1 }
    }

    /// The amount that 1 stands for in reports and dumps: a millicore, or a whole one of anything else.
    pub fn reported_unit(&self) -> i128 {
        if self.is_extended() { 1000 } else { 1 }
    }

    /// A quantity of this resource as an amount, rounded up.
    pub fn amount(&self, quantity: Quantity) -> i128 {
        if self.unit() > 1 { quantity.thousandths() } else { quantity.units() }
    }

    pub fn is_in_bytes(&self) -> bool {
        *self == Self::Memory
            || matches!(self, Self::Other(it) if it.ends_with("storage") || it.starts_with("hugepages-"))
    }

    /// The amount of which an hour is one resource-hour: a core, a GiB or a device.
    pub fn hour_unit(&self) -> f64 {
        if self.is_in_bytes() { BYTES_PER_GIB } else { self.unit() as f64 }
    }

    /// An amount of this resource as people write it: `1500m`, `64Gi`.
    pub fn format(&self, amount: i128) -> String {
        let quantity = Quantity::from_thousandths(amount.saturating_mul(1000 / self.unit()));
        if self.is_in_bytes() { quantity.with_best_suffix() } else { quantity.to_string() }
    }
}

impl From<&str> for ResourceName {
    fn from(name: &str) -> Self {
        COMMON
            .iter()
            .find(|known| known.as_str() == name)
            .cloned()
            .unwrap_or_else(|| Self::Other(name.into()))
    }
}

impl From<Name> for ResourceName {
    fn from(name: Name) -> Self {
        name.as_str().into()
    }
}

impl From<ResourceName> for Name {
    fn from(name: ResourceName) -> Self {
        name.as_str().into()
    }
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// What is requested, used or available. A resource that is not listed is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resources {
    /// In the order of `COMMON`. Every pod, job and node has several of these, so they are kept narrow.
    common: [i64; 3],
    /// The other resources, and any common amount that is too wide. Sorted by name and free of zeros, so that
    /// equal amounts compare equal.
    listed: Box<[(ResourceName, i128)]>,
}

/// Stands in `Resources::common` for an amount that is listed instead.
const TOO_WIDE: i64 = i64::MAX;

impl Resources {
    #[inline]
    pub fn get(&self, name: &ResourceName) -> i128 {
        match name.common_index().map(|index| self.common[index]) {
            None | Some(TOO_WIDE) => self.get_listed(name),
            Some(amount) => amount.into(),
        }
    }

    #[inline]
    pub fn set(&mut self, name: &ResourceName, amount: i128) {
        let Some(index) = name.common_index() else { return self.set_listed(name, amount) };
        let narrow = i64::try_from(amount).unwrap_or(TOO_WIDE);
        match (std::mem::replace(&mut self.common[index], narrow), narrow) {
            (_, TOO_WIDE) => self.set_listed(name, amount),
            (TOO_WIDE, _) => self.set_listed(name, 0),
            _ => {}
        }
    }

    #[inline(never)]
    fn get_listed(&self, name: &ResourceName) -> i128 {
        self.position(name).map_or(0, |index| self.listed[index].1)
    }

    fn set_listed(&mut self, name: &ResourceName, amount: i128) {
        match (self.position(name), amount) {
            (Ok(index), 0) => self.splice(index..index + 1, None),
            (Ok(index), _) => self.listed[index].1 = amount,
            (Err(_), 0) => {}
            (Err(index), _) => self.splice(index..index, Some((name.clone(), amount))),
        }
    }

    fn splice(&mut self, old: Range<usize>, new: Option<(ResourceName, i128)>) {
        let mut listed = Vec::from(std::mem::take(&mut self.listed));
        listed.splice(old, new);
        self.listed = listed.into();
    }

    fn position(&self, name: &ResourceName) -> Result<usize, usize> {
        self.listed.binary_search_by(|(known, _)| known.cmp(name))
    }

    /// The resources that are not zero, in the order of their names.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&ResourceName, i128)> + Clone {
        let common = COMMON.iter().map(|name| (name, self.get(name))).filter(|(_, amount)| *amount != 0);
        common.chain(self.uncommon())
    }

    #[inline]
    fn uncommon(&self) -> impl Iterator<Item = (&ResourceName, i128)> + Clone {
        self.listed
            .iter()
            .filter(|(name, _)| name.common_index().is_none())
            .map(|(name, amount)| (name, *amount))
    }

    /// Those of [`Self::iter`] that are extended resources.
    #[inline]
    pub fn extended(&self) -> impl Iterator<Item = (&ResourceName, i128)> {
        self.listed.iter().filter(|(name, _)| name.is_extended()).map(|(name, amount)| (name, *amount))
    }

    #[inline]
    pub fn has_extended(&self) -> bool {
        self.extended().next().is_some()
    }

    pub fn is_zero(&self) -> bool {
        self.common == [0; 3] && self.listed.is_empty()
    }

    /// Whether no resource exceeds its amount in `other`.
    pub fn within(&self, other: &Self) -> bool {
        self.iter().all(|(name, amount)| amount <= other.get(name))
    }

    /// Raises each resource to at least its amount in `other`.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.set(name, amount.max(self.get(name)));
        }
    }

    /// What is left of each resource without `other`, and never less than zero.
    #[must_use]
    pub fn saturating_sub(&self, other: &Self) -> Self {
        self.iter().map(|(name, amount)| (name.clone(), (amount - other.get(name)).max(0))).collect()
    }

    #[must_use]
    pub fn times(&self, count: u32) -> Self {
        self.iter().map(|(name, amount)| (name.clone(), amount * i128::from(count))).collect()
    }

    /// Each amount as a Kubernetes quantity.
    pub fn to_quantities(&self) -> BTreeMap<String, String> {
        quantities(self.iter())
    }

    fn add_signed(&mut self, other: &Self, sign: i128) {
        let mut add = |name: &ResourceName, amount: i128| self.set(name, self.get(name) + sign * amount);
        COMMON.iter().for_each(|name| add(name, other.get(name)));
        other.uncommon().for_each(|(name, amount)| add(name, amount));
    }
}

impl AddAssign<&Self> for Resources {
    #[inline]
    fn add_assign(&mut self, other: &Self) {
        self.add_signed(other, 1);
    }
}

impl SubAssign<&Self> for Resources {
    #[inline]
    fn sub_assign(&mut self, other: &Self) {
        self.add_signed(other, -1);
    }
}

impl<'a> std::iter::Sum<&'a Self> for Resources {
    fn sum<I: Iterator<Item = &'a Self>>(parts: I) -> Self {
        let mut total = Self::default();
        parts.for_each(|part| total += part);
        total
    }
}

impl FromIterator<(ResourceName, i128)> for Resources {
    fn from_iter<I: IntoIterator<Item = (ResourceName, i128)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        for (name, amount) in amounts {
            resources.set(&name, amount);
        }
        resources
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_amounts(f, self.iter())
    }
}

/// A bound on some resources. One that is not listed is unbounded, and zero allows none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
pub struct Quota(
    /// Sorted by name. Most bound CPU and memory, and are read for every bind.
    SmallVec<[(ResourceName, i128); 2]>,
);

impl Quota {
    pub fn get(&self, name: &ResourceName) -> Option<i128> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, amount)| *amount)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&ResourceName, i128)> {
        self.0.iter().map(|(name, amount)| (name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first resource of `request` that does not fit beside `used`, with its bound. Being over the
    /// bound in a resource that is not requested is no obstacle.
    #[inline]
    pub fn exceeded_by(&self, used: &Resources, request: &Resources) -> Option<(&ResourceName, i128)> {
        self.iter().find(|(name, bound)| {
            let requested = request.get(name);
            requested > 0 && used.get(name) + requested > *bound
        })
    }

    /// These bounds, and those of `usual` for the other resources.
    #[must_use]
    pub fn or(&self, usual: &Self) -> Self {
        usual.iter().chain(self.iter()).map(|(name, bound)| (name.clone(), bound)).collect()
    }

    /// By how much `used` is above the bound.
    pub fn excess(&self, used: &Resources) -> Resources {
        self.iter().map(|(name, bound)| (name.clone(), (used.get(name) - bound).max(0))).collect()
    }

    /// Each bound as a Kubernetes quantity.
    pub fn to_quantities(&self) -> BTreeMap<String, String> {
        quantities(self.iter())
    }
}

impl FromIterator<(ResourceName, i128)> for Quota {
    fn from_iter<I: IntoIterator<Item = (ResourceName, i128)>>(bounds: I) -> Self {
        Self(bounds.into_iter().collect::<BTreeMap<_, _>>().into_iter().collect())
    }
}

impl TryFrom<BTreeMap<String, String>> for Quota {
    type Error = QuantityError;

    fn try_from(quantities: BTreeMap<String, String>) -> Result<Self, QuantityError> {
        let parse = |(name, text): (String, String)| {
            let name = ResourceName::from(name.as_str());
            let amount = name.amount(text.parse()?);
            Ok((name, amount))
        };
        quantities.into_iter().map(parse).collect()
    }
}

impl From<Quota> for BTreeMap<String, String> {
    fn from(quota: Quota) -> Self {
        quota.to_quantities()
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_amounts(f, self.iter())
    }
}

fn quantities<'a>(amounts: impl Iterator<Item = (&'a ResourceName, i128)>) -> BTreeMap<String, String> {
    amounts.map(|(name, amount)| (name.to_string(), name.format(amount))).collect()
}

fn write_amounts<'a>(
    f: &mut fmt::Formatter<'_>,
    amounts: impl Iterator<Item = (&'a ResourceName, i128)>,
) -> fmt::Result {
    let parts: Vec<String> =
        amounts.map(|(name, amount)| format!("{name} {}", name.format(amount))).collect();
    if parts.is_empty() { f.write_str("nothing") } else { f.write_str(&parts.join(", ")) }
}

/// Reads `"cpu=2 memory=1Gi"`, for tests and benchmarks.
///
/// # Panics
/// On any other form.
pub fn amounts<T: FromIterator<(ResourceName, i128)>>(text: &str) -> T {
    let entry = |pair: &str| {
        let (name, quantity) = pair.split_once('=').expect("name=quantity");
        let name = ResourceName::from(name);
        let amount = name.amount(quantity.parse().expect("a quantity"));
        (name, amount)
    };
    text.split_whitespace().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        #[test]
        fn amounts_on_both_sides_of_64_bits_agree_with_a_plain_map(
            steps in prop::collection::vec((0..5_usize, -2..=2_i128, -2..=2_i128, any::<bool>()), 0..24),
        ) {
            let (mut total, mut map) = (Resources::default(), BTreeMap::<ResourceName, i128>::new());
            for (index, halves, offset, adds) in steps {
                let name = ResourceName::from(["cpu", "memory", "pods", "a.io/gpu", "hugepages-1Gi"][index]);
                let amount = (halves << 62) + offset;
                let part = Resources::from_iter([(name.clone(), amount)]);
                if adds { total += &part } else { total -= &part }
                *map.entry(name).or_default() += if adds { amount } else { -amount };
                map.retain(|_, amount| *amount != 0);
                prop_assert!(total.iter().eq(map.iter().map(|(name, amount)| (name, *amount))));
                prop_assert_eq!(&total, &Resources::from_iter(map.clone()));
                prop_assert_eq!(total.is_zero(), map.is_empty());
            }
        }
    }

    #[test]
    fn what_is_added_can_be_taken_away_exactly() {
        let huge: Resources = amounts("cpu=9E memory=7Ei nvidia.com/gpu=1");
        let mut total = huge.times(3);
        for _ in 0..3 {
            total -= &huge;
        }
        assert_eq!(total, Resources::default());
    }

    #[test]
    fn a_quota_blocks_only_what_is_requested() {
        let quota: Quota = amounts("cpu=2 nvidia.com/gpu=0");
        let used: Resources = amounts("cpu=1 nvidia.com/gpu=4");
        assert_eq!(quota.exceeded_by(&used, &amounts("cpu=1 memory=1Ei")), None);
        assert_eq!(quota.exceeded_by(&used, &amounts("cpu=1001m")), Some((&ResourceName::Cpu, 2000)));
        assert!(quota.exceeded_by(&Resources::default(), &amounts("nvidia.com/gpu=1")).is_some());
    }

    #[test]
    fn amounts_print_as_people_write_them() {
        let resources: Resources = amounts("memory=64Gi cpu=1.5 nvidia.com/gpu=2048 ephemeral-storage=2G");
        assert_eq!(
            resources.to_string(),
            "cpu 1500m, memory 64Gi, ephemeral-storage 2G, nvidia.com/gpu 2048"
        );
    }
}
