use super::{configuration, edits, object, usage};
use crate::{
    model::config::Configuration,
    policy::{Class, Finding, Usage, after, defer, judge, validate},
};

fn findings(before: &str, busy: &[&str], change: &str) -> Vec<Finding> {
    let before = configuration(before);
    judge(&before, &edits(change), &usage(&before, busy))
}

#[track_caller]
pub(super) fn refused(before: &str, busy: &[&str], change: &str, words: &str) {
    let errors: Vec<_> = findings(before, busy, change)
        .iter()
        .filter(|found| found.is_error())
        .map(Finding::to_string)
        .collect();
    assert!(errors.len() == 1 && errors[0].contains(words), "{change}: {errors:#?}");
}

#[track_caller]
pub(super) fn accepted(before: &str, busy: &[&str], change: &str) {
    let findings = findings(before, busy, change);
    assert!(!findings.iter().any(Finding::is_error), "{change}: {findings:#?}");
}

#[track_caller]
pub(super) fn warned(before: &str, busy: &[&str], change: &str, words: &str) {
    accepted(before, busy, change);
    let warnings: Vec<_> = findings(before, busy, change).iter().map(Finding::to_string).collect();
    assert!(warnings.iter().any(|warning| warning.contains(words)), "{change}: {warnings:#?}");
}

fn rules(rules: &str) -> String {
    format!("partition/default: {{placementRules: [{rules}]}}")
}

#[test]
fn a_type_changes_only_when_nothing_would_lose_its_queue() {
    refused(
        "root.etl: {}",
        &["root.etl"],
        "root.etl: {type: Parent}",
        "Queue root.etl, spec.type: root.etl cannot become a Parent: it has 1 application (data/nightly). Wait for them, or set \
         the annotation larch.dev/defer: \"true\" to change it now and let them finish in root.etl.@draining.",
    );
    accepted("root.etl: {}", &[], "root.etl: {type: Parent}");
    refused(
        "root.a: {type: Parent}, root.a.b: {}, root.a.c: {}",
        &[],
        "root.a: {}",
        "cannot become a Leaf: it has children, 2 queues (root.a.b, root.a.c)",
    );
    refused(
        "root.a: {type: Parent}",
        &["root.a.ana"],
        "root.a: {}",
        "dynamic children in use, 1 queue (root.a.ana)",
    );
    accepted("root.a: {type: Parent}, root.a-b: {}, root.ab: {}", &["root.ab"], "root.a: {}");
    refused("root.a: {}", &[], "root.a.b.c: {}", "root.a.b.c cannot be below root.a, which is a Leaf");
    refused("root.a.b: {}", &[], "root.a: {}", "it has children");
}

#[test]
fn a_dynamic_queue_in_use_keeps_its_type() {
    accepted("", &["root.ns"], "root.ns: {max: {cpu: 9}}");
    refused("", &["root.ns"], "root.ns: {type: Parent}", "is a dynamic Leaf with 1 application");
    refused(
        "",
        &["root.ns"],
        "root.ns.child: {}",
        "Queue root.ns.child, metadata.name: root.ns cannot become a Parent",
    );
    refused("", &["root.ns.ana"], "root.ns: {}", "is a dynamic Parent with children in use");
}

