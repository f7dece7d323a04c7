//! The route behind `larch why`: pods that the engine holds are explained by it, and others by how they ended.

mod ended;
mod target;

use std::{collections::BTreeMap, sync::Arc};

use axum::{Json, extract::State, routing::get};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::ended::Ending;
use self::target::Target;
use super::{
    Context,
    api::{Page, Spending},
    jobs,
    reply::Refusal,
    routes::{Call, Routes},
};
use crate::{
    cluster::reason_while_paused,
    engine::{Engine, Explanation, PodState},
    model::{Name, ObjectRef, Timestamp, config::ObjectName},
    policy::Verdict,
    sim::estimate::Basis,
};

/// The most pods of one workload that are explained.
const EXPLAINED_PODS: usize = 20;

pub fn add(routes: &mut Routes) {
    let summary = "Why a pod, or each pod of a job or a controller, is where it is, or how it ended";
    routes.handler::<Page<Why>>("get", "/api/v1/why/{namespace}/{kind}/{name}", summary, get(why));
}

/// Why one pod is where it is.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Why {
    pub namespace: String,
    pub name: String,
    /// Absent for another scheduler's pod.
    pub application: Option<String>,
    pub user: Option<String>,
    /// Waiting, Reserved, Binding, Bound or Leaving; or for a pod that has ended, the outcome.
    pub state: String,
    pub node: Option<String>,
    pub request: BTreeMap<String, String>,
    pub queue: Option<String>,
    /// The queue is fixed by an earlier bind or a change of configuration, whatever the rules say now.
    pub pinned: bool,
    pub rules: Vec<Rule>,
    /// Among the waiting pods of its queue, from 1, in the order of their jobs' positions.
    pub place_in_line: Option<usize>,
    pub line_length: Option<usize>,
    /// When it is expected to be bound, if nothing new arrives.
    #[schemars(with = "Option<String>")]
    pub estimated_start: Option<Timestamp>,
    /// Declared or Guessed.
    #[schemars(with = "Option<String>")]
    pub estimate_basis: Option<Basis>,
    /// The reason of its `PodScheduled` condition.
    pub reason: Option<String>,
    /// The message of that condition.
    pub message: Option<String>,
    /// What would let it run.
    pub remedy: Option<String>,
    /// The jobs whose reservations the remedy speaks of, as namespace/name: those that the caller may see.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_the_way: Vec<String>,
    /// The budgets that its use counts against.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<Spending>,
    /// How it ended, or why it is being evicted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ending: Option<Ending>,
    /// How Larch ended the pod that had its name before, as a StatefulSet's pods do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predecessor: Option<Ending>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    pub placed: bool,
    pub outcome: String,
}

async fn why(State(context): State<Arc<Context>>, call: Call) -> Result<Json<Page<Why>>, Refusal> {
    let object = ObjectRef { namespace: call.text("namespace").into(), name: call.text("name").into() };
    let kind = call.text("kind");
    let readings = Target::readings(kind, &object);
    for target in &readings {
        let mut page = explain(&context, &call, target).await?;
        if !page.items.is_empty() {
            jobs::add_outlook(&context, &mut page.items).await;
            return Ok(Json(page));
        }
    }
    for target in &readings {
        let page = ended::pods(&context, target, &call.visible).await?;
        if !page.items.is_empty() {
            return Ok(Json(page));
        }
    }
    if let Some(job) = ended::job(&context, &readings, &call.visible).await {
        return Ok(Json(Page { total: 1, items: vec![job] }));
    }
    Err(Refusal::not_found(if kind.eq_ignore_ascii_case("pod") {
        format!(
            "Larch does not know pod {object}: it does not exist, ended too long ago, has a scheduling gate, or waits \
             for another scheduler"
        )
    } else {
        format!(
            "Larch has no pod of {kind} {object}: it has made none, or they ended too long ago, have a scheduling \
             gate, or are another scheduler's"
        )
    }))
}

/// The pods that the engine holds and, if there are any, those of the same workload that it lost on the way.
async fn explain(context: &Context, call: &Call, target: &Target) -> Result<Page<Why>, Refusal> {
    let (pods, owner_uid) = present_pods(context, target).await;
    if pods.is_empty() {
        return Ok(Page { total: 0, items: Vec::new() });
    }
    let total = pods.len();
    let explain = move |engine: &Engine, _| {
        pods.iter().take(EXPLAINED_PODS).filter_map(|pod| engine.explain(pod)).collect::<Vec<_>>()
    };
    let explanations = context.ask(explain).await?;
    let (held, places): (Vec<ObjectName>, Vec<_>) = {
        let store = context.store.read().await;
        let jobs = jobs::Jobs::new(&store, call.settings.paused, Timestamp::now());
        (
            store.held().cloned().collect(),
            explanations.iter().map(|it| jobs.place_of_pod(&it.pod.uid)).collect(),
        )
    };
    let records = context.usage.records();
    let mut items = Vec::new();
    for (mut explanation, place) in explanations.into_iter().zip(places) {
        note_held(&mut explanation, &held);
        if call.settings.paused && matches!(explanation.state, PodState::Waiting | PodState::Reserved) {
            explanation.reason = Some(reason_while_paused());
            explanation.remedy = Some("Remove that setting.".to_owned());
        }
        explanation.in_the_way.retain(|job| call.visible.includes(&job.namespace));
        let eviction = records.pod_ends().leaving(&explanation.pod.uid);
        let ending = eviction.map(|end| Ending { at: None, ..Ending::of(end, &call.visible) });
        let (place_in_line, line_length) = place.unzip();
        items.push(Why { ending, place_in_line, line_length, ..explanation.into() });
    }
    let mut lost = ended::latest_first(records.pod_ends().in_namespace(target.namespace()), target);
    if let (Target::Pod(_), [pod]) = (target, &mut items[..]) {
        let earlier = lost.first().filter(|end| end.is_caused_by_larch());
        pod.predecessor = earlier.map(|end| Ending::of(end, &call.visible));
        return Ok(Page { total, items });
    }
    lost.retain(|end| {
        !items.is_empty() && ended::is_mishap(end) && target.is_same_run(end, owner_uid.as_ref())
    });
    items.extend(lost.iter().take(EXPLAINED_PODS).map(|end| ended::why(end, &call.visible)));
    Ok(Page { total: total + lost.len(), items })
}

