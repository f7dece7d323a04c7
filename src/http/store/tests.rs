use serde_json::{Value, json};

use super::*;
use crate::{
    cluster::Stats,
    engine::{EvictionCause, PodOutcome},
    model::{Assignment, Identity, Labels, Pod, amounts, fleet::Node},
    usage::Records,
    yunikorn::summary::SCHEMA,
};

fn at(millisecond: i64) -> Timestamp {
    Timestamp::from_millisecond(1_700_000_000_000 + millisecond).unwrap()
}

fn id() -> AppId {
    AppId { namespace: "data".into(), name: "nightly".into(), user: "ana".into() }
}

fn identity() -> Arc<Identity> {
    Arc::new(Identity { user: "ana".into(), groups: Vec::new() })
}

fn bound(name: &str, request: &str, instance_type: Option<&str>, since: i64) -> PodView {
    let pod_id = PodId { namespace: id().namespace, name: name.into(), uid: name.into(), ..PodId::default() };
    let assignment = Assignment {
        queue: "root.etl".parse().ok(),
        dynamic_queue: false,
        application: id().name,
        identity: identity(),
        submitted_at: at(0),
        requested_at: at(0),
        allocated_at: at(since),
        instance_type: instance_type.map(Name::from),
        expected: None,
        preemptible: false,
        borrowed: false,
        charge: None,
        estimated: false,
    };
    let pod = Pod { id: pod_id.into(), request: amounts(request), node: Some("n1".into()), ..Pod::default() };
    PodView {
        pod: pod.into(),
        application: Some(id().into()),
        queue: assignment.queue.clone(),
        state: PodState::Bound,
        node: Some("n1".into()),
        requested_at: at(0),
        assignment: Some(assignment.into()),
        reason: None,
        charged: None,
        eviction: None,
    }
}

fn application(state: AppState) -> AppView {
    AppView {
        id: id().into(),
        identity: identity(),
        queue: "root.etl".parse().ok(),
        rejection: None,
        state,
        state_log: Vec::new(),
        submitted_at: at(0),
        started_at: Some(at(1_000)),
        finished_at: Some(at(61_900)),
        allocated: Resources::default(),
        pending: Resources::default(),
        reserved: Resources::default(),
        reserved_on: Vec::new(),
        place: None,
        is_bumped: false,
        is_on_hold: false,
    }
}

fn ended(last: PodView, millisecond: i64) -> Change {
    Change::PodEnded { last, at: at(millisecond), outcome: PodOutcome::Deleted }
}

/// Applies each change at its time, and returns the one report.
fn report(script: impl IntoIterator<Item = (i64, Change)>) -> String {
    let mut store = Store::new(Usage::new(None, &Stats::default()), at(0));
    *store.usage.records() = Records::new(at(0));
    store.usage.records().set_leading_since(Some(at(0)));
    let apply = |(time, change)| store.apply(vec![change], &Settings::default(), at(time));
    let reports: Vec<_> = script.into_iter().flat_map(apply).collect();
    assert!(store.pods.is_empty() && store.pods_by_node.is_empty() && store.pods_by_application.is_empty());
    assert!(store.applications.is_empty() && store.usage.records().meter(&id()).is_none());
    assert_eq!(reports.len(), 1);
    reports[0].to_json()
}

fn full_report() -> String {
    let labels = Labels::from_iter([("node.kubernetes.io/instance-type", "m5")]);
    let node = Node { name: "n1".into(), labels, ..Node::default() };
    let reserving = AppView {
        reserved_on: vec![("n1".into(), amounts("cpu=1 pods=1"))],
        ..application(AppState::Running)
    };
    let victim = PodView {
        state: PodState::Leaving,
        eviction: Some(EvictionCause::Repair.into()),
        ..bound("victim", "cpu=2 pods=1", Some("c6"), 5_000)
    };
    report([
        (0, Change::Node(NodeView { node: node.into(), ..NodeView::default() }.into())),
        (1_000, Change::Application(reserving.clone().into())),
        (2_500, Change::Application(reserving.into())),
        (4_000, Change::Application(application(AppState::Running).into())),
        (15_000, ended(victim, 15_000)),
        (21_000, ended(bound("bare", "cpu=100m pods=1", None, 1_000), 21_000)),
        (62_000, ended(bound("driver", "cpu=500m memory=1Ki pods=1", Some("m5"), 1_000), 61_900)),
        (92_000, Change::Application(application(AppState::Completed).into())),
    ])
}

/// Billing pipelines parse this. It must not change.
#[test]
fn the_usage_report_has_its_frozen_form() {
    let golden = concat!(
        r#"{"appID":"nightly","submissionTime":1700000000000,"startTime":1700000001000,"finishTime":1700000061900,"#,
        r#""user":"ana","queue":"root.etl","state":"Completed","rmID":"mycluster","#,
        r#""resourceUsage":{"UNKNOWN":{"pods":20,"vcore":2000},"m5":{"memory":61440,"pods":60,"vcore":30000}},"#,
        r#""preemptedResource":{"c6":{"pods":10,"vcore":20000}},"#,
        r#""placeholderResource":{"m5":{"pods":3,"vcore":3000}}}"#,
    );
    assert_eq!(full_report(), golden);
}

#[test]
fn the_schema_requires_exactly_the_fields_of_a_report() {
    let [schema, report] = [SCHEMA, &full_report()].map(|text| serde_json::from_str::<Value>(text).unwrap());
    let required: BTreeSet<_> =
        schema["required"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
    assert_eq!(required, report.as_object().unwrap().keys().map(String::as_str).collect());
    for field in required {
        let kind = match report[field] {
            Value::String(_) => json!("string"),
            Value::Number(_) => json!("integer"),
            _ => Value::Null,
        };
        assert_eq!(schema["properties"][field]["type"], kind, "{field}");
    }
}

#[test]
fn a_resized_pod_is_billed_at_each_of_its_sizes() {
    let [small, large] = ["cpu=1", "cpu=3"].map(|request| bound("p", request, Some("m5"), 0));
    let report = report([
        (0, Change::Pod(small)),
        (10_500, Change::Pod(large.clone())),
        (30_000, ended(large, 30_000)),
        (60_000, Change::Application(application(AppState::Completed).into())),
    ]);
    assert!(report.contains(r#""resourceUsage":{"m5":{"vcore":70000}}"#), "{report}");
}
