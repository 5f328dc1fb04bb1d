//! Builds a `kube::Client` from the environment, by kubectl's rules. It changes no process-wide state, except
//! where a credential plugin gives a client certificate (see `tls`).
//!
//! kube does the parsing, the authentication and the headers. Each file here says why kube cannot do that file's job.
//! The kubectl plugin compiles this folder too, so this folder must use nothing else from the crate.

mod kubeconfig;
mod proxy;
mod tls;

use std::time::Duration;

use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Builder, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
pub use kubeconfig::Source;
use rustls::ClientConfig;
use secrecy::ExposeSecret;
#[allow(unused_imports, reason = "only the mesh needs it")]
pub use tls::provider;
use tower::{BoxError, ServiceBuilder};

/// Ends a connection attempt that outlives its request.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Builds a client that never retries by itself. This function blocks while a credential plugin runs.
pub fn client(config: &Config) -> Result<Client, BoxError> {
    // kube would panic on such a token.
    if config.auth_info.token.as_ref().is_some_and(|token| token.expose_secret().contains(char::is_control)) {
        return Err("the kubeconfig's token has a character that none may have, such as a line break".into());
    }
    let auth = config.auth_layer().map_err(|error| {
        match config.auth_info.exec.as_ref().and_then(|exec| exec.command.as_ref()) {
            Some(command) => format!("the credential plugin {command:?}: {error}").into(),
            None => BoxError::from(error),
        }
    })?;
    let tls = if auth.is_none() && config.auth_info.exec.is_some() {
        tls::with_certificate_of_plugin(config)?
    } else {
        tls::config(config)?
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let route = proxy::route(config.proxy_url.as_ref(), secure(tcp.clone(), &tls, config)?, tcp)?;
    let http = Builder::new(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(secure(route, &tls, config)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(auth)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}

/// Adds TLS for `https` addresses.
fn secure<C>(connector: C, tls: &ClientConfig, config: &Config) -> Result<HttpsConnector<C>, BoxError> {
    let mut builder = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        let name = name.try_into().map_err(|error| format!("tls-server-name: {error}"))?;
        builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(builder.enable_http1().wrap_connector(connector))
}

/// The trimmed text of a kubeconfig field or an environment variable. Empty text counts as not set.
fn filled(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}
