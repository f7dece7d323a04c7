use serde_json::{Value, json};

use super::*;
use crate::{
    model::{Identity, Labels, Namespace},
    policy::{Applicant, Tree},
};

/// A `queues.yaml` with one partition, whose other fields are `fields`.
fn file(fields: &str) -> String {
    let indented: String = fields.lines().map(|line| format!("  {line}\n")).collect();
    format!("partitions:\n- name: default\n{indented}")
}

fn imported(fields: &str) -> Import {
    import(file(fields).as_bytes()).unwrap()
}

fn faults(fields: &str) -> String {
    import(file(fields).as_bytes()).unwrap_err().to_string()
}

impl Import {
    /// As it is printed.
    fn spec(&self, name: &str) -> Value {
        let objects: Vec<Value> = serde_saphyr::from_multiple(&self.to_yaml().unwrap()).unwrap();
        objects.into_iter().find(|object| object["metadata"]["name"] == name).unwrap()["spec"].take()
    }

    /// `who` is a user and then groups.
    fn place(&self, who: &str, namespace: &str, requested: Option<&str>) -> Option<String> {
        let mut names = who.split(' ').map(Name::from);
        let identity = Identity { user: names.next().unwrap(), groups: names.collect() };
        let (name, parent) =
            namespace.split_once(" in ").map_or((namespace, None), |(name, it)| (name, Some(it)));
        let annotations =
            parent.map(|parent| ("yunikorn.apache.org/parentqueue", parent)).into_iter().collect();
        let namespace = Namespace { name: name.into(), annotations, ..Namespace::default() };
        let applicant = Applicant {
            identity: &identity,
            namespace: &namespace,
            pod_labels: &Labels::default(),
            requested,
        };
        Tree::new(self.configuration.clone()).place(&applicant).ok().map(|path| path.to_string())
    }

    #[track_caller]
    fn assert_warns(&self, words: &[&str]) {
        let warnings = self.warnings.join("\n");
        for word in words {
            assert!(warnings.contains(word), "no {word:?} in:\n{warnings}");
        }
    }
}

#[test]
fn a_plain_queue_carries_over_with_no_warning() {
    let import = imported(
        "queues:
- name: root
  submitacl: '*'
  queues:
  - name: Batch
    maxapplications: 3
    resources: {guaranteed: {vcore: 500m, memory: 1 Gi}, max: {vcore: 4, nvidia.com/gpu: 0}}
    properties:
      application.sort.policy: fair
      priority.policy: Fence
      priority.offset: -5
      preemption.policy: disabled
      preemption.delay: 90s
    limits:
    - {limit: , users: [ana, '*'], maxresources: {vcore: 1}}",
    );
    assert_eq!(import.warnings, [""; 0]);
    let spec = &import.configuration.queues[&"root.batch".parse().unwrap()];
    assert_eq!(spec.preemption.delay, Some(std::time::Duration::from_secs(90)));
    let spec = import.spec("root.batch");
    assert_eq!(spec["guaranteed"], json!({"cpu": "500m", "memory": "1Gi"}));
    assert_eq!(spec["max"], json!({"cpu": 4, "nvidia.com/gpu": 0}));
    assert_eq!(spec["limits"], json!([{"users": ["ana", "*"], "max": {"cpu": 1}}]));
    assert_eq!(spec["priority"], json!({"fence": true, "offset": -5}));
    assert_eq!([&spec["order"], &spec["preemption"]["policy"]], ["Fair", "Disabled"]);
    assert_eq!(spec["maxApplications"], 3);
}

#[test]
fn names_that_no_object_can_have_still_answer_to_their_old_spelling() {
    let import = imported(
        "placementrules: [{name: provided}, {name: user}, {name: fixed, value: root.Team_A.x_y}]
queues:
- name: root
  submitacl: '*'
  queues:
  - {name: Team_A, queues: [{name: x_y}]}
  - name: team-a
  - name: ana_dot_b@corp",
    );
    assert_eq!(import.place("bo", "n", Some("root.Team_A.x_y")).unwrap(), "root.team-a-2.x-y");
    assert_eq!(import.place("bo", "n", Some("team-a")).unwrap(), "root.team-a");
    assert_eq!(import.place("ana.b@corp", "n", None).unwrap(), "root.ana-dot-b-corp");
    assert_eq!(import.place("bo", "n", None).unwrap(), "root.team-a-2.x-y");
    import.assert_warns(&["root.team-a-2: is the new name of Team_A"]);
}

#[test]
fn acls_admit_the_same_people_and_no_acl_admits_nobody() {
    let import = imported(
        "queues:
- {name: a, submitacl: 'ana,nobody', adminacl: ' ops'}
- {name: b}",
    );
    for (who, admitted) in [("ana", true), ("bo ops", true), ("system:anonymous", true), ("ops", false)] {
        assert_eq!(import.place(who, "n", Some("root.a")).is_some(), admitted, "{who}");
        assert_eq!(import.place(who, "n", Some("root.b")), None);
    }
    import.assert_warns(&["root.b: no ACL"]);
}

