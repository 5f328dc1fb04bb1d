//! One message to each host of a kind.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use futures::future::join_all;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Accepts, CallError, CallErrorKind::Overloaded, Kind, PerMessage, Router, Target, address::Address,
    broadcast::Tally, codec::Named, failure::Failure,
};
use crate::{Member, Status, provider::TopologyHandle};

/// The address of all the hosts of a kind, whichever those are when a message is sent.
///
/// They are all asked at once. Each gives its own outcome, in order of id, so one that fails or is slow
/// costs the others nothing but the wait. With no host, there are no outcomes.
pub struct Hosts<M, R = ()> {
    address: Address,
    topology: TopologyHandle,
    types: PhantomData<fn(M) -> R>,
}

impl<M, R> Hosts<M, R> {
    pub(crate) fn new(router: Option<Arc<Router>>, topology: TopologyHandle, kind: Kind<M, R>) -> Self {
        Self { address: Address::new(router, kind.name(), Target::AnyWorker), topology, types: PhantomData }
    }

    /// Sets the time that each host has to answer. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { address: Address { timeout, ..self.address }, ..self }
    }

    async fn call_each<T, U>(&self, message: Named<T>) -> Vec<(Member, Result<U, CallError>)>
    where
        T: Clone + Serialize + Send + 'static,
        U: DeserializeOwned + Send + 'static,
    {
        let hosts = self.topology.current().hosts(self.address.kind).cloned().collect();
        self.ask(hosts, Target::Worker, message).await
    }

    async fn cast_on_each<T>(&self, message: Named<T>) -> Vec<(Member, Result<usize, CallError>)>
    where
        T: Clone + Serialize + Send + 'static,
    {
        // Entities stay on a member that is not ready, if there is no other.
        let may_run = |it: &&Member| {
            !matches!(it.status(), Status::Down | Status::Leaving)
                && it.kinds().iter().any(|it| it == self.address.kind)
        };
        let hosts = self.topology.current().members().filter(may_run).cloned().collect();
        let tallies = self.ask::<T, Tally>(hosts, Target::ActiveEntities, message).await;
        let count = |host: &Member, (queued, refused): Tally| {
            (refused == 0).then_some(queued).ok_or_else(|| {
                let cause =
                    format_args!("{queued} have it on {host}, and too much is waiting for {refused} others");
                self.at(Target::ActiveEntities(host.id().into())).error(Failure::of_reply(Overloaded, cause))
            })
        };
        tallies
            .into_iter()
            .map(|(host, tally)| (host.clone(), tally.and_then(|it| count(&host, it))))
            .collect()
    }

    async fn ask<T, U>(
        &self,
        hosts: Vec<Member>,
        target: fn(String) -> Target,
        message: Named<T>,
    ) -> Vec<(Member, Result<U, CallError>)>
    where
        T: Clone + Serialize + Send + 'static,
        U: DeserializeOwned + Send + 'static,
    {
        let mut calls = Vec::with_capacity(hosts.len());
        for host in hosts {
            let (address, message) = (self.at(target(host.id().into())), message.clone());
            calls.push(async move { (host, address.call(message).await) });
        }
        join_all(calls).await
    }

    fn at(&self, target: Target) -> Address {
        Address { target, ..self.address.clone() }
    }
}

impl<M: Clone + Serialize + Send + 'static, R: DeserializeOwned + Send + 'static> Hosts<M, R> {
    /// For a kind of worker: calls one worker on each `up` host.
    pub async fn call(&self, message: M) -> Vec<(Member, Result<R, CallError>)> {
        self.call_each(Named(None, message)).await
    }

    /// For a kind of entity: casts to each that is running or starting, and gives their number on each host.
    ///
    /// It starts none, and keeps none from going idle. The cast is for that activation alone: if it stops
    /// first, the cast is dropped, and is no dead letter.
    pub async fn cast_to_active(&self, message: M) -> Vec<(Member, Result<usize, CallError>)> {
        self.cast_on_each(Named(None, message)).await
    }
}

/// The same for a kind whose messages are defined by [`messages!`](crate::messages).
impl<S> Hosts<S, PerMessage> {
    /// For a kind of worker: calls one worker on each `up` host.
    pub async fn call<T>(&self, message: T) -> Vec<(Member, Result<S::Reply, CallError>)>
    where
        T: Clone + Serialize + Send + 'static,
        S: Accepts<T, Reply: DeserializeOwned + Send + 'static>,
    {
        self.call_each(Named(Some(S::NAME), message)).await
    }

    /// For a kind of entity: casts to each that is running or starting, and gives their number on each host.
    pub async fn cast_to_active<T>(&self, message: T) -> Vec<(Member, Result<usize, CallError>)>
    where
        T: Clone + Serialize + Send + 'static,
        S: Accepts<T>,
    {
        self.cast_on_each(Named(Some(S::NAME), message)).await
    }
}

impl<M, R> Clone for Hosts<M, R> {
    fn clone(&self) -> Self {
        Self { address: self.address.clone(), topology: self.topology.clone(), types: PhantomData }
    }
}

impl<M, R> fmt::Debug for Hosts<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hosts").field("kind", &self.address.kind).finish_non_exhaustive()
    }
}
