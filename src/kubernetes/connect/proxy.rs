//! Chooses a proxy by the rules of Go's HTTP client, and connects through that proxy.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Uri, uri::InvalidUri};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::legacy::connect::{
        HttpConnector,
        proxy::{SocksV5, Tunnel},
    },
    rt::TokioIo,
};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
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
    let user =
        proxy.authority().and_then(|authority| authority.as_str().rsplit_once('@')).map(|(user, _)| {
            let (name, password) = user.split_once(':').unwrap_or((user, ""));
            [name, password].map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned())
        });
    match proxy.scheme_str().unwrap_or_default() {
        "http" | "https" => {
            let mut tunnel = Tunnel::new(proxy.clone(), https);
            if let Some(user) = user {
                tunnel =
                    tunnel.with_auth(format!("Basic {}", BASE64_STANDARD.encode(user.join(":"))).try_into()?);
            }
            Ok(Route::new(tunnel.map_err(BoxError::from)))
        }
        "socks5" | "socks5h" => {
            let host = proxy.host().unwrap_or_default();
            let port = proxy.port_u16().unwrap_or(1080);
            let mut socks = SocksV5::new(url(&format!("{host}:{port}"))?, tcp);
            if let Some([name, password]) = user {
                socks = socks.with_auth(name, password);
            }
            Ok(Route::new(socks.map_err(BoxError::from)))
        }
        other => Err(format!("the proxy's scheme is {other:?}: use http, https or socks5").into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
