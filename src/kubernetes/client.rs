//! Holds the `kube::Client`, and rebuilds the client when its credentials or connections have gone bad.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tower::BoxError;

use super::{
    call::chain,
    connect::{self, Source},
};
use crate::{Error, text::Escaped};

pub(crate) struct Connection {
    client: Mutex<Client>,
    /// What the client was first built from. `None` if the application gave its own client, which we must not
    /// rebuild.
    origin: Option<Arc<(Source, Config)>>,
    suspect: AtomicBool,
}

impl Connection {
    pub async fn new(given: Option<Client>) -> Result<Self, Error> {
        let (client, origin) = match given {
            Some(client) => (client, None),
            None => {
                let build = || {
                    Source::infer().and_then(|origin| Ok((connect::client(&origin.1)?, Some(origin.into()))))
                };
                blocking(build).await.map_err(|cause| {
                    Error::config(format!(
                        "no usable Kubernetes configuration: {cause}. In a pod, mount the service account's \
                         token; elsewhere set KUBECONFIG, or use the stand-in of the `local` feature"
                    ))
                })?
            }
        };
        Ok(Self { client: Mutex::new(client), origin, suspect: AtomicBool::new(false) })
    }

    pub fn default_namespace(&self) -> String {
        self.client.lock().default_namespace().to_owned()
    }

    /// Makes the next request read the token and the CA again, and drop the pooled connections.
    pub fn distrust(&self) {
        self.suspect.store(true, Ordering::Relaxed);
    }

    pub async fn client(&self) -> Client {
        if let Some(origin) = self.origin.clone().filter(|_| self.suspect.swap(false, Ordering::Relaxed)) {
            match blocking(move || rebuild(&origin.0, &origin.1)).await {
                Ok(client) => *self.client.lock() = client,
                Err(cause) => tracing::warn!(%cause, "cannot load new credentials; keeping the old ones"),
            }
        }
        self.client.lock().clone()
    }
}

/// Builds a new client from `source`, but only for the same server as `first`. Another server would be another
/// Kubernetes cluster, in which our pod and our resource versions mean nothing.
fn rebuild(source: &Source, first: &Config) -> Result<Client, BoxError> {
    match source.load()? {
        (_, config) if config.cluster_url == first.cluster_url => connect::client(&config),
        _ => Err("its context in the kubeconfig now names another server".into()),
    }
}

/// Runs `work` on a blocking thread, because building a client reads files and may run a credential plugin.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, BoxError> + Send + 'static,
) -> Result<T, String> {
    let outcome = spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into()));
    outcome.map_err(|error| Escaped(&chain(&*error)).to_string())
}