#[test]
fn a_rule_that_can_never_place_anything_is_refused() {
    let queues = "root.leaf: {aliases: [other_name]}, root.parent: {type: Parent}, root.implicit.a: {}";
    for (rule, words) in [
        (
            r#"{queue: "root.missing.{user}", create: Leaf}"#,
            "root.missing does not exist, and create: Leaf may not create it",
        ),
        ("{queue: root.parent.missing}", "root.parent.missing does not exist"),
        (r#"{queue: "root.leaf.{user}", create: Path}"#, "runs through root.leaf, which is a Leaf"),
        ("{queue: root.parent, create: Leaf}", "ends in root.parent, which is a Parent"),
        ("{queue: root.implicit}", "ends in root.implicit"),
        ("{queue: root}", "ends in root,"),
        (r#"{queue: "root.{usr}"}"#, "unknown variable {usr}"),
        (r#"{queue: "root.{pod.labels[]}"}"#, "unknown variable"),
        (r#"{queue: "root.{user"}"#, "never closed"),
        (r#"{queue: "root.team-{user}"}"#, "mixes a variable"),
        (r#"{queue: "gpu.{user}"}"#, "start with this partition's root"),
        ("{queue: root.parent.@draining, create: Leaf}", "only Larch makes"),
        (
            r#"{queue: root.leaf, when: {groups: ["^dev("]}}"#,
            "spec.placementRules[0].when.groups[0]: \"^dev(\" is a bad pattern",
        ),
    ] {
        refused(queues, &[], &rules(rule), words);
    }
    for rule in [
        r#"{queue: "root.missing.{user}", create: Path}"#,
        r#"{queue: "ROOT.Implicit.{user}", create: Leaf}"#,
        "{queue: root.parent.new, create: Leaf}",
        "{queue: root.other_name}",
    ] {
        accepted(queues, &[], &rules(rule));
    }
}

#[test]
fn a_queue_that_a_rule_needs_cannot_be_deleted_or_retyped() {
    let rules =
        rules(r#"{queue: "root.users.{user}", create: Leaf, when: {groups: [a]}}, {queue: root.spare}"#);
    let tree = format!("{rules}, root.users: {{type: Parent}}, root.spare: {{}}");
    refused(
        &tree,
        &[],
        "root.users: delete",
        "root.users cannot be deleted: placement rule 1 (root.users.{user}) of Partition default needs",
    );
    refused(&tree, &["root.spare"], "root.spare: delete", "root.spare cannot be deleted: placement rule 2");
    refused(&tree, &[], "root.users: {}", "root.users cannot become a Leaf: placement rule 1");
    refused(&tree, &[], "root.spare: {type: Parent}", "root.spare cannot become a Parent: placement rule 2");
    refused(&format!("{tree}, root.users.ana: {{}}"), &[], "root.users: delete", "cannot be deleted");
    refused(
        &format!("{rules}, root.users.ana: {{}}, root.spare: {{}}"),
        &[],
        "root.users.ana: delete",
        "needs root.users",
    );
    accepted(&tree, &[], "partition/default: delete, root.users: delete, root.spare: delete");
}

#[test]
fn a_promise_that_cannot_be_kept_is_refused_from_both_sides() {
    refused(
        "",
        &[],
        "root.a: {guaranteed: {cpu: 3}, max: {cpu: 2}}",
        "guaranteed cpu 3 is above the queue's own max of 2",
    );
    let parent = "root.p: {type: Parent, guaranteed: {cpu: 4}, max: {cpu: 8, memory: 8Gi}, limits: [{users: ['*'], groups: [red], max: {cpu: 2}, maxApplications: 2}]}";
    for (child, from_child, from_parent) in [
        (
            "root.p.x.a: {max: {cpu: 9}}",
            "max cpu 9 is above the max of 8 of its ancestor root.p",
            "max cpu 8 is below the max of 9 that root.p.x.a has",
        ),
        (
            "root.p.a: {type: Parent, childTemplate: {max: {cpu: 9}}}",
            "childTemplate.max cpu 9 is above",
            "below the childTemplate.max of 9",
        ),
        (
            "root.p.a: {limits: [{namespaces: [ns], max: {cpu: 9}}]}",
            "limits[0].max cpu 9 is above",
            "below the limits[0].max of 9",
        ),
        (
            "root.p.a: {limits: [{users: [ana], max: {cpu: 3}}]}",
            "limit for user ana in root.p.a, cpu 3, is above",
            "limit of 2 in root.p",
        ),
        (
            "root.p.a: {limits: [{groups: [red], maxApplications: 3}]}",
            "limit for group red",
            "limit of 2 in root.p",
        ),
        (
            "root.p.a: {guaranteed: {cpu: 3}}, root.p.x.b: {guaranteed: {cpu: 2}}",
            "guaranteed cpu 5 in all, which is 1 above its guaranteed of 4",
            "Queue root.p, spec.guaranteed.cpu",
        ),
        (
            "root.p.a: {guaranteed: {memory: 9Gi}}",
            "1Gi above its max of 8Gi",
            "Queue root.p, spec.max.memory",
        ),
    ] {
        refused(parent, &[], child, from_child);
        refused(child, &[], parent, from_parent);
    }
    accepted(
        parent,
        &[],
        "root.p.a: {max: {cpu: 8, pods: 1}}, root.p.b: {max: {cpu: 8}, guaranteed: {pods: 99}}",
    );
    accepted(
        parent,
        &[],
        "root.p.a: {type: Parent, guaranteed: {cpu: 3}}, root.p.a-b: {guaranteed: {cpu: 1}}, root.p.a.c: {guaranteed: {cpu: 3}}",
    );
}

#[test]
fn an_alias_is_unique_among_siblings() {
    refused(
        "root.a: {aliases: [B]}",
        &[],
        "root.b.c: {}",
        "the alias B of root.a is also the name of root.b",
    );
    refused("root.b: {}", &[], "root.a: {aliases: [b]}", "also the name of root.b");
    refused("root.b: {aliases: [x.y]}", &[], "root.a: {aliases: [x_dot_y]}", "also an alias of root.a");
    refused("", &[], "root.a: {aliases: ['a b']}", "holds ' '");
    accepted("root.p.b: {aliases: [x]}", &[], "root.a: {aliases: [x, A]}");
}

#[test]
fn a_limit_names_someone_once_and_bounds_something() {
    refused("", &[], "root.a: {limits: [{maxApplications: 1}]}", "binds nobody");
    refused("", &[], "root.a: {limits: [{users: [ana]}]}", "bounds nothing");
    refused("", &[], "root.a: {limits: [{users: [ana, ana], maxApplications: 1}]}", "two limits");
    refused("", &[], "root.a: {limits: [{users: ['dev*'], maxApplications: 1}]}", "only exact names");
}

#[test]
fn only_an_idle_partition_or_the_default_one_can_be_deleted() {
    let tree = "partition/default: {}, partition/gpu: {}, gpu.a: {}";
    refused(
        tree,
        &["gpu.a"],
        "partition/gpu: delete",
        "partition gpu cannot be deleted: it is in use by 1 application",
    );
    accepted(tree, &["root.ns"], "partition/gpu: delete, partition/default: delete");
}

#[test]
fn a_deleted_queue_stays_while_it_has_work_or_children() {
    let before = configuration("root.p: {type: Parent}, root.p.busy: {}, root.p.idle: {}");
    let all = edits("root.p: delete, root.p.busy: delete, root.p.idle: delete");
    assert_eq!(
        after(&before, &all, &usage(&before, &["root.p.busy"])).deleting,
        [object("root.p"), object("root.p.busy")].into()
    );
    assert_eq!(after(&before, &all, &Usage::default()), Configuration::default());
    warned("root.a: {}", &["root.a"], "root.a: delete", "it drains");
}

#[test]
fn a_broken_object_can_be_edited_repaired_or_deleted() {
    let broken = format!(
        "root.p: {{type: Parent, max: {{cpu: 1}}}}, root.p.a: {{max: {{cpu: 5}}}}, {}",
        rules("{queue: root.gone}")
    );
    for change in [
        "root.p.a: {max: {cpu: 4}, weight: 2}",
        "root.p.a: delete",
        "root.p: {type: Parent, max: {cpu: 2}}",
        "root.other: {}",
        &rules(r#"{queue: "{requested}"}, {queue: root.gone}"#),
    ] {
        accepted(&broken, &[], change);
    }
    refused(&broken, &[], "root.p.b: {max: {cpu: 5}}", "Queue root.p.b");
    assert_eq!(
        validate(&configuration(&broken), &Usage::default()).iter().filter(|found| found.is_error()).count(),
        2
    );
}

#[test]
fn defer_excuses_conflicts_but_not_an_object_that_is_wrong_in_itself() {
    let mut found = findings(
        "root.a: {}, root.b: {}",
        &["root.b"],
        "root.a.x: {}, root.b: {type: Parent}, root.c: {guaranteed: {cpu: 2}, max: {cpu: 1}}",
    );
    assert_eq!(found.iter().filter(|found| found.is_error()).count(), 3);
    defer(&mut found);
    assert_eq!(
        found
            .iter()
            .filter(|found| found.is_error())
            .map(|found| (found.class, found.name.as_str()))
            .collect::<Vec<_>>(),
        [(Class::Invalid, "root.c")]
    );
}

#[test]
fn likely_mistakes_are_warned_of() {
    warned("", &[], "root.reserch.vision: {}", "its ancestor root.reserch has no Queue object");
    warned("", &[], "rot.a: {}", "there is no Partition rot");
    warned("root.a: {}", &["root.a"], "root.a: {max: {cpu: 500m}}", "below the present use of 3 by 2500m");
    warned("", &[], "root.a: {max: {memory: 512m}}", "did you mean Mi");
    warned("", &[], "root.a: {max: {vcore: 1}}", "Did you mean cpu?");
    warned("", &[], "root.a: {max: {gpu: 1}}", "Did you mean nvidia.com/gpu?");
    warned("", &[], "root.a: {childTemplate: {}}", "no effect while the queue is a Leaf");
    warned(
        "",
        &[],
        "root.a: {max: {cpu: 1}}",
        "default rule 2 (root.{namespace}) creates unlimited dynamic queues",
    );
    for shadowing in [
        "{queue: root.a}",
        r#"{queue: "root.{user}", final: true}"#,
        r#"{queue: "root.{namespace}", create: Leaf}"#,
    ] {
        warned(
            "root.a: {}",
            &[],
            &rules(&format!(r#"{shadowing}, {{queue: "{{requested}}"}}"#)),
            "rule 2 ({requested}) can never be reached",
        );
    }
    warned("root.a: {}", &[], &rules("{queue: root.a, when: {}}"), "its when names nobody");

    let nodes = Usage { node_resources: ["cpu".into(), "amd.com/gpu".into()].into(), ..Usage::default() };
    let found =
        validate(&configuration("root: {max: {gpu: 1, amd.com/gpu: 1, example.com/fpga: 1}}"), &nodes);
    assert!(
        matches!(&found[..], [fpga, gpu] if fpga.message.contains("until one does") && gpu.message.contains("amd.com/gpu?")),
        "{found:#?}"
    );
}

#[test]
fn a_sound_change_draws_no_word_about_other_objects() {
    let before = format!(
        "root.implicit.a: {{max: {{cpu: 1}}}}, root.b: {{submitters: {{}}}}, {}",
        rules(r#"{queue: root.b}, {queue: "{requested}"}"#)
    );
    assert_eq!(findings(&before, &[], "root: {max: {cpu: 4}}"), []);
}
