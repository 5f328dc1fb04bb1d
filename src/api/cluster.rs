//! The handle that an application keeps.

use std::{
    fmt,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use ractor::{ActorRef, Message};
use tokio::time::timeout_at;
use tokio_util::sync::DropGuard;

use super::{Health, parts::Parts, shutdown_signal};
use crate::{
    Error, ErrorKind, Event, Events, Holder, Member, NonMember, Topology, membership::Record,
    runtime::contain, text::distinct, time::after,
};

/// A handle to a member of a cluster, or to an observer. Clones refer to the same member.
///
/// When the last handle is dropped, the member leaves in the background and all its tasks end. A
/// process that is about to exit should await [`leave`](Self::leave) instead.
#[derive(Clone)]
#[must_use = "dropping the last handle leaves the cluster"]
pub struct Cluster {
    pub(super) parts: Arc<Parts>,
    /// Dropping the last clone of this guard begins the leave. The handles that factories get have no guard.
    _keep: Option<Arc<DropGuard>>,
}

/// Gives a factory access to the member, which does not exist yet when the factory is registered.
#[derive(Clone, Default)]
pub(super) struct WeakCluster(Arc<OnceLock<Weak<Parts>>>);

impl WeakCluster {
    pub fn set(&self, parts: &Arc<Parts>) {
        let _ = self.0.set(Arc::downgrade(parts));
    }

    /// Runs an application's factory. The error says why the factory failed.
    pub fn make<T>(&self, factory: impl FnOnce(Cluster) -> T) -> Result<T, String> {
        let parts = self.0.get().and_then(Weak::upgrade).ok_or("its member has stopped")?;
        contain(|| factory(Cluster { parts, _keep: None }))
    }
}

impl Cluster {
    pub(super) fn new(parts: Arc<Parts>) -> Self {
        Self { _keep: Some(Arc::new(parts.shutdown().requested.clone().drop_guard())), parts }
    }

    /// The cluster's name.
    pub fn name(&self) -> &str {
        &self.parts.provider.api.cluster
    }

    /// This member's id, or `None` for an observer.
    pub fn id(&self) -> Option<&str> {
        self.parts.provider.registrar.as_ref().map(|registrar| registrar.id.as_str())
    }

    /// This member as the others see it. `None` for an observer, or while its pod is not reported as running.
    pub fn me(&self) -> Option<Member> {
        self.topology().member(self.id()?).cloned()
    }

    /// The members as they are now known. The topology already includes every event that has been received.
    pub fn topology(&self) -> Topology {
        self.parts.provider.topology.current()
    }

    /// The pods that have the cluster's label but are not members, each with the reason.
    pub fn non_members(&self) -> Vec<NonMember> {
        self.parts.provider.topology.snapshot().findings.non_members()
    }

    /// Sends `actor` the present members and then every change, in order, until the actor or this member stops.
    ///
    /// `wrap` turns an event into the actor's message, and may use this handle. `wrap` should be quick, because the
    /// next event waits for it.
    pub fn subscribe<M: Message>(&self, actor: &ActorRef<M>, wrap: impl Fn(Event) -> M + Send + 'static) {
        self.parts.provider.topology.subscribe((actor.clone(), wrap));
    }

    /// The present members and then every change, as a stream.
    pub fn events(&self) -> Events {
        self.parts.provider.topology.events()
    }

    /// Waits for a topology that meets `condition`, and returns it.
    ///
    /// # Errors
    /// [`Timeout`](ErrorKind::Timeout), or [`Stopped`](ErrorKind::Stopped) if the member leaves first.
    pub async fn wait_for(
        &self,
        mut condition: impl FnMut(&Topology) -> bool,
        timeout: Duration,
    ) -> Result<Topology, Error> {
        let shutdown = self.parts.shutdown();
        let deadline = after(timeout);
        let mut changes = self.parts.provider.topology.watch();
        loop {
            let topology = changes.borrow_and_update().topology.clone();
            if condition(&topology) {
                return Ok(topology);
            }
            let changed = timeout_at(deadline, shutdown.stopped.run_until_cancelled(changes.changed())).await;
            let late = |_| {
                let name = self.name();
                let count = topology.len();
                let stale = if topology.is_stale() { "stale " } else { "" };
                let message = format!(
                    "after {timeout:?}, the {stale}view of \"{name}\" with {count} members does not meet the condition"
                );
                Error::new(ErrorKind::Timeout, message)
            };
            changed.map_err(late)?.and_then(Result::ok).ok_or_else(Error::stopped)?;
        }
    }

    /// Replaces this member's kinds. The kinds of its entities and workers always stay. Returns once the change is
    /// written to the pod.
    ///
    /// # Errors
    /// After a [`Config`](ErrorKind::Config) error, nothing has changed. After a [`Timeout`](ErrorKind::Timeout),
    /// the member keeps retrying the write.
    pub async fn set_kinds(&self, kinds: impl IntoIterator<Item = impl Into<String>>) -> Result<(), Error> {
        let kinds = distinct(kinds.into_iter().map(Into::into).chain(self.parts.entity_kinds.clone()));
        self.amend(|record| record.kinds = kinds).await
    }

    /// Replaces this member's metadata. Returns once the change is written to the pod.
    ///
    /// # Errors
    /// As for [`set_kinds`](Self::set_kinds).
    pub async fn set_meta(
        &self,
        pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Result<(), Error> {
        let meta = pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        self.amend(|record| record.meta = meta).await
    }

    pub(super) async fn amend(&self, edit: impl FnOnce(&mut Record)) -> Result<(), Error> {
        let registrar = self.parts.provider.registrar.as_ref();
        let registrar = registrar.ok_or_else(|| Error::config("an observer has no record to change"))?;
        self.unless_ending(registrar.amend(edit)).await
    }

    pub(super) async fn unless_ending(
        &self,
        work: impl Future<Output = Result<(), Error>>,
    ) -> Result<(), Error> {
        let shutdown = self.parts.shutdown();
        tokio::select! {
            biased;
            () = shutdown.evicted.cancelled() => Err(Error::new(ErrorKind::Evicted, "this member is evicted, and writes nothing")),
            () = shutdown.leaving.cancelled() => Err(Error::stopped()),
            outcome = work => outcome,
        }
    }

    /// Reads from the API server which member holds the singleton `name`. A holder that has just died is still
    /// returned until another member takes over.
    ///
    /// # Errors
    /// If the request fails. The request needs the permission `get` on Leases.
    pub async fn holder(&self, name: &str) -> Result<Option<Holder>, Error> {
        self.parts.leases.holder(name).await
    }

    /// Answers for liveness and readiness probes.
    pub fn health(&self) -> Health {
        Health::of(&self.parts)
    }

    /// Leaves the cluster gracefully. The member sets its status to `leaving`, and hands over its entities and
    /// singletons. It waits for the replies that those actors have left to other tasks. Then it removes its record,
    /// and ends its tasks.
    ///
    /// In a rollout, a host of entities first goes on serving until a new pod can take over from it. That takes at most
    /// 20 s, and at most half of the time that the leave has.
    ///
    /// The leave continues if the caller stops waiting, and every call gives the same result.
    ///
    /// # Errors
    /// If the record could not be removed in [the time that a leave has](crate::Builder::leave_timeout). The
    /// member has stopped all the same, and peers see it leave when its container exits.
    pub async fn leave(&self) -> Result<(), Error> {
        self.parts.request_leave();
        let mut left = self.parts.left.subscribe();
        let outcome = left.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(Error::stopped()))
    }

    /// Waits for SIGTERM or Ctrl-C, then [leaves](Self::leave). Also returns if the member leaves
    /// for another reason.
    ///
    /// # Errors
    /// As for [`leave`](Self::leave) and [`shutdown_signal`].
    pub async fn leave_on_signal(&self) -> Result<(), Error> {
        self.parts.shutdown().requested.run_until_cancelled(shutdown_signal()?).await;
        self.leave().await
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("name", &self.name()).field("id", &self.id()).finish_non_exhaustive()
    }
}
