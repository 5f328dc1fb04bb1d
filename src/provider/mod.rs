//! The supervised actors that keep one member's record and view.

pub(crate) mod guard;
mod health;
mod hub;
mod life;
mod registrar;
mod registration;
mod settings;
mod start;
mod subscriber;
mod supervisor;
mod topology_actor;
mod watcher;

use std::sync::Arc;

pub use health::Health;
pub(crate) use hub::Hub;
pub(crate) use life::Life;
pub(crate) use registrar::Registrar;
pub(crate) use settings::Settings;
pub use subscriber::Events;
#[cfg(feature = "cluster")]
pub(crate) use supervisor::Never;
pub(crate) use supervisor::Supervisor;
use tokio::sync::watch;

use crate::{
    kubernetes::{Api, Collection, Follower, Object},
    membership::record::LABEL,
};

/// What the actors of one member or observer share. It outlives a restart of any of them.
pub(crate) struct Provider {
    pub cluster: Arc<str>,
    pub settings: Settings,
    /// The pod's namespace, or for an observer the default one.
    pub namespace: String,
    /// Every namespace that is watched.
    pub namespaces: Vec<String>,
    pub api: Arc<Api>,
    pub hub: Arc<Hub>,
    pub life: Life,
    pub supervisor: Supervisor,
    /// `None` for an observer.
    pub registrar: Option<Registrar>,
    /// A send makes the watchers prove that they can reach the API server.
    pub refresh: watch::Sender<()>,
}

impl Provider {
    /// Follows the objects in `namespace` that have this cluster's label.
    pub fn follower<T: Object>(&self, namespace: &str, refresh: watch::Receiver<()>) -> Follower<T> {
        let collection =
            Collection { namespace: namespace.into(), selector: format!("{LABEL}={}", self.cluster) };
        Follower::new(
            self.api.clone(),
            collection,
            &self.settings.retry,
            self.settings.watch_timeout,
            refresh,
        )
    }
}

/// Lets a type be an actor's message. Without its `cluster` feature, ractor does that for all types.
macro_rules! local_message {
    ($($name:ty),+) => {
        $(#[cfg(feature = "cluster")]
        impl ractor::Message for $name {})+
    };
}
use local_message;

local_message!(crate::Event);
