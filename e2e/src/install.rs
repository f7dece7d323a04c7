//! What Larch needs in a cluster before it can run.

use anyhow::Result;

use crate::access::Credentials;
use crate::cluster::Cluster;
use crate::objects::namespace;

/// The namespace that Larch keeps its own objects in.
pub const NAMESPACE: &str = "larch-system";

impl Cluster {
    /// Installs the CRDs and the namespace, once, and returns the credentials that Larch runs with.
    pub async fn install(&self) -> Result<&Credentials> {
        self.installed
            .get_or_try_init(async || {
                self.put(namespace(NAMESPACE)).await?;
                self.kubectl(&["apply", "--server-side", "-f", "crds"]).succeeds().await?;
                self.kubectl(&["wait", "--for=condition=Established", "-f", "crds"]).succeeds().await?;
                Ok(self.admin().clone())
            })
            .await
    }
}
