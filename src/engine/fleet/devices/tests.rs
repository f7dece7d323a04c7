//! The search for devices, against trying every choice.

use std::{collections::BTreeSet, sync::Arc};

use proptest::prelude::*;

use super::{Devices, Terms};
use crate::model::{
    Name, ObjectRef,
    fleet::{
        Attribute, Cause, CounterName, Device, DeviceCapacity, DeviceConstraint, DeviceNeed, DeviceRequest,
        DeviceSlice, DeviceSpec, Node, PoolId, StorageEvent, StorageObject,
    },
};

/// A group, what it takes of the pool's one counter, and whether it is shared.
type Kind = (i64, i128, bool);

fn pool_of(kinds: &[Kind], counter: i128, change: impl FnOnce(&mut DeviceSlice)) -> Devices {
    let device = |(index, &(group, taken, is_shared)): (usize, &Kind)| Device {
        name: index.to_string().into(),
        attributes: [("d/group".into(), Attribute::Int(group))].into(),
        capacity: [("size".into(), DeviceCapacity { value: 4, ..DeviceCapacity::default() })].into(),
        counters: vec![(CounterName::default(), taken)],
        is_shared,
        ..Device::default()
    };
    let mut slice = DeviceSlice {
        pool: PoolId { driver: "d".into(), name: "p".into() },
        slice_count: 1,
        devices: kinds.iter().enumerate().map(device).map(Arc::new).collect(),
        counters: vec![(CounterName::default(), counter)],
        ..DeviceSlice::default()
    };
    change(&mut slice);
    let mut devices = Devices::default();
    for object in [StorageObject::DeviceClass(Arc::default()), StorageObject::DeviceSlice(slice.into())] {
        devices.apply(StorageEvent::Set(ObjectRef::default(), object));
    }
    devices.take_changes();
    devices
}

/// The lowest group that it accepts, a count, and a size.
type Wanted = (i64, u64, i128);

/// The indexes of the devices, request by request.
fn search(devices: &Devices, wanted: &[Wanted], is_distinct: Option<bool>) -> Result<Vec<usize>, Cause> {
    let request = |(index, &(group, count, size)): (usize, &Wanted)| {
        let selectors = (group > 0)
            .then(|| format!("device.attributes['d'].group >= {group}").into())
            .into_iter()
            .collect();
        let (name, capacity) = (index.to_string().into(), vec![("size".into(), size)]);
        vec![DeviceRequest { name, selectors, count: Some(count), capacity, ..DeviceRequest::default() }]
    };
    let constraint =
        |is_distinct| DeviceConstraint { requests: Vec::new(), attribute: "d/group".into(), is_distinct };
    let (requests, constraints) =
        (wanted.iter().enumerate().map(request).collect(), Vec::from_iter(is_distinct.map(constraint)));
    let needs = [DeviceNeed::Own(Arc::new(DeviceSpec { requests, constraints, unknown_field: None }))];
    let choice = devices
        .filter(&Name::default(), &needs)
        .unwrap()
        .unwrap()
        .choose(&Node::default(), Terms::default())?;
    Ok(choice[0].iter().flat_map(|it| it.results.iter()).map(|it| it.device.name.parse().unwrap()).collect())
}

fn is_valid(
    kinds: &[Kind],
    counter: i128,
    wanted: &[Wanted],
    is_distinct: Option<bool>,
    picks: &[usize],
) -> bool {
    let requests =
        wanted.iter().enumerate().flat_map(|(index, it)| std::iter::repeat_n((index, it), it.1 as usize));
    let all: Vec<_> = requests.zip(picks.iter().copied()).collect();
    let takers = |device| all.iter().filter(move |(_, pick)| *pick == device).map(|(request, _)| request);
    let holds = |device: usize| match kinds[device].2 {
        true => takers(device).map(|(_, it)| it.2).sum::<i128>() <= 4,
        false => takers(device).count() == 1,
    };
    let (used, groups) =
        (BTreeSet::from_iter(picks), picks.iter().map(|it| kinds[*it].0).collect::<BTreeSet<_>>());
    all.iter().all(|((_, wanted), pick)| kinds[*pick].0 >= wanted.0 && holds(*pick))
        && all.iter().map(|((index, _), pick)| (index, pick)).collect::<BTreeSet<_>>().len() == picks.len()
        && used.iter().map(|it| kinds[**it].1).sum::<i128>() <= counter
        && is_distinct.is_none_or(|is_distinct| groups.len() == if is_distinct { picks.len() } else { 1 })
}

