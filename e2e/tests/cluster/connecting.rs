//! Reaching the API server as kubectl does: through proxies, and with credentials that need renewing.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{
    Json, Router,
    http::StatusCode,
    routing::{get, post},
};
use axum_server::tls_rustls::RustlsConfig;
use e2e::{Cluster, ReplicaBuilder, eventually, node, pod, queue};
use jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

/// A name that only the test's proxies know, so that nothing reaches the server without them.
const HIDDEN_HOST: &str = "api.larch.test";

type Authority = CertifiedIssuer<'static, KeyPair>;

#[tokio::test]
async fn larch_connects_as_kubectl_does() -> Result<()> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, authority.pem())?;
    let flag = format!("--client-ca-file={}", file.path().display());
    let cluster = Cluster::builder().api_server_flag(&flag).start().await?;
    cluster.install().await?;
    cluster.create(node("n1")).await?;
    every_client_goes_through_the_environments_proxy(&cluster).await.context("HTTPS_PROXY")?;
    proxy_url_holds_whatever_the_environment_says(&cluster).await.context("proxy-url")?;
    a_plugins_certificate_is_renewed(&cluster, &authority).await.context("exec plugin")?;
    an_oidc_token_is_renewed_once_for_all_clients(&cluster).await.context("OIDC")
}

/// The administrator's kubeconfig, with its cluster's entry patched, and with `user` if that is given.
fn kubeconfig(cluster: &Cluster, patch: Value, user: Option<Value>) -> Result<PathBuf> {
    let mut config: Value = serde_json::from_slice(&fs::read(&cluster.admin().kubeconfig)?)?;
    json_patch::merge(&mut config["clusters"][0]["cluster"], &patch);
    if let Some(user) = user {
        config["users"][0]["user"] = user;
    }
    let path = cluster.new_path("kubeconfig");
    fs::write(&path, config.to_string())?;
    Ok(path)
}

fn replica<'a>(cluster: &'a Cluster, kubeconfig: &Path) -> ReplicaBuilder<'a> {
    cluster.replica().kubeconfig(kubeconfig).without_webhook()
}

async fn schedules(cluster: &Cluster, name: &str) -> Result<()> {
    cluster.create(pod(name)).await?;
    cluster.bound(name).await.map(drop)
}

fn plan(cluster: &Cluster, kubeconfig: &Path) -> Result<e2e::Invocation> {
    let manifest = queue("root.planned", json!({})).to_string();
    Ok(cluster.cli(&["plan", "-f", "-"])?.stdin(manifest).env("KUBECONFIG", kubeconfig))
}

