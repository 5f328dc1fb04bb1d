//! Holds the `kube::Client`, and rebuilds the client when its credentials or connections have gone bad.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use kube::{Client, Config};
use parking_lot::Mutex;
use tokio::{
    sync::RwLock,
    task::spawn_blocking,
    time::{Instant, timeout},
};
use tower::BoxError;

use super::{
    call::chain,
    connect::{self, Source},
};
use crate::{Error, text::Escaped};

/// Connections that are younger than this are not suspected of having gone silent. So a server that is merely slow gets at
/// most one round of second tries from a member in this time.
const FRESH: Duration = Duration::from_secs(5);
/// How long a request waits for the client that another request is building.
const REBUILD: Duration = Duration::from_millis(250);

pub(crate) struct Connection {
    client: Mutex<Client>,
    /// What the client was first built from. `None` if the application gave its own client, which we must not
    /// rebuild.
    origin: Option<Arc<(Source, Config)>>,
    suspect: AtomicBool,
    /// Locked for writing while the client is rebuilt.
    rebuilding: RwLock<()>,
    /// When the pooled connections were last dropped on suspicion of silence.
    renewed: Mutex<Instant>,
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
        Ok(Self {
            client: Mutex::new(client),
            origin,
            suspect: AtomicBool::new(false),
            rebuilding: RwLock::default(),
            renewed: Mutex::new(Instant::now()),
        })
    }

    pub fn default_namespace(&self) -> String {
        self.client.lock().default_namespace().to_owned()
    }

    /// Makes the next request read the token and the CA again, and drop the pooled connections.
    pub fn distrust(&self) {
        self.suspect.store(true, Ordering::Relaxed);
    }

    /// Drops the pooled connections, unless they are fresh. Returns whether a request that was `sent` at that time has used
    /// an older connection than the next request will.
    pub fn renew(&self, sent: Instant) -> bool {
        let renewed = &mut *self.renewed.lock();
        if *renewed + FRESH <= sent {
            *renewed = Instant::now();
            self.distrust();
        }
        sent < *renewed
    }

    pub async fn client(&self) -> Client {
        if let Some(origin) = self.origin.clone().filter(|_| self.suspect.swap(false, Ordering::Relaxed)) {
            let _rebuilding = self.rebuilding.try_write();
            match blocking(move || rebuild(&origin.0, &origin.1)).await {
                Ok(client) => *self.client.lock() = client,
                Err(cause) => tracing::warn!(%cause, "cannot load new credentials; keeping the old ones"),
            }
        }
        drop(timeout(REBUILD, self.rebuilding.read()).await);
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
