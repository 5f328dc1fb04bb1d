//! A subscriber's end of a topic: a stream, which can be forwarded to an actor.

use std::{
    fmt,
    marker::PhantomData,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures::{Stream, StreamExt};
use ractor::{ActorRef, Message};
use serde::de::DeserializeOwned;
use tokio::task::coop;

use super::{Broker, Missed, interests::Subscriber};
use crate::{
    codec,
    host::SubscriptionGuard,
    runtime::{contain, send_with_receipt},
};

/// The messages of a topic, as a [`Stream`]. Dropping it unsubscribes.
///
/// Each message arrives at most once. The messages of one member arrive in the order in which that member published
/// them. A [`Missed`] marks each place where messages are missing. The stream ends when this member has left.
#[must_use = "dropping it unsubscribes"]
pub struct Subscription<T> {
    broker: Arc<Broker>,
    topic: String,
    subscriber: Arc<Subscriber>,
    /// Set if an actor's hook has made the subscription.
    guard: Option<SubscriptionGuard>,
    messages: PhantomData<fn() -> T>,
}

impl<T> Subscription<T> {
    pub(super) fn new(
        broker: Arc<Broker>,
        topic: &str,
        subscriber: Arc<Subscriber>,
        guard: Option<SubscriptionGuard>,
    ) -> Self {
        Self { broker, topic: topic.into(), subscriber, guard, messages: PhantomData }
    }
}

impl<T: DeserializeOwned> Subscription<T> {
    /// The next message or gap, or `None` once this member has left. Safe to cancel.
    pub async fn recv(&mut self) -> Option<Result<T, Missed>> {
        self.next().await
    }

    /// Sends each message and gap to an actor of this process, until the actor stops. `wrap` turns each item into
    /// the actor's message, and can be the name of an enum's variant.
    ///
    /// The actor's mailbox gets one item at a time. So a backlog delays neither the actor's calls nor its stop, and
    /// a slow actor misses messages just as a slow reader of the stream does.
    ///
    /// The actor may be a `ThreadLocalActor`, except in a program that has a logger for the `log` crate and no
    /// `tracing` subscriber. In such a program, install a subscriber first, or else the thread-local actor fails.
    pub fn forward<M: Message>(
        mut self,
        actor: &ActorRef<M>,
        wrap: impl Fn(Result<T, Missed>) -> M + Send + 'static,
    ) where
        T: Send + 'static,
    {
        let actor = actor.clone();
        let cell = actor.get_cell();
        let forward = async move {
            while let Some(item) = self.next().await {
                let _ = send_with_receipt(&actor, wrap(item))?.await;
            }
            Some(())
        };
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = cell.wait(None) => {}
                _ = forward => {}
            }
        });
    }
}

impl<T: DeserializeOwned> Stream for Subscription<T> {
    type Item = Result<T, Missed>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.guard.as_mut().is_some_and(|guard| std::mem::take(&mut guard.has_gap)) {
            return Poll::Ready(Some(Err(Missed::between_activations())));
        }
        // A reader that always finds a message would otherwise never let the links' tasks run.
        let budget = ready!(coop::poll_proceed(context));
        let next = ready!(self.subscriber.poll(context));
        budget.made_progress();
        let decode = |bytes: &[u8]| {
            contain(|| codec::decode(bytes).map_err(|error| error.to_string()))
                .flatten()
                .map_err(Missed::undecodable)
        };
        Poll::Ready(next.map(|item| decode(&item?)))
    }
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.broker.unsubscribe(&self.topic, &self.subscriber);
    }
}

impl<T> fmt::Debug for Subscription<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").field("topic", &self.topic).finish_non_exhaustive()
    }
}
