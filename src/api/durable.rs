//! Starts the parts that durable entities need.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use aws_lc_rs::rand::{SystemRandom, generate};
use tokio::{sync::watch, time::Instant};

use crate::{
    Durable, Error,
    client::{Caller, Target},
    durable::{ClusterName, Courier, DEFAULT_ATTEMPTS, Monitor, Storage, Wiring, start_lanes},
    membership::Aside,
    provider::Provider,
    singleton::LeaseCache,
    store::AnyStore,
    text::Escaped,
};

/// What a builder collects for durable entities.
#[derive(Default)]
pub(super) struct DurableSetup {
    pub store: Option<Box<dyn AnyStore>>,
    pub predecessor: Option<ClusterName>,
    pub attempt_limit: Option<u32>,
    /// The name of each durable kind, and the shorter of the times after which its state and its keys expire.
    kinds: Vec<(&'static str, Duration)>,
    storage: LateStorage,
}

/// The member's storage, for factories that are registered before the storage exists.
#[derive(Clone, Default)]
pub(super) struct LateStorage(Arc<OnceLock<Arc<Storage>>>);

pub(super) struct DurableParts {
    pub storage: Arc<Storage>,
    predecessor: Option<ClusterName>,
    obstacle: watch::Sender<Option<Aside>>,
    courier: OnceLock<Arc<Courier>>,
}

impl LateStorage {
    pub fn get(&self) -> Result<Arc<Storage>, String> {
        self.0.get().cloned().ok_or_else(|| "the member has no store".into())
    }
}

impl DurableSetup {
    pub fn add<D: Durable>(&mut self, kind: &'static str) -> LateStorage {
        self.kinds.push((kind, D::EXPIRES_AFTER.unwrap_or(Duration::MAX).min(D::KEYS_EXPIRE_AFTER)));
        self.storage.clone()
    }

    /// `None` if this member has no store. With `is_repeatable`, as on the stand-in, a seeded test runs the same each time.
    pub fn build(&mut self, cluster: &str, is_repeatable: bool) -> Result<Option<DurableParts>, Error> {
        let refuse =
            |kind: &str, fault: &str| Err(Error::config(format!("the kind \"{}\" {fault}", Escaped(kind))));
        let Some(store) = self.store.take() else {
            return self
                .kinds
                .first()
                .map_or(Ok(None), |(kind, _)| refuse(kind, "is durable, so call `Builder::store`"));
        };
        if let Some((kind, _)) = self.kinds.iter().find(|(_, lifetime)| lifetime.is_zero()) {
            return refuse(kind, "has an `EXPIRES_AFTER` or a `KEYS_EXPIRE_AFTER` of zero");
        } else if self.attempt_limit == Some(0) {
            return Err(Error::config("`park_after` needs at least one attempt"));
        }
        let seed: u64 = if is_repeatable { fastrand::u64(..) } else { random_seed()? };
        let storage: Arc<Storage> =
            Storage::new(store, cluster.into(), self.attempt_limit.unwrap_or(DEFAULT_ATTEMPTS), seed);
        let _ = self.storage.0.set(storage.clone());
        let obstacle = watch::Sender::new(Some(Aside::Starting));
        Ok(Some(DurableParts {
            storage,
            predecessor: self.predecessor.take(),
            obstacle,
            courier: OnceLock::new(),
        }))
    }
}

fn random_seed() -> Result<u64, Error> {
    let seed = generate::<[u8; 8]>(&SystemRandom::new());
    seed.map(|seed| u64::from_be_bytes(seed.expose()))
        .map_err(|_| Error::config("the system gives no random numbers for the store's fences"))
}

impl DurableParts {
    /// Why this member has to stand aside for the sake of its store.
    pub fn obstacles(&self) -> watch::Receiver<Option<Aside>> {
        self.obstacle.subscribe()
    }

    /// Call this once the record is written.
    pub fn start(&self, provider: &Provider, caller: Arc<Caller>, leases: Arc<LeaseCache>) {
        let Provider { api, supervisor, topology, registrar, namespaces, .. } = provider;
        let Some(registrar) = registrar.clone() else { return };
        let me =
            ClusterName { name: api.cluster.to_string(), namespaces: namespaces.iter().cloned().collect() };
        let views = topology.clone();
        let find_singleton =
            Box::new(move |name: &str| Target::Singleton(leases.locator(name, views.clone())));
        let courier: &Arc<Courier> = self.courier.get_or_init(|| {
            Courier::new(self.storage.clone(), caller, find_singleton, supervisor.shutdown.clone())
        });
        let wiring = Wiring {
            courier: courier.clone(),
            storage: self.storage.clone(),
            api: api.clone(),
            registrar,
            topology: topology.clone(),
            obstacle: self.obstacle.clone(),
        };
        start_lanes(courier, supervisor);
        Monitor::start(wiring, me, self.predecessor.clone(), supervisor);
    }

    pub async fn finish_deliveries(&self, deadline: Instant) {
        if let Some(courier) = self.courier.get() {
            courier.finish_deliveries(deadline).await;
        }
    }
}
