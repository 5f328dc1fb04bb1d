//! A campaign is one singleton as this member has registered it, with all that the singleton's candidate needs. The
//! campaign outlives a restart of the candidate's task.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    LeaseCache,
    election::{Election, Timing},
};
use crate::{
    Error,
    kubernetes::{RetryBudget, lease::Lease},
    provider::{Registrar, TopologyHandle},
    runtime::{Instance, LocalLease, ServingState, Shutdown},
};

/// One term, as the singleton's actor needs to know it.
#[derive(Clone)]
pub(crate) struct TermControl {
    pub token: u64,
    /// Once this is revoked, the actor is killed.
    pub lease: LocalLease,
    /// Once this is cancelled, the actor finishes its messages and stops.
    pub ending: CancellationToken,
    pub stop_timeout: Duration,
    /// The member is leaving, and has taken the Lease only because no other member took the waiting messages.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    pub is_for_backlog: bool,
}

/// The messages that a callable singleton keeps from one term to the next.
pub(crate) trait Inbox: Send + Sync {
    /// Whether a member that is leaving should bid for the sake of these messages.
    fn needs_term(&self) -> bool;

    /// Whether calls or casts wait. Delayed casts do not count.
    fn has_waiting(&self) -> bool;

    fn until_empty(&self) -> BoxFuture<'_, ()>;
}

/// Runs the actor for one term, and returns when the actor is gone. An error gives the cause of the actor's failure.
type Run = dyn Fn(TermControl) -> BoxFuture<'static, Result<(), String>> + Send + Sync;

/// What the application gave for a singleton.
pub(crate) struct Singleton {
    pub name: String,
    pub run: Box<Run>,
    /// `None` for a singleton that takes no calls.
    pub inbox: Option<Arc<dyn Inbox>>,
}

impl TermControl {
    /// Runs an actor that takes no calls, until the actor or the term ends. Such an actor has only ractor's mailbox,
    /// and needs no mesh, so no driver runs it.
    pub async fn run(self, mut instance: Instance) -> Result<(), String> {
        let orderly = async {
            self.ending.run_until_cancelled(instance.ended()).await;
            timeout(self.stop_timeout, instance.drain()).await
        };
        let is_late = tokio::select! {
            biased;
            () = self.lease.revoked() => false,
            outcome = orderly => outcome.is_err(),
        };
        instance.kill().await;
        match instance.failure() {
            Some(cause) => Err(cause.into()),
            None if is_late => Err(format!("it did not stop within {:?}, and was killed", self.stop_timeout)),
            None => Ok(()),
        }
    }
}

pub(crate) struct Campaign {
    pub singleton: Singleton,
    pub lease_duration: Duration,
    pub stop_timeout: Duration,
    pub cache: Arc<LeaseCache>,
    pub registrar: Arc<Registrar>,
    pub topology: TopologyHandle,
    pub shutdown: Shutdown,
    /// `None` without a mesh, where the Lease alone decides.
    pub serving_states: Option<watch::Receiver<ServingState>>,
    /// Tracks each term from its bid until the release that follows, and until the messages that waited then have
    /// gone to the next term. All singletons of a member share this tracker.
    pub terms: TaskTracker,
}

impl Campaign {
    /// Tries each verb on the Lease as a dry run, so that a missing permission fails now, and not only at a failover.
    pub async fn check_permissions(&self, deadline: Instant) -> Result<(), Error> {
        let LeaseCache { api, namespace, .. } = &*self.cache;
        let election = self.election();
        let lease = election.blank();
        let nothing = json!({});
        let mut budget = RetryBudget::new(api, deadline);
        for (verb, body) in [("get", None), ("create", Some(&lease)), ("patch", Some(&nothing))] {
            budget.retry(|| api.dry_run::<Lease>(verb, namespace, &election.name, body)).await?;
        }
        Ok(())
    }

    pub(super) fn gauge(&self) -> metrics::Gauge {
        let cluster = self.cache.api.cluster.clone();
        let singleton = self.singleton.name.clone();
        metrics::gauge!("ractor_kube_singleton_held", "cluster" => cluster, "singleton" => singleton)
    }

    pub(super) fn election(&self) -> Election {
        let cluster = &self.cache.api.cluster;
        let me = &self.registrar.id;
        let timing = Timing { duration: self.lease_duration, is_bound: self.serving_states.is_some() };
        Election::new(cluster, &self.singleton.name, me, timing, Instant::now())
    }
}
