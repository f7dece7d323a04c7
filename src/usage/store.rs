//! The ConfigMaps that hold the account. Each is whole in itself, so writing one again never counts anything twice.

use std::io::{self, BufWriter, Read};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use jiff::civil::Date;
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{
    Api, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};
use serde::{Serialize, de::DeserializeOwned};
use tracing::warn;

use super::archive::DAYS_KEPT;
use crate::{
    cluster::{Notice, ObjectId, Regarding, Shared, deadline, describe},
    model::start_of,
};

/// The open days, and what budgets and fair shares have counted.
pub const CURRENT: &str = "larch-usage";
/// What the jobs that have not ended have used.
pub const JOBS: &str = "larch-usage-jobs";
/// How the latest pods that Larch preempted or ended at a limit came to their end.
pub const POD_ENDS: &str = "larch-usage-pod-ends";
/// On the object of each closed day, with its date.
const DAY_LABEL: &str = "larch.dev/usage-day";
const FORMAT_KEY: &str = "format";
/// Raised when an older Larch would misread an object. Adding a field with a default does not need it.
const FORMAT: &str = "1";
const DATA_KEY: &str = "usage.json.gz";
/// A ConfigMap holds 1 MiB.
const MAX_COMPRESSED: usize = 1_000_000;
const MAX_EXPANDED: usize = 64 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("this replica no longer leads")]
    NotLeading,
    #[error("it does not fit the 1 MiB of a ConfigMap")]
    TooLarge,
}

/// The days take turns in a fixed set of objects, so that their number is bounded and none has to be deleted.
pub fn name_of_day(day: Date) -> String {
    let number = start_of(day).as_second().div_euclid(24 * 3600);
    format!("{CURRENT}-day-{:03}", number.rem_euclid(DAYS_KEPT.into()))
}

/// Compresses the largest value that fits. `at_most` makes one of so many items, and is first asked for `limit`.
pub fn encode<T: Serialize>(
    mut limit: usize,
    at_most: impl Fn(usize) -> T,
) -> Result<(T, Vec<u8>), SaveError> {
    loop {
        let value = at_most(limit);
        let (bytes, expanded) = compress(&value).expect("every key is text, and the output is in memory");
        if bytes.len() <= MAX_COMPRESSED && expanded <= MAX_EXPANDED {
            return Ok((value, bytes));
        } else if limit == 0 {
            return Err(SaveError::TooLarge);
        }
        limit = limit * MAX_COMPRESSED / bytes.len().max(MAX_COMPRESSED) * 3 / 4;
    }
}

/// Returns the length of the JSON too. That is never held whole, since it can take many megabytes.
fn compress(value: &impl Serialize) -> io::Result<(Vec<u8>, usize)> {
    let mut json = BufWriter::new(GzEncoder::new(Vec::new(), Compression::new(3)));
    serde_json::to_writer(&mut json, value)?;
    let bytes = json.into_inner()?.finish()?;
    // The format ends with the length of what was compressed.
    let length = bytes.last_chunk().map_or(0, |end| u32::from_le_bytes(*end) as usize);
    Ok((bytes, length))
}

pub fn expand<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let mut json = Vec::new();
    GzDecoder::new(bytes)
        .take(MAX_EXPANDED as u64)
        .read_to_end(&mut json)
        .map_err(|error| error.to_string())?;
    serde_json::from_slice(&json).map_err(|error| error.to_string())
}

fn decode<T: DeserializeOwned>(map: &ConfigMap) -> Result<T, String> {
    let format = map.data.as_ref().and_then(|data| data.get(FORMAT_KEY)).map_or("", String::as_str);
    if format != FORMAT {
        return Err(format!(
            "it is in format {format:.20?}, and this version of Larch reads format {FORMAT}"
        ));
    }
    expand(map.binary_data.as_ref().and_then(|data| data.get(DATA_KEY)).map_or(&[][..], |bytes| &bytes.0))
}

pub enum Found<T> {
    Whole(T),
    Missing,
    /// It has been copied and reported, and may be overwritten.
    Damaged,
}

impl<T> Found<T> {
    pub fn whole(self) -> Option<T> {
        if let Self::Whole(value) = self { Some(value) } else { None }
    }
}

pub struct Store {
    api: Api<ConfigMap>,
    shared: Shared,
}

