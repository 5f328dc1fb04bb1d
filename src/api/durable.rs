//! Starts the parts that durable entities need.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use tokio::sync::watch;

use crate::{
    Error,
    durable::{ClusterName, Monitor, Storage, Wiring},
    membership::Aside,
    provider::Provider,
    store::AnyStore,
    text::Escaped,
};

/// What a builder collects for durable entities.
#[derive(Default)]
pub(super) struct DurableSetup {
    pub store: Option<Box<dyn AnyStore>>,
    pub predecessor: Option<ClusterName>,
    /// The name of each durable kind, and the time after which its state expires.
    kinds: Vec<(&'static str, Option<Duration>)>,
    storage: LateStorage,
}

/// The member's storage, for factories that are registered before the storage exists.
#[derive(Clone, Default)]
pub(super) struct LateStorage(Arc<OnceLock<Arc<Storage>>>);

pub(super) struct DurableParts {
    pub storage: Arc<Storage>,
    predecessor: Option<ClusterName>,
    obstacle: watch::Sender<Option<Aside>>,
}

impl LateStorage {
    pub fn get(&self) -> Result<Arc<Storage>, String> {
        self.0.get().cloned().ok_or_else(|| "the member has no store".into())
    }
}

impl DurableSetup {
    pub fn add(&mut self, kind: &'static str, expires_after: Option<Duration>) -> LateStorage {
        self.kinds.push((kind, expires_after));
        self.storage.clone()
    }

    /// `None` if this member has no durable kind.
    pub fn build(&mut self, cluster: &str) -> Result<Option<DurableParts>, Error> {
        let refuse =
            |kind: &str, fault: &str| Err(Error::config(format!("the kind \"{}\" {fault}", Escaped(kind))));
        let Some((first, _)) = self.kinds.first() else {
            if self.store.is_some() {
                tracing::warn!(
                    "`Builder::store` has no effect here, because this member runs no durable kind"
                );
            }
            return Ok(None);
        };
        let Some(store) = self.store.take() else {
            return refuse(first, "is durable, so call `Builder::store`");
        };
        if let Some((kind, _)) = self.kinds.iter().find(|(_, lifetime)| *lifetime == Some(Duration::ZERO)) {
            return refuse(kind, "has an `EXPIRES_AFTER` of zero");
        }
        let storage: Arc<Storage> = Storage::new(store, cluster.into())?;
        let _ = self.storage.0.set(storage.clone());
        let obstacle = watch::Sender::new(Some(Aside::Starting));
        Ok(Some(DurableParts { storage, predecessor: self.predecessor.take(), obstacle }))
    }
}

impl DurableParts {
    /// Why this member has to stand aside for the sake of its store.
    pub fn obstacles(&self) -> watch::Receiver<Option<Aside>> {
        self.obstacle.subscribe()
    }

    /// Call this once the record is written.
    pub fn start(&self, provider: &Provider) {
        let Provider { api, supervisor, topology, registrar, namespaces, .. } = provider;
        let Some(registrar) = registrar.clone() else { return };
        let me =
            ClusterName { name: api.cluster.to_string(), namespaces: namespaces.iter().cloned().collect() };
        let wiring = Wiring {
            storage: self.storage.clone(),
            api: api.clone(),
            registrar,
            topology: topology.clone(),
            obstacle: self.obstacle.clone(),
        };
        self.storage.start(supervisor);
        Monitor::start(wiring, me, self.predecessor.clone(), supervisor);
    }
}
