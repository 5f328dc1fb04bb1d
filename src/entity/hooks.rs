//! Wraps an application's actor, so that its mailbox knows what it is doing.

use std::sync::Arc;

use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::{
    headers::open::in_hook,
    mailbox::{CURRENT, Mailbox},
};

type Outcome<T = ()> = Result<T, ActorProcessingErr>;

pub(crate) struct Hooks<A> {
    pub actor: A,
    pub mailbox: Arc<Mailbox>,
}

/// A guard that marks the actor as ending if its hook fails, panics or is killed. A hook that succeeds forgets the
/// guard.
struct Failing<'a>(&'a Mailbox);

impl Drop for Failing<'_> {
    fn drop(&mut self) {
        self.0.ending();
    }
}

impl<A> Hooks<A> {
    async fn run<T, F: Future<Output = Outcome<T>>>(&self, hook: impl FnOnce() -> F) -> Outcome<T> {
        let failing = Failing(&self.mailbox);
        // A hook that is not an `async fn` runs as soon as it is called, so the call has to be inside the scope.
        let hook = in_hook(async move { hook().await });
        let value = CURRENT.scope(self.mailbox.clone(), hook).await?;
        std::mem::forget(failing);
        Ok(value)
    }
}

impl<A: Actor> Actor for Hooks<A> {
    type Msg = A::Msg;
    type State = A::State;
    type Arguments = A::Arguments;

    async fn pre_start(&self, myself: ActorRef<A::Msg>, arguments: A::Arguments) -> Outcome<A::State> {
        self.run(|| self.actor.pre_start(myself, arguments)).await
    }

    async fn post_start(&self, myself: ActorRef<A::Msg>, state: &mut A::State) -> Outcome {
        let cell = myself.get_cell();
        self.run(|| self.actor.post_start(myself, state)).await?;
        self.mailbox.started(cell);
        Ok(())
    }

    async fn post_stop(&self, myself: ActorRef<A::Msg>, state: &mut A::State) -> Outcome {
        self.mailbox.ending();
        self.run(|| self.actor.post_stop(myself, state)).await
    }

    async fn handle(&self, myself: ActorRef<A::Msg>, message: A::Msg, state: &mut A::State) -> Outcome {
        self.mailbox.handler_begins();
        self.run(|| self.actor.handle(myself, message, state)).await?;
        self.mailbox.handler_returned();
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<A::Msg>,
        event: SupervisionEvent,
        state: &mut A::State,
    ) -> Outcome {
        self.run(|| self.actor.handle_supervisor_evt(myself, event, state)).await
    }
}