#[test]
fn nested_rules_place_as_they_did() {
    let import = imported(
        "placementrules:
- {name: Provided, create: true, parent: {name: user, create: true}}
- name: tag
  value: namespace
  create: true
  parent: {name: tag, value: namespace.parentqueue}
- name: user
  create: true
  filter: {groups: ['dev*']}
  parent: {name: fixed, value: people, filter: {type: deny, users: [eve, mal]}}
queues:
- name: root
  submitacl: '*'
  queues: [{name: people, parent: true}, {name: prod, parent: true}, {name: default}]",
    );
    for (who, namespace, requested, queue) in [
        ("ana", "n", Some("mine"), "root.ana.mine"),
        ("ana", "n", Some("root.x.y"), "root.x.y"),
        ("ana", "pay in root.prod", None, "root.prod.pay"),
        ("ana", "pay in missing", None, "root.default"),
        ("a.b video", "n", None, "root.people.a_dot_b"),
        ("eve dev", "n", None, "root.default"),
    ] {
        assert_eq!(import.place(who, namespace, requested).as_deref(), Some(queue));
    }
}

#[test]
fn templates_are_fitted_and_shielded_from_inherited_properties() {
    let import = imported(
        "placementrules: [{name: provided, create: true}]
queues:
- name: root
  submitacl: '*'
  childtemplate: {resources: {max: {vcore: 20}}}
  queues:
  - {name: small, parent: true, resources: {max: {vcore: 2}}, properties: {application.sort.policy: fair}}
  - {name: plain, parent: true}",
    );
    assert_eq!(import.spec("root.small")["childTemplate"], json!({"max": {"cpu": 2}, "order": "Fifo"}));
    assert_eq!(import.spec("root.plain"), json!({"type": "Parent"}));
    import.assert_warns(&["root.small: childtemplate: is lowered"]);
}

#[test]
fn whatever_is_left_out_is_named() {
    let import = imported(
        "statedumpfilepath: /etc/passwd
usergroupresolver: {type: ldap}
placementrules: [{name: tag, value: team}, {name: user, filter: {type: deny}}]
queues:
- name: a
  submitacl: '*'
  resources: {max: {cpu: 4, nvidia.com/gpu: 0}, guaranteed: {memory: 1000}}
  childtemplate: {maxapplications: 1}
  properties: {colour: red, priority.offset: high, quota.preemption.delay: 1m, application.unschedasks.backoff: 5}",
    );
    import.assert_warns(&[
        "statedumpfilepath is ignored",
        "ldap",
        "no pod has the tag team",
        "lets nobody through",
        "cpu is left out",
        "all zeros",
        "memory 1000 is read as bytes",
        "childtemplate is left out",
        "colour",
        "\"high\"",
        "quotapreemptionenabled",
        "application.unschedasks.backoff",
    ]);
    assert_eq!(import.spec("root.a")["max"], Value::Null);
}

#[test]
fn every_fault_is_named_in_one_run() {
    let message = faults(
        "placementrules: [{name: guess}]
queues:
- name: top
  resources: {max: {memory: 5GB}}
  limits:
  - {groups: ['*'], maxapplications: 9}
  - {groups: [ops], maxapplications: 2}
  - {users: [ana], maxapplications: 4}
  queues:
  - {name: low, limits: [{users: [ana], maxapplications: 7}]}
  - {name: LOW}
  - {name: a.b}",
    );
    for words in
        ["\"guess\" is not a rule", "\"5GB\"", "before group ops", "two children", "\"a.b\"", "root.top.low"]
    {
        assert!(message.contains(words), "no {words:?} in {message}");
    }
    assert!(faults("queues: [{name: a, resource: {}}]").contains("resource"));
    assert!(import("partitions: [{name: é}]".as_bytes()).unwrap_err().to_string().contains("is named"));
    assert!(import(b"# nothing\n").unwrap_err().to_string().contains("empty"));
}

#[test]
fn a_config_map_gives_the_same_as_its_file_and_overrides_the_defaults() {
    let text = file("queues: [{name: a, submitacl: '*'}]");
    let map = |name, data| json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    let configs = map("yunikorn-configs", json!({"queues.yaml": text, "service.clusterId": "east"}));
    let defaults = map("yunikorn-defaults", json!({"queues.yaml": "partitions: []"}));
    let mut zip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut zip, text.as_bytes()).unwrap();
    let zipped = k8s_openapi::ByteString(zip.finish().unwrap());
    for source in [
        format!("{configs}\n---\n{defaults}"),
        json!({"replicaCount": 1, "yunikornDefaults": configs["data"]}).to_string(),
        configs["data"].to_string(),
        json!({"kind": "List", "items": [configs]}).to_string(),
        json!({"kind": "ConfigMap", "binaryData": {"queues.yaml.gz": zipped}}).to_string(),
        format!("\u{feff}---\r\n{}---\r\n", text.replace('\n', "\r\n")),
    ] {
        assert_eq!(
            import(source.as_bytes()).unwrap().configuration,
            import(text.as_bytes()).unwrap().configuration
        );
    }
    import(configs.to_string().as_bytes()).unwrap().assert_warns(&["usageReport.rmID"]);
}

