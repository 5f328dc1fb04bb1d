//! Finds the API server's address and the credentials, in a kubeconfig or in the pod's service account.
//!
//! kube parses the files, but cannot do the rest as kubectl does. `Kubeconfig::read` fails if one file of `KUBECONFIG`
//! is missing. `Config::try_from` takes an empty field for a value, and fails on a malformed proxy variable even
//! where no proxy would be used.

use std::{
    env, fs,
    io::ErrorKind::NotFound,
    path::{Path, PathBuf},
};

use kube::{
    Config,
    config::{AuthInfo, Kubeconfig, KubeconfigError},
};
use secrecy::{ExposeSecret, SecretString};
use tower::BoxError;

use super::{filled, proxy, tls};

/// Where a configuration comes from.
#[derive(Clone)]
pub enum Source {
    /// A kubeconfig. With no `file`, the files of `KUBECONFIG` are used. With no `context`, the current context is
    /// used.
    Kubeconfig {
        file: Option<PathBuf>,
        context: Option<String>,
    },
    ServiceAccount,
}

impl Source {
    /// Loads the kubeconfig, or else the pod's service account.
    pub fn infer() -> Result<(Self, Config), BoxError> {
        Self::Kubeconfig { file: None, context: None }.load().or_else(|cause| {
            let loaded = Self::ServiceAccount
                .load()
                .map_err(|second| format!("{cause}; and no service account: {second}"))?;
            if env::var_os("KUBECONFIG").is_some_and(|list| !list.is_empty()) {
                tracing::warn!(?cause, "KUBECONFIG cannot be used; using the pod's service account");
            }
            Ok(loaded)
        })
    }

    /// Loads the configuration. Also returns a source that names the chosen context, so that a later load uses the
    /// same context even if the current context has changed.
    pub fn load(&self) -> Result<(Self, Config), BoxError> {
        let (source, mut config) = match self {
            // A pod's proxy settings are meant for the outside world, so no proxy is used for the API server.
            Self::ServiceAccount => (Self::ServiceAccount, Config::incluster()?),
            Self::Kubeconfig { file, context } => {
                let kubeconfig = file.as_ref().map_or_else(merged, |file| {
                    Kubeconfig::read_from(file).map_err(|error| unreadable(file, &error))
                })?;
                let name = filled(context).or(filled(&kubeconfig.current_context));
                let name = name.ok_or("no kubeconfig names a current context")?;
                (
                    Self::Kubeconfig { file: file.clone(), context: Some(name.into()) },
                    config(&kubeconfig, name)?,
                )
            }
        };
        config.apply_debug_overrides();
        Ok((source, config))
    }
}

/// Merges the kubeconfig files. Files that do not exist are skipped, and the first file that sets a value wins.
fn merged() -> Result<Kubeconfig, BoxError> {
    let paths: Vec<PathBuf> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
        Some(list) => env::split_paths(&list).collect(),
        None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
    };
    let mut found: Option<Kubeconfig> = None;
    for path in &paths {
        let mut next = match Kubeconfig::read_from(path) {
            Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == NotFound => continue,
            Err(error) => return Err(unreadable(path, &error)),
            Ok(next) => next,
        };
        next.current_context.take_if(|name| name.is_empty());
        next.kind = None;
        next.api_version = None;
        found = Some(found.unwrap_or_default().merge(next)?);
    }
    found.ok_or_else(|| format!("there is no kubeconfig at {paths:?}").into())
}

/// Keeps only the first line of the parser's error, because the rest quotes the file, which holds credentials.
fn unreadable(path: &Path, error: &KubeconfigError) -> BoxError {
    format!("{}: {}", path.display(), error.to_string().lines().next().unwrap_or_default()).into()
}

fn config(kubeconfig: &Kubeconfig, name: &str) -> Result<Config, BoxError> {
    let context = kubeconfig.contexts.iter().find(|entry| entry.name == name);
    let context = context.and_then(|entry| entry.context.as_ref());
    let context = context.ok_or_else(|| format!("the kubeconfig has no context {name:?}"))?;
    let cluster = kubeconfig.clusters.iter().find(|entry| entry.name == context.cluster);
    let cluster = cluster.and_then(|entry| entry.cluster.as_ref());
    let cluster = cluster.ok_or_else(|| format!("the kubeconfig has no cluster {:?}", context.cluster))?;
    let user = kubeconfig.auth_infos.iter().find(|entry| Some(&entry.name) == context.user.as_ref());

    let server =
        filled(&cluster.server).ok_or_else(|| format!("the cluster {:?} has no server", context.cluster))?;
    let mut config = Config::new(proxy::url(server).map_err(|error| format!("server {server:?}: {error}"))?);
    config.default_namespace = filled(&context.namespace).unwrap_or("default").into();
    config.proxy_url = proxy::choose(&cluster.proxy_url, &config.cluster_url, |name| env::var(name).ok())?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name = filled(&cluster.tls_server_name).map(Into::into);
    config.root_cert = tls::roots(cluster)?;
    config.auth_info = credentials(user.and_then(|user| user.auth_info.clone()).unwrap_or_default());
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(cluster.try_into()?);
    }
    Ok(config)
}

fn credentials(mut user: AuthInfo) -> AuthInfo {
    for field in [&mut user.username, &mut user.token_file, &mut user.impersonate, &mut user.impersonate_uid]
    {
        field.take_if(|text| text.is_empty());
    }
    user.token = user.token.map(|token| token.expose_secret().trim().into());
    user.token.take_if(|token| token.expose_secret().is_empty());
    if let Some(Ok(text)) = user.token_file.as_ref().map(fs::read_to_string) {
        // kube rereads a token file as it changes, but would send the file's newline as part of the token. So if the
        // file has such white space, we give kube the trimmed token. After a 401 the client is rebuilt, which reads
        // the file again.
        user.token = (text.trim() != text).then(|| SecretString::from(text.trim()));
    }
    user
}
