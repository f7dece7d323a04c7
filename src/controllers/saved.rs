//! The accepted tree, saved whole in one ConfigMap, so that a crash never recovers half a change.

use std::{io::Read, sync::Arc};

use flate2::{
    Compression,
    read::{GzDecoder, GzEncoder},
};
use k8s_openapi::{ByteString, api::core::v1::ConfigMap};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use tracing::error;

use crate::{
    cluster::{deadline, describe},
    model::config::Configuration,
    policy::Accepted,
};

pub const NAME: &str = "larch-accepted";
const FORMAT_KEY: &str = "format";
/// Raised when an older Larch would misread the tree. Adding a field with a default does not need it.
const FORMAT: &str = "1";
const TREE_KEY: &str = "tree.json.gz";
/// A ConfigMap holds 1 MiB.
const MAX_COMPRESSED: usize = 1_000_000;
const MAX_EXPANDED: usize = 128 << 20;

#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    #[error("cannot reach the ConfigMap {NAME}")]
    Api(#[from] kube::Error),
    #[error("the ConfigMap {NAME} cannot be written")]
    Write(#[source] kube::Error),
    #[error("the ConfigMap {NAME} is in format {0:?}, and this version of Larch reads format {FORMAT}")]
    Format(String),
    #[error("the ConfigMap {NAME} does not hold a compressed tree")]
    Compression(#[from] std::io::Error),
    #[error("the ConfigMap {NAME} holds a damaged tree")]
    Json(#[from] serde_json::Error),
    #[error(
        "the tree would be too large for the ConfigMap {NAME}, which holds 1 MiB of it compressed; shorten the longest lists, or delete queues"
    )]
    TooLarge,
}

/// The configuration in force, or `None` if no Larch has run in `namespace`.
pub async fn load_accepted(client: Client, namespace: &str) -> Result<Option<Configuration>, SavedError> {
    let found = deadline(Api::<ConfigMap>::namespaced(client, namespace).get_opt(NAME)).await?;
    found.map(|found| Ok(decode(&found)?.configuration)).transpose()
}

fn decode(map: &ConfigMap) -> Result<Accepted, SavedError> {
    let format = map.data.as_ref().and_then(|data| data.get(FORMAT_KEY)).cloned().unwrap_or_default();
    if format != FORMAT {
        return Err(SavedError::Format(format));
    }
    let bytes =
        map.binary_data.as_ref().and_then(|data| data.get(TREE_KEY)).map_or(&[][..], |bytes| &bytes.0);
    let mut json = Vec::new();
    GzDecoder::new(bytes).take(MAX_EXPANDED as u64).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

pub fn encode(accepted: &Accepted) -> Result<ConfigMap, SavedError> {
    let json = serde_json::to_vec(accepted)?;
    let mut bytes = Vec::new();
    GzEncoder::new(json.as_slice(), Compression::new(3)).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_COMPRESSED || json.len() > MAX_EXPANDED {
        return Err(SavedError::TooLarge);
    }
    Ok(ConfigMap {
        metadata: ObjectMeta {
            name: Some(NAME.to_owned()),
            labels: Some([("app.kubernetes.io/managed-by".to_owned(), "larch".to_owned())].into()),
            ..ObjectMeta::default()
        },
        data: Some([(FORMAT_KEY.to_owned(), FORMAT.to_owned())].into()),
        binary_data: Some([(TREE_KEY.to_owned(), ByteString(bytes))].into()),
        immutable: None,
    })
}

/// The ConfigMap, as this replica last saw it.
pub struct SavedTree {
    api: Api<ConfigMap>,
    /// `None` if it does not exist.
    version: Option<String>,
    /// `None` too if it cannot be decoded.
    tree: Option<Arc<Accepted>>,
    /// The last write failed. It may have landed all the same, or have met a newer version.
    is_in_doubt: bool,
}

impl SavedTree {
    pub fn new(api: Api<ConfigMap>) -> Self {
        Self { api, version: None, tree: None, is_in_doubt: false }
    }

    pub fn tree(&self) -> Option<&Arc<Accepted>> {
        self.tree.as_ref()
    }

    /// Whether the watch shows a version that a read or a write has already told of.
    pub fn has_seen(&self, map: &ConfigMap) -> bool {
        let number = |version: &Option<String>| version.as_ref()?.parse::<u64>().ok();
        number(&map.metadata.resource_version).is_some_and(|shown| Some(shown) <= number(&self.version))
    }

    pub fn record(&mut self, map: Option<&ConfigMap>) {
        self.version = map.and_then(|map| map.metadata.resource_version.clone());
        self.tree = map.and_then(|map| {
            let log = |fault: &SavedError| error!(error = describe(fault), "ignoring the saved queue tree");
            decode(map).inspect_err(log).ok().map(Arc::new)
        });
    }

    pub async fn read(&mut self) -> Result<(), SavedError> {
        let map = deadline(self.api.get_opt(NAME)).await?;
        self.record(map.as_ref());
        self.is_in_doubt = false;
        Ok(())
    }

    /// Whether `tree` is the one that is saved.
    pub async fn holds(&mut self, tree: &Accepted) -> Result<bool, SavedError> {
        if self.is_in_doubt {
            self.read().await?;
        }
        Ok(self.tree.as_deref() == Some(tree))
    }

    /// Writes `map`, which is `tree` encoded, unless someone else has written since this replica last looked.
    pub async fn write(&mut self, mut map: ConfigMap, tree: Arc<Accepted>) -> Result<(), SavedError> {
        map.metadata.resource_version = self.version.clone();
        let written = match self.version {
            Some(_) => deadline(self.api.replace(NAME, &PostParams::default(), &map)).await,
            None => deadline(self.api.create(&PostParams::default(), &map)).await,
        };
        self.is_in_doubt = written.is_err();
        self.version = written.map_err(SavedError::Write)?.metadata.resource_version;
        self.tree = Some(tree);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        AppId, amounts,
        config::{ObjectName, QueueSpec},
    };

    #[test]
    fn a_saved_tree_comes_back_whole_and_a_damaged_one_says_so() {
        let mut accepted = Accepted::default();
        let path: crate::model::QueuePath = "root.a".parse().unwrap();
        let configuration = &mut accepted.configuration;
        configuration.queues.insert(
            path.clone(),
            Arc::new(QueueSpec { max: amounts("cpu=1E memory=7Ei"), ..QueueSpec::default() }),
        );
        configuration.partitions.insert("gpu".into(), Arc::default());
        configuration.deleting.insert(ObjectName::Queue(path.clone()));
        configuration
            .holdovers
            .insert(AppId { namespace: "n".into(), name: "job".into(), user: "ana".into() }, path);
        let mut map = encode(&accepted).unwrap();
        assert_eq!(decode(&map).unwrap(), accepted);

        map.binary_data.as_mut().unwrap().get_mut(TREE_KEY).unwrap().0.truncate(40);
        assert!(matches!(decode(&map), Err(SavedError::Compression(_))));
        map.data = Some([(FORMAT_KEY.to_owned(), "2".to_owned())].into());
        assert!(matches!(decode(&map), Err(SavedError::Format(format)) if format == "2"));
    }
}
