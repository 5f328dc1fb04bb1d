//! One message to each host of a kind.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use futures::future::{BoxFuture, join_all};
use serde::{Serialize, de::DeserializeOwned};

use super::{Caller, Target, address::Address, failure::Failure};
use crate::{
    Member, Status,
    message::{Accepts, CallError, CallErrorKind::Overloaded, Kind, Named, PerMessage, protocol::Tally},
    provider::TopologyHandle,
};

/// The address of all the hosts of a kind. The hosts are looked up each time that a message is sent.
///
/// The message goes to all hosts at once. The result has one outcome for each host, in order of member id. A host
/// that fails or is slow delays the result, but does not affect the other outcomes. With no host, the result is
/// empty.
pub struct Hosts<M, R = ()> {
    address: Address,
    topology: TopologyHandle,
    types: PhantomData<fn(M) -> R>,
}

impl<M, R> Hosts<M, R> {
    pub(crate) fn new(caller: Option<Arc<Caller>>, topology: TopologyHandle, kind: Kind<M, R>) -> Self {
        Self { address: Address::new(caller, kind.name(), Target::AnyWorker), topology, types: PhantomData }
    }

    /// Sets the time that each host has to answer. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { address: Address { timeout: Some(timeout), ..self.address }, ..self }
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
        // Members that are no hosts any more are included, because their entities may not have stopped yet.
        let topology = self.topology.current();
        let kind: &str = self.address.kind;
        let may_run = |member: &&Member| match member.status() {
            Status::Down => false,
            Status::Leaving => topology.is_last_resort(kind, member),
            _ => member.kinds().iter().any(|hosted| hosted == kind),
        };
        let hosts = topology.members().filter(may_run).cloned().collect();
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
            .map(|(host, tally)| (host.clone(), tally.and_then(|tally| count(&host, tally))))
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
        let mut outcomes: Vec<Option<Result<U, CallError>>> = hosts.iter().map(|_| None).collect();
        // The calls are boxed, so that the code that joins them is not compiled for each type of message.
        let mut calls: Vec<BoxFuture<'_, ()>> = Vec::with_capacity(hosts.len());
        for (host, outcome) in hosts.iter().zip(&mut outcomes) {
            let address: Address = self.at(target(host.id().into()));
            let message: Named<T> = message.clone();
            calls.push(Box::pin(async move { *outcome = Some(address.call(message).await) }));
        }
        join_boxed(calls).await;
        hosts.into_iter().zip(outcomes.into_iter().flatten()).collect()
    }

    fn at(&self, target: Target) -> Address {
        Address { target, ..self.address.clone() }
    }
}

#[inline(never)]
fn join_boxed(calls: Vec<BoxFuture<'_, ()>>) -> BoxFuture<'_, Vec<()>> {
    Box::pin(join_all(calls))
}

impl<M: Clone + Serialize + Send + 'static, R: DeserializeOwned + Send + 'static> Hosts<M, R> {
    /// For a kind of worker: calls one worker on each host.
    pub async fn call(&self, message: M) -> Vec<(Member, Result<R, CallError>)> {
        self.call_each(Named(None, message)).await
    }

    /// For a kind of entity: casts to each entity that is running or starting, and returns how many entities got
    /// the cast on each host.
    ///
    /// The cast starts no entity, and does not keep an entity from going idle. The cast is only for the present
    /// activation: if the activation stops first, the cast is dropped, and does not become a dead letter.
    pub async fn cast_to_active(&self, message: M) -> Vec<(Member, Result<usize, CallError>)> {
        self.cast_on_each(Named(None, message)).await
    }
}

/// The same methods, for a kind whose messages are defined by [`messages!`](crate::messages).
impl<S> Hosts<S, PerMessage> {
    /// For a kind of worker: calls one worker on each host.
    pub async fn call<T>(&self, message: T) -> Vec<(Member, Result<S::Reply, CallError>)>
    where
        T: Clone + Serialize + Send + 'static,
        S: Accepts<T, Reply: DeserializeOwned + Send + 'static>,
    {
        self.call_each(Named(Some(S::NAME), message)).await
    }

    /// For a kind of entity: casts to each entity that is running or starting, and returns how many entities got
    /// the cast on each host.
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
