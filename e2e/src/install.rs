//! What Larch needs in a cluster before it can run.

use anyhow::Result;

use crate::access::Credentials;
use crate::cluster::Cluster;
use crate::command::Invocation;
use crate::objects::namespace;

/// The namespace that Larch keeps its own objects in.
pub const NAMESPACE: &str = "larch-system";

impl Cluster {
    /// Installs the CRDs, the namespace and the chart's roles, once. Returns the credentials of the
    /// chart's service account, with which Larch runs so that a missing rule fails a test.
    pub async fn install(&self) -> Result<&Credentials> {
        self.installed
            .get_or_try_init(async || {
                self.put(namespace(NAMESPACE)).await?;
                let templates =
                    ["crds", "rbac", "flowschema"].map(|name| format!("--show-only=templates/{name}.yaml"));
                let chart = self.chart("template")?.args(templates).args(["--set=placeholders.enabled=true"]);
                let manifests = chart.args(["--kube-version=1.34.0"]).succeeds().await?;
                self.kubectl(&["apply", "--server-side", "-f", "-"]).stdin(manifests).succeeds().await?;
                self.kubectl(&["wait", "--for=condition=Established", "-f", "crds"]).succeeds().await?;
                let token =
                    self.kubectl(&["create", "token", "larch", "--namespace", NAMESPACE, "--duration=720h"]);
                self.credentials(self.server(), token.succeeds().await?.trim())
            })
            .await
    }

    /// `helm template`, `install` or `upgrade` of the chart, as the release `larch`.
    pub fn chart(&self, verb: &str) -> Result<Invocation> {
        self.helm(&[
            verb,
            "larch",
            "helm/larch",
            "--namespace",
            NAMESPACE,
            "--set=image.repository=localhost/larch",
        ])
    }
}