async fn every_client_goes_through_the_environments_proxy(cluster: &Cluster) -> Result<()> {
    let proxy = cluster.tunnel("http").await?;
    let hidden = json!({"server": format!("https://{HIDDEN_HOST}"), "tls-server-name": "localhost"});
    let hidden = kubeconfig(cluster, hidden, None)?;
    let larch = replica(cluster, &hidden).env("HTTPS_PROXY", proxy.url()).env("NO_PROXY", "other.test,");
    let mut larch = larch.env("POD_NAME", "larch-0").start().await?;
    schedules(cluster, "proxied").await?;
    // There is no such pod, which only the API server can tell the port-forward.
    let tree = cluster.cli(&["tree"])?.env("KUBECONFIG", &hidden).env("NO_PROXY", "other.test");
    let error = tree.env("HTTPS_PROXY", proxy.url()).fails().await?;
    ensure!(error.contains(r#"pods "larch-0" not found"#), "{error}");
    larch.stop().await?;
    ensure!(proxy.hosts().iter().all(|host| host == HIDDEN_HOST));

    let tunnels = proxy.hosts().len();
    let exempt = plan(cluster, &cluster.admin().kubeconfig)?.env("NO_PROXY", "127.0.0.1");
    exempt.env("HTTPS_PROXY", proxy.url()).succeeds().await?;
    ensure!(proxy.hosts().len() == tunnels, "an exempt server was reached through the proxy");
    Ok(())
}

async fn proxy_url_holds_whatever_the_environment_says(cluster: &Cluster) -> Result<()> {
    let server = cluster.server().replace("127.0.0.1", "localhost");
    for scheme in ["http", "https", "socks5"] {
        let proxy = cluster.tunnel(scheme).await?;
        let config = kubeconfig(cluster, json!({"server": server, "proxy-url": proxy.url()}), None)?;
        plan(cluster, &config)?.env("NO_PROXY", "*").succeeds().await?;
        ensure!(proxy.hosts().contains(&"localhost".to_owned()), "the {scheme} proxy was not used");

        let refused = json!({"server": server, "proxy-url": proxy.url().replace("p%40ss", "guess")});
        let error = plan(cluster, &kubeconfig(cluster, refused, None)?)?.fails().await?;
        ensure!(
            error.contains(&format!("the proxy {scheme}://127.0.0.1")) && !error.contains("guess"),
            "{error}"
        );
    }
    Ok(())
}

async fn a_plugins_certificate_is_renewed(cluster: &Cluster, authority: &Authority) -> Result<()> {
    let (offered, given) = (cluster.new_path("offered"), cluster.new_path("given"));
    let offer = |end: Timestamp, stated_end: Option<Timestamp>| {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        params.not_after =
            rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(end.as_second().unsigned_abs());
        let credential = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": {
            "clientCertificateData": params.signed_by(&key, authority)?.pem(),
            "clientKeyData": key.serialize_pem(),
            "expirationTimestamp": stated_end,
        }});
        let draft = cluster.new_path("draft");
        fs::write(&draft, credential.to_string())?;
        anyhow::Ok(fs::rename(draft, &offered)?)
    };
    let user = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
        "command": "sh", "args": ["-c", r#"tee "$1" <"$0""#, offered, given],
    }});
    let in_an_hour = Timestamp::now() + Duration::from_hours(1);
    offer(in_an_hour, Some(Timestamp::now()))?;
    let mut larch = replica(cluster, &kubeconfig(cluster, json!({}), Some(user))?).start().await?;

    // The server still takes the first certificate, so only its stated end can make Larch ask for this one.
    let end = Timestamp::now() + Duration::from_secs(5);
    offer(end, None)?;
    eventually("Larch has taken a certificate that has since ended", async || {
        ensure!(fs::read(&given)? == fs::read(&offered)? && Timestamp::now().as_second() > end.as_second());
        Ok(())
    })
    .await?;
    // That one had no stated end, so only the server's refusal can make Larch ask again.
    offer(in_an_hour, None)?;
    schedules(cluster, "renewed").await?;
    larch.stop().await.map(drop)
}

async fn an_oidc_token_is_renewed_once_for_all_clients(cluster: &Cluster) -> Result<()> {
    /// A JWT whose claims are `{"exp":1}`.
    const EXPIRED: &str = "e30.eyJleHAiOjF9.e30";
    // A service account's token is a JWT that the API server takes, so it can stand for an ID token.
    let tokens = Json(json!({"id_token": cluster.install().await?.token, "refresh_token": "second"}));
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", cluster.free_port()?)).await?;
    let (issuer, grants) = (format!("https://{}", listener.local_addr()?), Arc::new(AtomicUsize::new(0)));
    let (discovery, counter) = (Json(json!({"token_endpoint": format!("{issuer}/token")})), grants.clone());
    let grant = async move |form: String| {
        let is_unspent = form.contains("refresh_token=first") && counter.fetch_add(1, Ordering::Relaxed) == 0;
        is_unspent.then(|| tokens.clone()).ok_or(StatusCode::BAD_REQUEST)
    };
    let router =
        Router::new().route("/.well-known/openid-configuration", get(discovery)).route("/token", post(grant));
    let files = cluster.serving_certificate();
    let tls = RustlsConfig::from_pem_file(&files.certificate, &files.key).await?;
    let server = axum_server::from_tcp_rustls(listener.into_std()?, tls)?;
    let mut running = tokio::task::JoinSet::new();
    running.spawn(server.serve(router.into_make_service()));

    let user = json!({"auth-provider": {"name": "oidc", "config": {
        "idp-issuer-url": issuer, "client-id": "larch", "id-token": EXPIRED, "refresh-token": "first",
    }}});
    let larch = replica(cluster, &kubeconfig(cluster, json!({}), Some(user))?);
    let _larch = larch.env("SSL_CERT_FILE", &files.certificate).start().await?;
    schedules(cluster, "refreshed").await?;
    ensure!(grants.load(Ordering::Relaxed) == 1);
    Ok(())
}