#[test]
fn another_partition_gets_its_own_root() {
    let text = "partitions:
- name: GPU
  nodesortpolicy: {type: binpacking, resourceweights: {vcore: 4}}
  placementrules: [{name: fixed, value: root.train}]
  queues: [{name: train, submitacl: '*'}]";
    let import = import(text.as_bytes()).unwrap();
    let partition = &import.configuration.partitions["gpu"];
    assert_eq!(partition.placement_rules[0].queue, "gpu.train");
    assert_eq!(
        partition.node_order,
        NodeOrder { policy: NodePolicy::BinPack, weights: vec![(ResourceName::Cpu, 4.0)] }
    );
    import.assert_warns(&["nodeSelector"]);
}

#[test]
fn yunikorns_default_node_order_is_written_out() {
    let import = import(b"partitions: [{name: default, queues: [{name: root, submitacl: '*'}]}]").unwrap();
    assert!(import.to_yaml().unwrap().contains("policy: Spread"));
}

#[test]
fn a_file_that_cannot_be_read_is_refused_with_its_cause() {
    let plain = file("queues: [{name: root}]");
    let misspelled =
        json!({"kind": "Configmap", "metadata": {"name": "queues"}, "data": {"queues.yaml": plain}});
    for (text, cause) in [
        (format!("```yaml\n{plain}```\n"), "code fence"),
        (plain.replace(": ", ":\u{a0}"), "no-break spaces"),
        (misspelled.to_string(), "Configmap queues: is left out"),
    ] {
        let error = import(text.as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn helm_values_give_their_queues_wherever_the_chart_is() {
    let text = file("queues: [{name: a, submitacl: '*'}]");
    let chart = json!({"replicaCount": 1, "yunikornDefaults": {"queues.yaml": text, "log.level": 0}});
    for (values, path) in [
        (
            json!({"yunikorn": chart, "kind": "Deployment", "data": {"size": {"gib": 1}}}),
            "yunikorn.yunikornDefaults",
        ),
        (json!({"platform": {"scheduler": chart}}), "platform.scheduler.yunikornDefaults"),
        (json!({"yunikorn": {"configuration": text}}), "yunikorn.configuration"),
        (json!({"configuration": text, "yunikornDefaults": {}}), "yunikornDefaults"),
    ] {
        let imported = import(values.to_string().as_bytes()).unwrap();
        assert_eq!(imported.configuration, import(text.as_bytes()).unwrap().configuration);
        imported.assert_warns(&[path]);
    }
}

#[test]
fn values_that_define_no_queues_give_the_built_in_configuration_and_say_so() {
    for text in [
        "embedAdmissionController: false",
        "yunikornDefaults:",
        "yunikornDefaults: {service.clusterId: east, queues.yaml: ''}",
        "yunikorn: {enabled: true}\nkafka: {partitions: 3}",
        "yunikorn:\n  yunikornDefaults: {}",
        "{}",
        "USER-SUPPLIED VALUES:\nnull\n",
        "{kind: ConfigMap, metadata: {name: yunikorn-defaults}}",
    ] {
        let imported = import(text.as_bytes()).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(imported.place("ana", "team", None).as_deref(), Some("root.team"), "{text}");
        imported.assert_warns(&["built-in configuration"]);
    }
}

#[test]
fn queues_in_the_wrong_place_are_not_taken_for_none() {
    let text = file("queues: [{name: a}]");
    let defaults = json!({"yunikornDefaults": {"queues.yaml": text}});
    for (values, cause) in [
        (
            json!({"yunikorn": {"yunikornDefault": {"queues.yaml": text}}}),
            "yunikorn.yunikornDefault.queues.yaml",
        ),
        (json!({"yunikornDefaults": {"queue.yaml": text}}), "queue.yaml looks like queues"),
        (json!({"yunikorn": {"partitions": [{"queues": []}]}}), "yunikorn.partitions"),
        (json!({"yunikornDefaults": {"queues.yaml": {"partitions": []}}}), "queues.yaml: |"),
        (json!({"a": defaults, "b": defaults}), "both a.yunikornDefaults and b.yunikornDefaults"),
        (json!({"kind": "ConfigMap", "metadata": {"name": "other"}}), "none is yunikorn-configs"),
        (json!({"partition": []}), "unknown field"),
    ] {
        let error = import(values.to_string().as_bytes()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