impl Store {
    pub fn new(shared: &Shared) -> Self {
        Self { api: Api::namespaced(shared.client.clone(), &shared.namespace), shared: shared.clone() }
    }

    /// The closed days that have an object, the newest first.
    pub async fn days(&self) -> kube::Result<Vec<Date>> {
        let list = deadline(self.api.list_metadata(&ListParams::default().labels(DAY_LABEL))).await?;
        let mut days: Vec<Date> = (list.items.iter())
            .filter_map(|it| {
                it.labels().get(DAY_LABEL)?.parse().ok().filter(|day| name_of_day(*day) == it.name_any())
            })
            .collect();
        days.sort_unstable_by(|a, b| b.cmp(a));
        Ok(days)
    }

    pub async fn read<T: DeserializeOwned + Send + 'static>(&self, name: &str) -> kube::Result<Found<T>> {
        let Some(map) = deadline(self.api.get_opt(name)).await? else { return Ok(Found::Missing) };
        match off_thread(move || (decode(&map), map)).await {
            (Ok(value), _) => Ok(Found::Whole(value)),
            (Err(fault), map) => {
                self.set_aside(map, &fault).await;
                Ok(Found::Damaged)
            }
        }
    }

    async fn set_aside(&self, map: ConfigMap, fault: &str) {
        let (name, uid) = (map.name_any(), map.uid());
        let copy = format!("{name}-damaged");
        let outcome = match self.swap(ConfigMap { metadata: metadata(&copy), immutable: None, ..map }).await {
            Ok(()) => format!("It is set aside as {copy}"),
            Err(error) => format!("It could not be set aside ({})", describe(&error)),
        };
        let note =
            format!("The ConfigMap {name} is damaged: {fault:.300}. {outcome}, and usage goes on without it");
        warn!("{note}");
        self.shared.stats.usage_objects_damaged.inc();
        let namespace = Some(self.shared.namespace.as_str().into());
        let object = ObjectId {
            api_version: "v1",
            kind: "ConfigMap",
            namespace,
            name: name.into(),
            uid: uid.map(Into::into),
        };
        let regarding = Regarding::Object(Box::new(object));
        self.shared.recorder.record(Notice {
            regarding,
            is_warning: true,
            reason: "UsageDamaged",
            action: "ReadUsage",
            note,
        });
    }

    pub async fn write(&self, name: &str, bytes: Vec<u8>) -> Result<(), SaveError> {
        self.swap(object(name, bytes)).await
    }

    pub async fn write_day(&self, day: Date, bytes: Vec<u8>) -> Result<(), SaveError> {
        let mut map = object(&name_of_day(day), bytes);
        map.labels_mut().insert(DAY_LABEL.to_owned(), day.to_string());
        self.swap(map).await
    }

    /// Replaces the version that was stored while this replica led. If a later leader has written since, the
    /// API server refuses, however long the request was on its way.
    async fn swap(&self, mut map: ConfigMap) -> Result<(), SaveError> {
        let (name, term) = (map.name_any(), self.shared.leadership.borrow().term);
        let stored = deadline(self.api.get_metadata_opt(&name)).await?;
        if !self.shared.leadership.borrow().leads_in(term) {
            return Err(SaveError::NotLeading);
        }
        map.metadata.resource_version = stored.and_then(|stored| stored.metadata.resource_version);
        match map.metadata.resource_version {
            Some(_) => deadline(self.api.replace(&name, &PostParams::default(), &map)).await?,
            None => deadline(self.api.create(&PostParams::default(), &map)).await?,
        };
        Ok(())
    }
}

fn metadata(name: &str) -> ObjectMeta {
    let labels = [("app.kubernetes.io/managed-by".to_owned(), "larch".to_owned())];
    ObjectMeta { name: Some(name.to_owned()), labels: Some(labels.into()), ..ObjectMeta::default() }
}

fn object(name: &str, bytes: Vec<u8>) -> ConfigMap {
    ConfigMap {
        metadata: metadata(name),
        data: Some([(FORMAT_KEY.to_owned(), FORMAT.to_owned())].into()),
        binary_data: Some([(DATA_KEY.to_owned(), ByteString(bytes))].into()),
        immutable: None,
    }
}

/// Runs a long computation where it delays no other task.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
