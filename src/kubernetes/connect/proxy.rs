//! Chooses a proxy by the rules of Go's HTTP client, and connects through that proxy.
//!
//! Neither kube nor hyper-util chooses as Go does. kube ignores `HTTP_PROXY`, lets `NO_PROXY` override `proxy-url`,
//! and fails on a malformed entry of `NO_PROXY`. hyper-util ignores ports in `NO_PROXY`. Both use a proxy for loopback.

use std::net::IpAddr;

use http::{
    Uri,
    uri::{Authority, InvalidUri},
};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    client::proxy::matcher::{Intercept, Matcher},
    rt::TokioIo,
};
use ipnet::IpNet;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

use super::filled;

/// Opens a connection to the server, directly or through a proxy. TLS with the server has not begun on it yet.
type Route = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// An address with no scheme means `http`.
pub(super) fn url(text: &str) -> Result<Uri, InvalidUri> {
    if text.contains("://") { text.parse() } else { format!("http://{text}").parse() }
}

/// Chooses the proxy for `server`, if any. `configured` is the kubeconfig's `proxy-url`, which no environment
/// variable overrides.
pub(super) fn choose(
    configured: &Option<String>,
    server: &Uri,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, BoxError> {
    let either = |name: &str| {
        [name, &name.to_lowercase()].iter().find_map(|name| filled(&variable(name)).map(str::to_owned))
    };
    let (name, default_port) =
        if server.scheme_str() == Some("https") { ("HTTPS_PROXY", 443) } else { ("HTTP_PROXY", 80) };
    let host = bare(server.host().unwrap_or_default()).to_lowercase();
    let port = server.port_u16().unwrap_or(default_port);
    let is_exempt = host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
        || either("NO_PROXY")
            .unwrap_or_default()
            .split(',')
            .any(|entry| exempts(&entry.trim().to_lowercase(), &host, port));
    let (name, text) = match filled(configured) {
        Some(text) => ("proxy-url", Some(text.to_owned())),
        None => (name, either(name).filter(|_| !is_exempt)),
    };
    // The text is not shown, because it may hold a password.
    text.map(|text| url(&text).map_err(|error| format!("{name} is no URL: {error}").into())).transpose()
}

/// Whether one entry of `NO_PROXY` covers the server. A malformed entry covers nothing.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let (name, wanted) = match entry.rsplit_once(':') {
        Some((name, port)) if !name.contains(':') || name.ends_with(']') => (bare(name), Some(port)),
        _ => (entry, None),
    };
    let matches = match host.parse::<IpAddr>() {
        Ok(ip) => name.parse() == Ok(ip) || name.parse().is_ok_and(|net: IpNet| net.contains(&ip)),
        Err(_) => match name.strip_prefix("*.").or(name.strip_prefix('.')) {
            Some(parent) => host.ends_with(&format!(".{parent}")),
            None => host == name || (!name.is_empty() && host.ends_with(&format!(".{name}"))),
        },
    };
    entry == "*" || (matches && wanted.is_none_or(|wanted| wanted.parse() == Ok(port)))
}

fn bare(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

pub(super) fn route(
    proxy: Option<&Uri>,
    https: HttpsConnector<HttpConnector>,
    tcp: HttpConnector,
) -> Result<Route, BoxError> {
    let tcp = tcp.map_response(MaybeHttpsStream::Http);
    let Some(proxy) = proxy else { return Ok(Route::new(tcp.map_err(BoxError::from))) };
    let proxy: Intercept = parse(proxy)?;
    if let Some("http" | "https") = proxy.uri().scheme_str() {
        let mut tunnel = Tunnel::new(proxy.uri().clone(), https);
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        Ok(Route::new(tunnel.map_err(BoxError::from)))
    } else {
        let host: &str = proxy.uri().host().unwrap_or_default();
        let port: u16 = proxy.uri().port_u16().unwrap_or(1080);
        let mut socks = SocksV5::new(url(&format!("{host}:{port}"))?, tcp);
        if let Some((name, password)) = proxy.raw_auth() {
            socks = socks.with_auth(name.into(), password.into());
        }
        Ok(Route::new(socks.map_err(BoxError::from)))
    }
}

/// Has hyper-util split a proxy's URL into its address and its decoded credentials.
fn parse(proxy: &Uri) -> Result<Intercept, BoxError> {
    let scheme: &str = proxy.scheme_str().unwrap_or_default();
    if !matches!(scheme, "http" | "https" | "socks5" | "socks5h") {
        return Err(format!("the proxy's scheme is {scheme:?}: use http, https or socks5").into());
    }
    // Go ends the credentials at the last `@`, and hyper-util at the first.
    let authority: &str = proxy.authority().map_or("", Authority::as_str);
    let authority: String = authority.replacen('@', "%40", authority.matches('@').count().saturating_sub(1));
    let matcher: Matcher = Matcher::builder().all(format!("{scheme}://{authority}")).build();
    Ok(matcher.intercept(&Uri::from_static("https://any-server")).ok_or("the proxy's URL has no address")?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxys_password_may_have_an_at_sign_with_or_without_an_escape() {
        for password in ["p%40ss", "p@ss"] {
            let proxy = |scheme: &str| parse(&url(&format!("{scheme}://me:{password}@proxy:1/")).unwrap());
            let tunnel: Intercept = proxy("http").unwrap();
            assert_eq!(tunnel.uri(), "http://proxy:1/");
            assert_eq!(tunnel.basic_auth().unwrap(), "Basic bWU6cEBzcw==");
            assert_eq!(proxy("socks5").unwrap().raw_auth(), Some(("me", "p@ss")));
            assert!(proxy("socks4").is_err());
        }
    }

    #[test]
    fn no_proxy_matches_names_addresses_and_ports_as_go_does() {
        let is_direct = |list: &str, server: &str| {
            let variable = |name: &str| Some(if name == "NO_PROXY" { list } else { "proxy:3128" }.to_owned());
            choose(&None, &url(&format!("https://{server}")).unwrap(), variable).unwrap().is_none()
        };
        for list in ["Corp.example", ".corp.example", "*.corp.example:443", "x, api.corp.example ,"] {
            assert!(is_direct(list, "API.corp.example"), "{list}");
        }
        for list in ["", ",", "orp.example", ".api.corp.example", "corp.example:80", "10.0.0.0/8", "::"] {
            assert!(!is_direct(list, "api.corp.example"), "{list}");
        }
        for list in ["fd00::1", "fd00::/8", "[fd00::1]:6443"] {
            assert!(is_direct(list, "[fd00::1]:6443") && !is_direct(list, "[fe00::1]:6443"), "{list}");
        }
        assert!(is_direct("", "[::1]") && is_direct("", "localhost:1") && !is_direct(".1", "10.0.0.1"));
    }
}