proptest! {
    #![proptest_config(crate::seeded(400))]

    #[test]
    fn an_answer_is_found_exactly_when_there_is_one(
        kinds in prop::collection::vec((0..4_i64, 0..3_i128, prop::bool::weighted(0.3)), 1..6),
        wanted in prop::collection::vec((0..3_i64, 1..3_u64, 1..4_i128), 1..4),
        counter in 2..6_i128,
        is_distinct in prop::option::weighted(0.4, any::<bool>()),
    ) {
        let total: u32 = wanted.iter().map(|it| it.1 as u32).sum();
        let is_valid = |picks: &[usize]| is_valid(&kinds, counter, &wanted, is_distinct, picks);
        match search(&pool_of(&kinds, counter, |_| {}), &wanted, is_distinct) {
            Ok(picks) => prop_assert!(picks.len() == total as usize && is_valid(&picks), "{picks:?}"),
            Err(cause) => {
                let picks = |code: usize| (0..total).map(|place| code / kinds.len().pow(place) % kinds.len()).collect::<Vec<_>>();
                prop_assert!(!(0..kinds.len().pow(total)).any(|code| is_valid(&picks(code))), "{cause}");
            }
        }
    }
}

#[test]
fn searches_without_an_answer_end() {
    let plain = |count: i64, group: fn(i64) -> i64| {
        pool_of(&Vec::from_iter((0..count).map(|it| (group(it), 0, false))), 0, |_| {})
    };
    assert!(matches!(search(&plain(12, |_| 0), &[(0, 13, 1)], None), Err(Cause::TooFewDevices { .. })));
    assert_eq!(search(&plain(31, |_| 0), &[(0, 1, 1); 32], None), Err(Cause::DevicesTogether));
    assert_eq!(search(&plain(120, |it| it / 15), &[(0, 16, 1)], Some(false)), Err(Cause::DevicesTogether));
    assert_eq!(search(&plain(120, |it| it / 15), &[(0, 9, 1)], Some(true)), Err(Cause::DevicesTogether));
    assert_eq!(
        search(&pool_of(&[(0, 1, false); 64], 20, |_| {}), &[(0, 21, 1)], None),
        Err(Cause::DeviceSearchTooLong)
    );
}

#[test]
fn an_early_request_leaves_a_later_one_its_only_devices_without_backtracking() {
    let kinds: Vec<_> = (0..32).map(|index| (i64::from(index < 16), 0, false)).collect();
    let picks = search(&pool_of(&kinds, 0, |_| {}), &[(0, 16, 1), (1, 16, 1)], None).unwrap();
    assert_eq!(picks, Vec::from_iter((16..32).chain(0..16)));
}

#[test]
fn a_bad_pool_or_a_field_that_is_not_implemented_is_named() {
    let says = |change: fn(&mut DeviceSlice)| {
        search(&pool_of(&[(0, 0, false)], 0, change), &[(0, 1, 1)], None).unwrap_err().to_string()
    };
    assert!(says(|it| it.slice_count = 2).ends_with("(the pool d/p is incomplete)"));
    assert!(says(|it| it.devices.push(it.devices[0].clone())).contains("two devices named 0"));
    assert!(says(|it| it.counters.clear()).contains("takes a counter that it lacks"));
    assert!(
        says(|it| Arc::make_mut(&mut it.devices[0]).unknown_field = Some("warp".into()))
            .contains("the field warp")
    );
}