/// No edit of a Held object takes effect, and the one that the remedy asks for may be stored already.
fn note_held(explanation: &mut Explanation, held: &[ObjectName]) {
    let Explanation { remedy: Some(remedy), reason: Some(reason), queue, .. } = explanation else { return };
    let text = format!("{reason} {remedy}");
    let words: Vec<&str> =
        text.split_whitespace().map(|word| word.trim_end_matches(['.', ',', ':', ';'])).collect();
    for object in held {
        let (kind, name, is_on_path) = match object {
            ObjectName::Queue(path) => {
                ("queue", path.as_str(), queue.as_ref().is_some_and(|it| it.is_within(path)))
            }
            ObjectName::Partition(name) => {
                ("partition", name.as_str(), queue.as_ref().is_some_and(|it| it.partition() == name))
            }
        };
        if is_on_path || words.windows(2).any(|pair| pair == [kind, name]) {
            *remedy += &format!(
                " The {kind} {name} is Held: what is stored for it is not in force, and no edit of it will be until an \
                 administrator has corrected what `kubectl describe {kind} {name}` reports."
            );
        }
    }
}

/// Those that wait come first, and then the oldest. Also gives the UID of the newest one's controller.
async fn present_pods(context: &Context, target: &Target) -> (Vec<ObjectRef>, Option<Name>) {
    if let Target::Pod(pod) = target {
        return (vec![pod.clone()], None);
    }
    let store = context.store.read().await;
    let mut views: Vec<_> = store
        .pods
        .values()
        .map(|record| &record.view)
        .filter(|view| target.selects(&view.pod, view.application.as_deref()))
        .collect();
    let newest = views.iter().max_by_key(|view| &view.pod.id);
    let owner_uid = newest.and_then(|view| view.pod.workload.as_ref()?.owner_uid.clone());
    views.sort_unstable_by_key(|&view| (view.state != PodState::Waiting, &view.pod.id));
    let ids = views.into_iter().map(|view| &view.pod.id);
    (ids.map(|id| ObjectRef { namespace: id.namespace.clone(), name: id.name.clone() }).collect(), owner_uid)
}

impl From<Explanation> for Why {
    fn from(explanation: Explanation) -> Self {
        let Explanation { pod, application, reason, .. } = &explanation;
        Self {
            namespace: pod.namespace.to_string(),
            name: pod.name.to_string(),
            application: application.as_ref().map(|application| application.name.to_string()),
            user: application.as_ref().map(|application| application.user.to_string()),
            state: format!("{:?}", explanation.state),
            node: explanation.node.as_ref().map(ToString::to_string),
            request: explanation.request.to_quantities(),
            queue: explanation.queue.as_ref().map(ToString::to_string),
            pinned: explanation.pinned,
            rules: (explanation.rules.iter())
                .map(|rule| Rule {
                    placed: matches!(rule.verdict, Verdict::Placed(_)),
                    outcome: rule.to_string(),
                })
                .collect(),
            reason: reason.as_ref().map(|reason| reason.code().to_owned()),
            message: reason.as_ref().map(ToString::to_string),
            budgets: Spending::of(&explanation.budgets),
            in_the_way: explanation.in_the_way.iter().map(ToString::to_string).collect(),
            remedy: explanation.remedy,
            ..Self::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_remedy_says_which_of_the_objects_that_it_concerns_are_held() {
        let held = ["root.a", "root.a.b", "root.ab"].map(|path| ObjectName::Queue(path.parse().unwrap()));
        let held_for = |queue: Option<&str>, message: &str| {
            let pod = crate::model::PodId::default();
            let explanation = json!({"pod": pod, "state": "Waiting", "request": {}, "queue": queue, "rules": [],
                "pinned": false, "reason": {"NoQueue": message}, "remedy": ""});
            let mut explanation: Explanation = serde_json::from_value(explanation).unwrap();
            note_held(&mut explanation, &held);
            let remedy = explanation.remedy.unwrap();
            ["root.a", "root.a.b", "root.ab"]
                .map(|path| remedy.contains(&format!("The queue {path} is Held")))
        };
        assert_eq!(held_for(Some("root.a.c"), ""), [true, false, false]);
        assert_eq!(held_for(None, "queue root.ab is closed"), [false, false, true]);
    }
}
