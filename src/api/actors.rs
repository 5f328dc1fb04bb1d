//! The methods of `Cluster` for calling actors, and for topics.

use std::sync::Arc;

use serde::Serialize;

use super::Cluster;
use crate::{
    CallError, EntityRef, Hosts, Kind, Subscription, Topic,
    client::{Caller, Target},
    message::Settings,
    topic::Broker,
};

impl Cluster {
    /// The address of the entity of `kind` with this identity. This member need not host the kind.
    pub fn entity<M, R>(&self, kind: Kind<M, R>, identity: impl Into<String>) -> EntityRef<M, R> {
        self.address(kind, Target::Identity(identity.into()))
    }

    /// The address of a singleton. A member that is not a candidate for the singleton needs the permissions `list`
    /// and `watch` on Leases.
    pub fn singleton<M, R>(&self, kind: Kind<M, R>) -> EntityRef<M, R> {
        let locate = self.parts.leases.locator(kind.name(), self.parts.provider.topology.clone());
        self.address(kind, Target::Singleton(locate))
    }

    /// The address of whichever [worker](crate::Builder::workers) of `kind` is free, on any host. If no free
    /// worker is found, the job waits on a host that is less busy than others. Jobs may run in any order.
    pub fn worker<M, R>(&self, kind: Kind<M, R>) -> EntityRef<M, R> {
        self.address(kind, Target::AnyWorker)
    }

    /// The address of the workers of `kind` on the member with this [id](crate::Member::id). That member
    /// need not be ready, but takes no job once it is leaving.
    pub fn worker_on<M, R>(&self, kind: Kind<M, R>, member: impl Into<String>) -> EntityRef<M, R> {
        self.address(kind, Target::Worker(member.into()))
    }

    /// The address of all the hosts of `kind`. Use it to call a worker on each host, or to cast to all active
    /// entities.
    pub fn hosts<M, R>(&self, kind: Kind<M, R>) -> Hosts<M, R> {
        self.check_options(&kind.settings);
        Hosts::new(self.caller(), self.parts.provider.topology.clone(), kind)
    }

    /// Sends a message to the topic's subscribers on all members, this one included.
    ///
    /// Publishing does not wait for the subscribers. Just after the join, it can wait up to 3 s to learn which
    /// members subscribe.
    ///
    /// # Errors
    /// If the message cannot be encoded or is too large, or if this member has no mesh or has left.
    pub fn publish<'a, T: Serialize>(
        &'a self,
        topic: &'a Topic<T>,
        message: &T,
    ) -> impl Future<Output = Result<(), CallError>> + Send + use<'a, T> {
        Broker::publish(self.broker(), topic, message)
    }

    /// Subscribes to a topic. Returns once the other members know of the subscription, so the subscription gets
    /// every message that is published afterwards. If a member does not answer within 3 s, this method returns
    /// anyway, and that member is told as soon as it can be reached.
    ///
    /// # Errors
    /// If this member has no mesh, has left, or already subscribes to 65,536 other topics.
    pub async fn subscribe_to<T>(&self, topic: &Topic<T>) -> Result<Subscription<T>, CallError> {
        Broker::subscribe(self.broker(), topic).await
    }

    /// How many entities the [leave](Self::leave) has killed, because they did not stop in time. Their
    /// `post_stop` did not finish. A singleton that is killed is logged, and not counted.
    pub fn entities_killed(&self) -> usize {
        self.parts.mesh.as_ref().map_or(0, |mesh| mesh.runners.entities_killed())
    }

    fn address<M, R>(&self, kind: Kind<M, R>, target: Target) -> EntityRef<M, R> {
        self.check_options(&kind.settings);
        EntityRef::new(self.caller(), kind, target)
    }

    fn check_options(&self, settings: &Settings) {
        if let Some(mesh) = &self.parts.mesh {
            mesh.caller_options.check(settings, &mesh.member.topology);
        }
    }

    fn caller(&self) -> Option<Arc<Caller>> {
        self.parts.mesh.as_ref().map(|mesh| mesh.caller.clone())
    }

    fn broker(&self) -> Option<&Arc<Broker>> {
        self.parts.mesh.as_ref().map(|mesh| &mesh.broker)
    }
}
