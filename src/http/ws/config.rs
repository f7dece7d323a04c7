//! The routes about the configuration.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, header},
    response::Response,
    routing::{get, post},
};
use serde_json::{Map, Value, json};

use super::{Call, Refusal, Routes, Store, partition, queues::properties_in_force, texts};
use crate::{
    http::{
        Context,
        reply::{JSON, encode_json, sha256, typed},
    },
    model::{
        Quota,
        config::{Create, PlacementRule, QueueType},
    },
    policy::{Origin, PartitionPolicy, QueuePolicy},
    yunikorn::{
        import, node_sort_policy, resource_key,
        rest::{FilterInfo, RuleInfo, Verdict},
    },
};

pub fn add(routes: &mut Routes) {
    let summary = "The tree in the shape of queues.yaml: YAML, or JSON if the request accepts that";
    routes.handler::<Map<String, Value>>("get", "/ws/v1/config", summary, get(config));
    let summary = "Whether `larch import` would take a queues.yaml. It changes nothing";
    routes.handler::<Verdict>("post", "/ws/v1/validate-conf", summary, post(validate));
}

pub fn rules(store: &Store, call: &Call) -> Result<Vec<RuleInfo>, Refusal> {
    let policy = store.tree.partition(&partition(store, call)?.name);
    Ok(policy.into_iter().flat_map(PartitionPolicy::placement_rules).map(rule).collect())
}

fn rule(rule: &PlacementRule) -> RuleInfo {
    let variable = rule.queue.strip_suffix('}').and_then(|rest| Some(rest.rsplit_once('{')?.1));
    let mut parameters =
        vec![("create", (rule.create != Create::Never).to_string()), ("queue", rule.queue.clone())];
    let name = match variable {
        None => "fixed",
        Some("requested") => "provided",
        Some("user") => "user",
        Some(tag) => {
            parameters.push(("tagName", tag.to_owned()));
            "tag"
        }
    };
    let filter =
        rule.when.as_ref().map(|when| ("allow", when)).or(rule.unless.as_ref().map(|it| ("deny", it)));
    RuleInfo {
        name,
        parameters: parameters.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
        filter: filter.map(|(r#type, audience)| FilterInfo {
            r#type,
            user_list: texts(&audience.users),
            group_list: texts(&audience.groups),
            namespace_list: texts(&audience.namespaces),
        }),
    }
}

async fn config(State(context): State<Arc<Context>>, headers: HeaderMap) -> Result<Response, Refusal> {
    let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    let as_json = accepted.is_some_and(|types| types.contains("application/json"));
    let build = move |store: &Store| Ok(Outline { store, capitals: as_json }.document());
    let encode = move |document| match as_json {
        true => encode_json(document),
        false => serde_saphyr::to_string(&document).map(Bytes::from).map_err(Refusal::internal),
    };
    let body = context.render(format!("config {as_json}"), build, encode).await?;
    Ok(typed(if as_json { JSON } else { "application/x-yaml; charset=utf-8" }, body))
}

/// The part of the configuration that YuniKorn's shape can hold.
struct Outline<'a> {
    store: &'a Store,
    /// YuniKorn's field names have capitals in JSON, and none in YAML.
    capitals: bool,
}

impl Outline<'_> {
    fn document(&self) -> Value {
        let configuration = serde_json::to_vec(self.store.tree.configuration()).unwrap_or_default();
        self.object([
            ("Partitions", self.store.tree.partitions().map(|partition| self.partition(partition)).collect()),
            ("Checksum", sha256(&configuration).into()),
        ])
    }

    fn partition(&self, partition: &PartitionPolicy) -> Value {
        let order = node_sort_policy(partition.node_order.policy);
        let root = self.store.queue(&partition.root);
        self.object([
            ("Name", json!(partition.name)),
            ("Queues", root.map(|root| self.queue(&root.policy)).into_iter().collect()),
            ("Preemption", self.object([("Enabled", partition.preemption.into())])),
            ("NodeSortPolicy", self.object([("Type", order.into())])),
        ])
    }

    fn queue(&self, queue: &QueuePolicy) -> Value {
        let quantities = |quota: &Quota| {
            quota.iter().map(|(name, amount)| (resource_key(name), name.format(amount))).collect::<Value>()
        };
        let children =
            self.store.children(&queue.path).filter(|child| child.policy.origin != Origin::Dynamic);
        let resources = [("Guaranteed", quantities(&queue.guaranteed)), ("Max", quantities(&queue.max))];
        self.object([
            ("Name", if queue.path.is_root() { "root" } else { queue.path.last_segment() }.into()),
            ("Parent", (queue.kind == QueueType::Parent).into()),
            ("Resources", self.object(resources)),
            ("MaxApplications", queue.max_applications.unwrap_or(0).into()),
            ("Properties", json!(properties_in_force(queue))),
            ("Queues", children.map(|child| self.queue(&child.policy)).collect()),
        ])
    }

    fn object<const N: usize>(&self, fields: [(&str, Value); N]) -> Value {
        let spell = |name: &str| if self.capitals { name.to_owned() } else { name.to_ascii_lowercase() };
        fields.into_iter().map(|(name, value)| (spell(name), value)).collect()
    }
}

async fn validate(State(context): State<Arc<Context>>, body: Bytes) -> Result<Response, Refusal> {
    let key = format!("validate {}", sha256(&body));
    let judge = move || {
        let reason = import::import(&body).err().map(|error| error.to_string());
        encode_json(Verdict { allowed: reason.is_none(), reason: reason.unwrap_or_default() })
    };
    Ok(typed(JSON, context.recent.get_or_make(key, async { Ok(judge) }).await?))
}
