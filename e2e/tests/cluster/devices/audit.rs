//! Judges allocations from the API objects alone. It shares no code with Larch.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use e2e::Cluster;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;

pub fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

fn fields(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

pub fn results(claim: &Value) -> impl Iterator<Item = &Value> + Clone {
    items(&claim["status"]["allocation"]["devices"]["results"])
}

/// The tests write quantities as whole numbers, in Gi or without a suffix.
pub fn number(quantity: &Value) -> Option<u64> {
    let text = quantity.as_str()?;
    text.strip_suffix("Gi").map_or_else(|| text.parse().ok(), |it| Some(it.parse::<u64>().ok()? << 30))
}

pub fn api(cluster: &Cluster, kind: &str) -> Api<DynamicObject> {
    Api::all_with(
        cluster.client(),
        &ApiResource::from_gvk(&GroupVersionKind::gvk("resource.k8s.io", "v1", kind)),
    )
}

pub async fn list(cluster: &Cluster, kind: &str) -> Result<Vec<Value>> {
    api(cluster, kind)
        .list(&Default::default())
        .await?
        .iter()
        .map(|it| Ok(serde_json::to_value(it)?))
        .collect()
}

/// The slices of a cluster.
pub struct Stock(pub Vec<Value>);

/// A device, with the `spec` of its slice.
type Offer<'a> = (&'a Value, &'a Value);

/// Whether the class or the selector of this name or text selects a device of a driver.
pub type Selects = fn(&str, &str, &Value) -> bool;

impl Stock {
    fn offers<'a>(&'a self, keep: impl Fn(&&Value) -> bool + Copy) -> impl Iterator<Item = Offer<'a>> {
        let specs = move || self.0.iter().map(|slice| &slice["spec"]).filter(keep);
        let is_newest = move |spec: &&Value| {
            let mut peers = specs()
                .filter(|it| it["driver"] == spec["driver"] && it["pool"]["name"] == spec["pool"]["name"]);
            peers.all(|it| it["pool"]["generation"].as_i64() <= spec["pool"]["generation"].as_i64())
        };
        specs().filter(is_newest).flat_map(|spec| items(&spec["devices"]).map(move |device| (device, spec)))
    }

    fn offer(&self, result: &Value) -> Result<Offer<'_>> {
        let mut offers =
            self.offers(|spec| spec["driver"] == result["driver"] && spec["pool"]["name"] == result["pool"]);
        offers
            .find(|(device, _)| device["name"] == result["device"])
            .with_context(|| format!("there is no device {result}"))
    }

    /// No device is given twice, and no capacity or counter is overdrawn.
    pub fn check_use<'a>(&self, claims: impl IntoIterator<Item = &'a Value>) -> Result<()> {
        let (mut in_use, mut taken) = (BTreeSet::new(), BTreeMap::<String, u64>::new());
        let mut take = |what: String, amount: &Value, size: &Value| {
            let sum = taken.entry(what.clone()).or_default();
            *sum += number(amount).with_context(|| format!("{what} has no amount"))?;
            ensure!(Some(*sum) <= number(&size["value"]), "{what} is overdrawn");
            Ok(())
        };
        for result in claims.into_iter().flat_map(results).filter(|it| it["adminAccess"] != true) {
            let (device, spec) = self.offer(result)?;
            let pool = format!("{} {}", result["driver"], result["pool"]);
            let (is_first, is_shared) = (
                in_use.insert(format!("{pool} {}", device["name"])),
                device["allowMultipleAllocations"] == true,
            );
            ensure!(is_first || is_shared, "{pool} {} is given twice", device["name"]);
            ensure!(is_shared == result["shareID"].is_string(), "{result} has the wrong kind of share");
            for (name, size) in fields(&device["capacity"]).filter(|_| is_shared) {
                take(format!("{pool} {} {name}", device["name"]), &result["consumedCapacity"][name], size)?;
            }
            for set in items(&device["consumesCounters"]).filter(|_| is_first) {
                let sizes = items(&spec["sharedCounters"])
                    .find(|it| it["name"] == set["counterSet"])
                    .context("no counters")?;
                for (name, amount) in fields(&set["counters"]) {
                    take(
                        format!("{pool} {} {name}", set["counterSet"]),
                        &amount["value"],
                        &sizes["counters"][name],
                    )?;
                }
            }
        }
        Ok(())
    }

    /// A claim has what it asks for, and only that, for a pod on a node, which is given as its labels and name.
    pub fn check_claim(&self, claim: &Value, node: &Value, selects: Selects) -> Result<()> {
        let spec = &claim["spec"]["devices"];
        ensure!(allows(&claim["status"]["allocation"]["nodeSelector"], node), "the claim rules out its node");
        let mut met = 0;
        for request in items(&spec["requests"]) {
            let prefix = request["name"].as_str().unwrap_or_default();
            let got: Vec<_> = results(claim)
                .filter(|it| it["request"].as_str().and_then(|it| it.split('/').next()) == Some(prefix))
                .collect();
            let name = &got.first().with_context(|| format!("{prefix} has nothing"))?["request"];
            let is_chosen =
                |it: &&Value| *name == format!("{prefix}/{}", it["name"].as_str().unwrap_or_default());
            let wanted = items(&request["firstAvailable"]).find(is_chosen).unwrap_or(&request["exactly"]);
            ensure!(got.iter().all(|it| it["request"] == *name), "{prefix} mixes alternatives");
            self.check_request(wanted, &got, node, selects).with_context(|| format!("in {name}"))?;
            met += got.len();
        }
        ensure!(met == results(claim).count(), "some result is for no request");
        for constraint in items(&spec["constraints"]) {
            let is_listed = |result: &&Value| {
                let name = result["request"].as_str().unwrap_or_default();
                constraint["requests"].is_null()
                    || items(&constraint["requests"])
                        .any(|it| it == name || it.as_str() == name.split('/').next())
            };
            let attribute = constraint["matchAttribute"]
                .as_str()
                .or(constraint["distinctAttribute"].as_str())
                .unwrap_or_default();
            let mut values = Vec::new();
            for result in results(claim).filter(is_listed) {
                let (device, spec) = self.offer(result)?;
                let short =
                    attribute.strip_prefix(&format!("{}/", spec["driver"].as_str().unwrap_or_default()));
                let value = device["attributes"].get(attribute).or_else(|| device["attributes"].get(short?));
                values.push(value.with_context(|| format!("{result} lacks {attribute}"))?.to_string());
            }
            let expected =
                if constraint["matchAttribute"].is_string() { values.len().min(1) } else { values.len() };
            ensure!(BTreeSet::from_iter(&values).len() == expected, "{values:?} break {constraint}");
        }
        Ok(())
    }

    fn check_request(&self, wanted: &Value, got: &[&Value], node: &Value, selects: Selects) -> Result<()> {
        let suits = |(device, spec): &Offer<'_>| {
            let texts = items(&wanted["selectors"])
                .map(|it| &it["cel"]["expression"])
                .chain([&wanted["deviceClassName"]]);
            let place = if spec["perDeviceNodeSelection"] == true { device } else { spec };
            (place["nodeName"].is_null() || place["nodeName"] == node["name"])
                && allows(&place["nodeSelector"], node)
                && texts
                    .filter_map(Value::as_str)
                    .all(|text| selects(text, spec["driver"].as_str().unwrap_or_default(), device))
                && fields(&wanted["capacity"]["requests"])
                    .all(|(name, it)| number(it) <= number(&device["capacity"][name]["value"]))
        };
        for result in got {
            let offer @ (device, _) = self.offer(result)?;
            ensure!(suits(&offer), "{result} does not suit");
            ensure!(
                (result["adminAccess"] == true) == (wanted["adminAccess"] == true),
                "{result} has the wrong access"
            );
            let is_tolerated = |taint: &Value| {
                items(&wanted["tolerations"]).any(|it| {
                    it["key"] == taint["key"] && (it["effect"].is_null() || it["effect"] == taint["effect"])
                })
            };
            ensure!(items(&device["taints"]).all(is_tolerated), "{result} is tainted");
            for (name, capacity) in
                fields(&device["capacity"]).filter(|_| device["allowMultipleAllocations"] == true)
            {
                let expected = amount_taken(capacity, number(&wanted["capacity"]["requests"][name]));
                ensure!(
                    number(&result["consumedCapacity"][name]) == expected,
                    "{result} should take {expected:?} of {name}"
                );
            }
        }
        if wanted["allocationMode"] == "All" {
            let mut whole = self
                .offers(|_| true)
                .filter(suits)
                .filter(|(device, _)| device["allowMultipleAllocations"] != true);
            ensure!(
                whole.all(|offer| got.iter().any(|it| self.offer(it).is_ok_and(|it| it == offer))),
                "it lacks some"
            );
        } else {
            ensure!(got.len() as u64 == wanted["count"].as_u64().unwrap_or(1), "it has {}", got.len());
        }
        Ok(())
    }
}

fn amount_taken(capacity: &Value, requested: Option<u64>) -> Option<u64> {
    let policy = &capacity["requestPolicy"];
    let Some(requested) = requested else { return number(&policy["default"]).or(number(&capacity["value"])) };
    match (number(&policy["validRange"]["min"]), number(&policy["validRange"]["step"])) {
        (Some(min), Some(step)) => (0..).map(|steps| min + steps * step).find(|it| *it >= requested),
        _ if policy["validValues"].is_array() => {
            items(&policy["validValues"]).filter_map(number).find(|it| *it >= requested)
        }
        _ => Some(requested),
    }
}

/// The tests' node selectors use only `In`.
fn allows(selector: &Value, node: &Value) -> bool {
    let has = |test: &Value, value: &Value| items(&test["values"]).any(|it| it == value);
    selector.is_null()
        || items(&selector["nodeSelectorTerms"]).any(|term| {
            items(&term["matchFields"]).all(|test| has(test, &node["name"]))
                && items(&term["matchExpressions"])
                    .all(|test| has(test, &node["labels"][test["key"].as_str().unwrap_or_default()]))
        })
}
