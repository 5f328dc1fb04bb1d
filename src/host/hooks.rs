//! Wraps an application's actor, so that its mailbox knows what it is doing.

use std::{mem, pin::pin, sync::Arc, thread};

use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::{CURRENT, Mailbox};
use crate::message::headers::open::in_hook;

type Outcome<T = ()> = Result<T, ActorProcessingErr>;

pub(crate) struct Hooks<A> {
    pub actor: A,
    pub mailbox: Arc<Mailbox>,
}

/// The actor's state. The guard is dropped first, so the mailbox can tell a request that the actor had put aside from
/// a request that the actor never got to.
pub(crate) struct Guarded<S> {
    _guard: StateGuard,
    state: S,
}

struct StateGuard(Arc<Mailbox>);

impl Drop for StateGuard {
    fn drop(&mut self) {
        self.0.dropping_state();
    }
}

/// Tells the mailbox of a hook that panics or is killed. A hook that returns forgets this guard.
struct Unfinished<'a>(&'a Mailbox);

impl Drop for Unfinished<'_> {
    fn drop(&mut self) {
        if thread::panicking() { self.0.hook_failed() } else { self.0.hook_killed() }
    }
}

impl<A> Hooks<A> {
    async fn run<T, F: Future<Output = Outcome<T>>>(&self, hook: impl FnOnce() -> F) -> Outcome<T> {
        // A hook that is not an `async fn` runs as soon as it is called, so the call has to be inside the scope.
        let hook = pin!(CURRENT.scope(self.mailbox.clone(), in_hook(async move { hook().await })));
        // A kill drops the guard before the hook, so the mailbox knows of the kill when the hook's `Reply` is dropped.
        let unfinished = Unfinished(&self.mailbox);
        let outcome: Outcome<T> = hook.await;
        mem::forget(unfinished);
        outcome.inspect_err(|_| self.mailbox.hook_failed())
    }
}

impl<A: Actor> Actor for Hooks<A> {
    type Msg = A::Msg;
    type State = Guarded<A::State>;
    type Arguments = A::Arguments;

    async fn pre_start(&self, myself: ActorRef<A::Msg>, arguments: A::Arguments) -> Outcome<Self::State> {
        let state = self.run(|| self.actor.pre_start(myself, arguments)).await?;
        Ok(Guarded { _guard: StateGuard(self.mailbox.clone()), state })
    }

    async fn post_start(&self, myself: ActorRef<A::Msg>, guarded: &mut Self::State) -> Outcome {
        let cell = myself.get_cell();
        self.run(|| self.actor.post_start(myself, &mut guarded.state)).await?;
        self.mailbox.started(cell);
        Ok(())
    }

    async fn post_stop(&self, myself: ActorRef<A::Msg>, guarded: &mut Self::State) -> Outcome {
        self.mailbox.ending();
        self.run(|| self.actor.post_stop(myself, &mut guarded.state)).await
    }

    async fn handle(&self, myself: ActorRef<A::Msg>, message: A::Msg, guarded: &mut Self::State) -> Outcome {
        self.mailbox.handler_begins();
        self.run(|| self.actor.handle(myself, message, &mut guarded.state)).await?;
        self.mailbox.handler_returned();
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<A::Msg>,
        event: SupervisionEvent,
        guarded: &mut Self::State,
    ) -> Outcome {
        self.run(|| self.actor.handle_supervisor_evt(myself, event, &mut guarded.state)).await
    }
}
