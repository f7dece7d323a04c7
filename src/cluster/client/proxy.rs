//! Which proxy leads to the API server, by kubectl's rules.
//!
//! kube has rules of its own, which differ: it lets `NO_PROXY` override `proxy-url`, matches no subdomains,
//! sends loopback through the proxy, and ignores the environment inside a pod.

use std::net::IpAddr;

use http::{Uri, uri::Authority};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use ipnet::IpNet;
use kube::config::Kubeconfig;

/// Names the source and not the value, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("{0} is not the URL of a proxy: write http://, https:// or socks5://, and then HOST:PORT")]
pub struct BadProxy(String);

/// The `proxy-url` of the cluster that `context`, or else the current context, refers to.
pub fn named_in(file: &Kubeconfig, context: Option<&str>) -> Option<String> {
    let name = context.or(file.current_context.as_deref())?;
    let context = file.contexts.iter().find(|context| context.name == name)?.context.as_ref()?;
    let cluster = file.clusters.iter().find(|cluster| cluster.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.clone().filter(|url| !url.is_empty())
}

/// The proxy for `server`: the kubeconfig's `proxy-url`, or else the one that the environment gives.
pub fn choose(
    server: &Uri,
    proxy_url: Option<String>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, BadProxy> {
    let variable = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .into_iter()
            .find_map(|name| environment(&name).filter(|value| !value.is_empty()).map(|value| (name, value)))
    };
    let from_environment = || {
        let no_proxy = variable("NO_PROXY").map(|(_, list)| list).unwrap_or_default();
        let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
        variable(name).filter(|_| !is_exempt(server, &no_proxy))
    };
    let named = proxy_url.map(|url| ("the kubeconfig's proxy-url".to_owned(), url));
    let Some((source, url)) = named.or_else(from_environment) else { return Ok(None) };
    url.parse().ok().filter(|url| parse(url).is_some()).map(Some).ok_or(BadProxy(source))
}

/// Splits a proxy's URL into its address and its credentials. `None` if Larch cannot use such a proxy.
pub fn parse(url: &Uri) -> Option<Intercept> {
    // A matcher with no exemptions gives the same proxy for every destination.
    let proxy =
        Matcher::builder().all(url.to_string()).build().intercept(&Uri::from_static("https://any"))?;
    matches!(proxy.uri().scheme_str(), Some("http" | "https" | "socks5" | "socks5h")).then_some(proxy)
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = without_brackets(server.host().unwrap_or_default()).to_lowercase();
    let port = server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 });
    let address = host.parse::<IpAddr>().ok();
    let covers = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        // A bare IPv6 address is no authority, and stands for itself.
        let authority = entry.parse::<Authority>().ok();
        let name = without_brackets(authority.as_ref().map_or(entry, Authority::host));
        let is_same_host = match (address, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
            (Some(address), _) => name.parse() == Ok(address),
            (None, Some(domain)) => host.ends_with(&format!(".{domain}")),
            (None, None) => host == name || host.ends_with(&format!(".{name}")),
        };
        is_same_host && authority.as_ref().and_then(Authority::port_u16).is_none_or(|only| only == port)
    };
    let no_proxy = no_proxy.to_lowercase();
    let mut entries = no_proxy.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    host == "localhost"
        || address.is_some_and(|address| address.is_loopback())
        || entries.any(|entry| entry == "*" || covers(entry))
}

fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, named: Option<&str>, variables: &[(&str, &str)]) -> Result<String, BadProxy> {
        let environment = |name: &str| variables.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
        let proxy = choose(&server.parse().unwrap(), named.map(str::to_owned), environment)?;
        Ok(proxy.map_or("direct".to_owned(), |url| parse(&url).unwrap().uri().to_string()))
    }

    #[test]
    fn no_proxy_exempts_what_it_does_for_kubectl() {
        for (server, no_proxy, expected) in [
            ("https://api.corp.test", "corp.test", true),
            ("https://api.corp.test", "other.test, .CORP.test,", true),
            ("https://api.corp.test", "*.corp.test:443", true),
            ("https://api.corp.test:6443", "corp.test:443", false),
            ("https://corp.test", ".corp.test", false),
            ("https://notcorp.test", "corp.test", false),
            ("https://192.0.2.7:6443", "192.0.2.0/24", true),
            ("https://192.0.2.7:6443", "192.0.2.7:6443", true),
            ("https://192.0.2.7", "2.7,198.51.100.0/24", false),
            ("https://192.0.2.7", "other.test,*", true),
            ("https://[2001:db8::1]", "2001:db8:0::1", true),
            ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", true),
            ("https://127.0.0.1:6443", "", true),
            ("https://localhost", "", true),
        ] {
            assert_eq!(is_exempt(&server.parse().unwrap(), no_proxy), expected, "{server} {no_proxy}");
        }
    }

    #[test]
    fn the_kubeconfig_comes_first_and_then_the_variable_of_the_servers_scheme() {
        let variables =
            [("HTTPS_PROXY", ""), ("https_proxy", "a.test:1"), ("HTTP_PROXY", "socks5://b.test:2")];
        assert_eq!(chosen("https://api.test", None, &variables).unwrap(), "http://a.test:1/");
        assert_eq!(chosen("http://api.test", None, &variables).unwrap(), "socks5://b.test:2/");
        let exempt = [("HTTPS_PROXY", "http://a.test:1"), ("no_proxy", "*")];
        assert_eq!(chosen("https://api.test", None, &exempt).unwrap(), "direct");
        assert_eq!(chosen("https://api.test", Some("http://c.test:3"), &exempt).unwrap(), "http://c.test:3/");
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_named_without_its_password() {
        let error =
            chosen("https://api.test", None, &[("HTTPS_PROXY", "ftp://ana:secret@a.test")]).unwrap_err();
        assert!(error.to_string().starts_with("HTTPS_PROXY is not") && !error.to_string().contains("secret"));
    }
}
