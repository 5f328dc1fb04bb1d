//! One singleton as a member has registered it. It outlives a restart of its candidate.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::watch, time::Instant};
use tokio_util::task::TaskTracker;

use super::{LeaseCache, election::Election};
use crate::{
    Error,
    kubernetes::{RetryBudget, lease::Lease},
    provider::{Registrar, TopologyHandle},
    runtime::{Instance, Lifecycle, LocalLease, Mailbox, Mandate},
};

/// Starts the actor for the term with this token. `None` if that failed.
type Start = dyn Fn(u64, LocalLease) -> Option<(Instance, Arc<Mailbox>)> + Send + Sync;

/// What the application gave for a singleton.
pub(crate) struct Singleton {
    pub name: String,
    pub start: Box<Start>,
    pub current: CurrentInstance,
}

/// The singleton's actor on this member, while it takes calls.
#[derive(Clone, Default)]
pub(crate) struct CurrentInstance(Arc<Mutex<Option<Serving>>>);

type Serving = (Arc<Mailbox>, LocalLease);

impl CurrentInstance {
    #[cfg(feature = "cluster")]
    pub fn mailbox(&self) -> Option<Arc<Mailbox>> {
        self.0.lock().as_ref().filter(|(_, lease)| lease.is_held()).map(|(mailbox, _)| mailbox.clone())
    }

    pub(super) fn set(&self, instance: Option<Serving>) {
        *self.0.lock() = instance;
    }
}

pub(crate) struct Campaign {
    pub singleton: Singleton,
    pub lease_duration: Duration,
    pub stop_timeout: Duration,
    pub cache: Arc<LeaseCache>,
    pub registrar: Arc<Registrar>,
    pub topology: TopologyHandle,
    pub lifecycle: Lifecycle,
    /// `None` without a mesh, where the Lease alone decides.
    pub mandates: Option<watch::Receiver<Mandate>>,
    /// Holds a token from each bid until the release that follows it. All singletons share it.
    pub terms: TaskTracker,
}

impl Campaign {
    /// Fails now for a permission that would otherwise be missed only at a failover.
    pub async fn check_permissions(&self, deadline: Instant) -> Result<(), Error> {
        let (LeaseCache { api, namespace, .. }, election) = (&*self.cache, self.election());
        let (lease, nothing, mut budget) = (election.release(), json!({}), RetryBudget::new(api, deadline));
        for (verb, body) in [("get", None), ("create", Some(&lease)), ("patch", Some(&nothing))] {
            budget.retry(|| api.dry_run::<Lease>(verb, namespace, &election.name, body)).await?;
        }
        Ok(())
    }

    pub(super) fn election(&self) -> Election {
        let (cluster, me) = (&self.cache.api.cluster, &self.registrar.id);
        Election::new(cluster, &self.singleton.name, me, self.lease_duration, Instant::now())
    }
}
