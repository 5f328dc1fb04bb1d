//! Wraps an application's actor, so that it runs only while a local lease is held.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::LocalLease;

pub(super) struct Fenced<A> {
    pub actor: A,
    pub lease: LocalLease,
    /// How many of the messages that we sent the actor it has not finished.
    pub waiting: Arc<AtomicUsize>,
}

impl<A> Fenced<A> {
    fn check_lease(&self) -> Result<(), ActorProcessingErr> {
        if self.lease.is_held() { Ok(()) } else { Err("this member may no longer run the actor".into()) }
    }
}

fn logged<A>(error: ActorProcessingErr) -> ActorProcessingErr {
    let (actor, cause) = (std::any::type_name::<A>(), error.to_string());
    tracing::warn!(actor, cause = %crate::text::Escaped(&cause), "an actor failed");
    error
}

impl<A: Actor> Actor for Fenced<A> {
    type Msg = A::Msg;
    type State = A::State;
    type Arguments = A::Arguments;

    async fn pre_start(
        &self,
        myself: ActorRef<A::Msg>,
        arguments: A::Arguments,
    ) -> Result<A::State, ActorProcessingErr> {
        self.check_lease()?;
        self.actor.pre_start(myself, arguments).await.map_err(logged::<A>)
    }

    async fn post_start(
        &self,
        myself: ActorRef<A::Msg>,
        state: &mut A::State,
    ) -> Result<(), ActorProcessingErr> {
        self.check_lease()?;
        self.actor.post_start(myself, state).await.map_err(logged::<A>)
    }

    /// Skipped once the lease is over, because state saved then could overwrite a successor's.
    async fn post_stop(
        &self,
        myself: ActorRef<A::Msg>,
        state: &mut A::State,
    ) -> Result<(), ActorProcessingErr> {
        self.check_lease()?;
        self.actor.post_stop(myself, state).await.map_err(logged::<A>)
    }

    async fn handle(
        &self,
        myself: ActorRef<A::Msg>,
        message: A::Msg,
        state: &mut A::State,
    ) -> Result<(), ActorProcessingErr> {
        self.check_lease()?;
        let outcome = self.actor.handle(myself, message, state).await;
        // Messages that the actor sends to itself were never counted.
        let _ = self.waiting.fetch_update(Relaxed, Relaxed, |waiting| waiting.checked_sub(1));
        outcome.map_err(logged::<A>)
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<A::Msg>,
        event: SupervisionEvent,
        state: &mut A::State,
    ) -> Result<(), ActorProcessingErr> {
        self.check_lease()?;
        self.actor.handle_supervisor_evt(myself, event, state).await.map_err(logged::<A>)
    }
}
