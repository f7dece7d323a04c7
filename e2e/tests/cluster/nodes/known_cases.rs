//! The cases of `node-fit.yaml`, whose answers are kube-scheduler's.

use anyhow::{Context, Result};
use e2e::Cluster;
use serde::Deserialize;
use serde_json::Value;

use super::scene::{self, Scene, Survey, candidate};

#[derive(Deserialize)]
struct Case {
    name: String,
    #[serde(flatten)]
    scene: Scene,
    pod: Value,
    fits: Vec<String>,
}

impl Case {
    async fn answer(&self, cluster: &Cluster) -> Result<Vec<String>> {
        let pod = candidate("candidate", self.pod.clone());
        self.scene.set_up(cluster).await?;
        scene::create(cluster, pod.clone()).await?;
        let verdict = Survey::take(cluster).await?.verdict("candidate")?;
        scene::delete(cluster, pod).await?;
        self.scene.tear_down(cluster).await?;
        Ok(verdict.fits)
    }
}

#[tokio::test]
async fn every_known_case_fits_exactly_its_nodes() -> Result<()> {
    let cases: Vec<Case> = serde_saphyr::from_str(include_str!("node-fit.yaml"))?;
    assert!(!cases.is_empty());
    let cluster = Cluster::start().await?;
    let mut wrong = Vec::new();
    for mut case in cases {
        let answer = case.answer(&cluster).await.with_context(|| case.name.clone())?;
        case.fits.sort();
        if answer != case.fits {
            wrong.push(format!("{}: {answer:?} instead of {:?}", case.name, case.fits));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}
