//! The `kube::Client`, and rebuilding it when its credentials or connections have gone bad.

use std::sync::atomic::{AtomicBool, Ordering};

use kube::{Client, Config};
use parking_lot::Mutex;

use super::call::chain;
use crate::Error;

pub(crate) struct Connection {
    client: Mutex<Client>,
    /// Built from the environment, and so ours to rebuild.
    inferred: bool,
    suspect: AtomicBool,
}

impl Connection {
    pub async fn new(given: Option<Client>) -> Result<Self, Error> {
        let inferred = given.is_none();
        let client = match given {
            Some(client) => client,
            None => infer().await?,
        };
        Ok(Self { client: Mutex::new(client), inferred, suspect: AtomicBool::new(false) })
    }

    pub fn default_namespace(&self) -> String {
        self.client.lock().default_namespace().to_owned()
    }

    /// Has the next request read the token and the CA again, and drop the pooled connections.
    pub fn distrust(&self) {
        self.suspect.store(self.inferred, Ordering::Relaxed);
    }

    pub async fn client(&self) -> Client {
        if self.suspect.swap(false, Ordering::Relaxed) {
            match infer().await {
                Ok(client) => *self.client.lock() = client,
                Err(error) => tracing::debug!(%error, "keeping the old Kubernetes client"),
            }
        }
        self.client.lock().clone()
    }
}

async fn infer() -> Result<Client, Error> {
    let unusable = |error: &dyn std::error::Error| {
        Error::config(format!(
            "no usable Kubernetes configuration: {}. In a pod, mount the service account's token; \
             elsewhere set KUBECONFIG, or use the stand-in of the `local` feature",
            chain(error)
        ))
    };
    // rustls panics if it has both of its providers and no default. A default that is set stays.
    #[allow(deprecated, reason = "ring is kube's default too, and keeps the build light")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut config = Config::infer().await.map_err(|error| unusable(&error))?;
    // kube would retry for minutes inside one request, hiding the outage from subscribers.
    config.default_retry = false;
    Client::try_from(config).map_err(|error| unusable(&error))
}
