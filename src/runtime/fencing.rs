//! Wraps an application's actor, so that it runs only while a local lease is held.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::Poll,
};

use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::LocalLease;
use crate::text::Escaped;

type Outcome<T> = Result<T, ActorProcessingErr>;

pub(super) struct Fenced<A> {
    pub actor: A,
    pub lease: LocalLease,
    /// How many of the messages that we sent the actor it has not finished.
    pub waiting: Arc<AtomicUsize>,
}

impl<A> Fenced<A> {
    /// Runs one of the actor's hooks. Without the lease it does not begin, nor go on after an `await`.
    async fn run<T, F: Future<Output = Outcome<T>>>(&self, hook: impl FnOnce() -> F) -> Outcome<T> {
        self.lease_held().await?;
        let mut hook = pin!(hook());
        loop {
            let step = |context: &mut std::task::Context<'_>| match self.lease.is_held() {
                true => hook.as_mut().poll(context).map(Some),
                false => Poll::Ready(None),
            };
            match poll_fn(step).await {
                Some(outcome) => return outcome.inspect_err(log_failure::<A>),
                None => self.lease_held().await?,
            }
        }
    }

    async fn lease_held(&self) -> Outcome<()> {
        // Boxed, because every idle actor would otherwise carry the room for this rare wait.
        let held = self.lease.is_held() || Box::pin(self.lease.resumed()).await;
        if held { Ok(()) } else { Err("this member may no longer run the actor".into()) }
    }
}

fn log_failure<A>(error: &ActorProcessingErr) {
    let (actor, cause) = (std::any::type_name::<A>(), error.to_string());
    tracing::warn!(actor, cause = %Escaped(&cause), "an actor failed");
}

impl<A: Actor> Actor for Fenced<A> {
    type Msg = A::Msg;
    type State = A::State;
    type Arguments = A::Arguments;

    async fn pre_start(&self, myself: ActorRef<A::Msg>, arguments: A::Arguments) -> Outcome<A::State> {
        self.run(|| self.actor.pre_start(myself, arguments)).await
    }

    async fn post_start(&self, myself: ActorRef<A::Msg>, state: &mut A::State) -> Outcome<()> {
        self.run(|| self.actor.post_start(myself, state)).await
    }

    /// Fenced too, because state that is saved without the lease could overwrite a successor's.
    async fn post_stop(&self, myself: ActorRef<A::Msg>, state: &mut A::State) -> Outcome<()> {
        self.run(|| self.actor.post_stop(myself, state)).await
    }

    async fn handle(&self, myself: ActorRef<A::Msg>, message: A::Msg, state: &mut A::State) -> Outcome<()> {
        let outcome = self.run(|| self.actor.handle(myself, message, state)).await;
        // Messages that the actor sends to itself were never counted.
        let _ = self.waiting.fetch_update(Relaxed, Relaxed, |waiting| waiting.checked_sub(1));
        outcome
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<A::Msg>,
        event: SupervisionEvent,
        state: &mut A::State,
    ) -> Outcome<()> {
        self.run(|| self.actor.handle_supervisor_evt(myself, event, state)).await
    }
}
