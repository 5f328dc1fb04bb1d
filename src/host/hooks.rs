//! Wraps an application's actor, so that its mailbox knows what it is doing.

use std::{
    future::poll_fn,
    mem,
    pin::pin,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::{CURRENT, Mailbox};
use crate::message::headers::open::in_hook;

/// A hook that runs this long between two `await`s is reported.
const BLOCKING: Duration = Duration::from_secs(2);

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
        if thread::panicking() { self.0.hook_failed(None) } else { self.0.hook_killed() }
    }
}

/// The hook's type is hidden, so that this function is compiled only once.
async fn run(mailbox: &Arc<Mailbox>, hook: BoxFuture<'_, Outcome>) -> Outcome {
    let mut hook = pin!(CURRENT.scope(mailbox.clone(), in_hook(hook)));
    let hook = poll_fn(|context| {
        let began = Instant::now();
        let polled = hook.as_mut().poll(context);
        let took: Duration = began.elapsed();
        if took >= BLOCKING {
            let cause: String =
                format!("it ran for {took:.1?} with no `await`; move such work to `spawn_blocking`");
            mailbox.context.warn(&mailbox.identity, "an actor has blocked its thread", &cause);
        }
        polled
    });
    // A kill drops the guard before the hook, so the mailbox knows of the kill when the hook's `Reply` is dropped.
    let unfinished = Unfinished(mailbox);
    let outcome: Outcome = hook.await;
    mem::forget(unfinished);
    outcome.inspect_err(|error| mailbox.hook_failed(Some(error)))
}

// A hook that is not an `async fn` runs as soon as it is called. So each call is made inside an `async` block.
impl<A: Actor> Actor for Hooks<A> {
    type Msg = A::Msg;
    type State = Guarded<A::State>;
    type Arguments = A::Arguments;

    async fn pre_start(&self, myself: ActorRef<A::Msg>, arguments: A::Arguments) -> Outcome<Self::State> {
        let mut state: Option<A::State> = None;
        let hook = async { self.actor.pre_start(myself, arguments).await.map(|made| state = Some(made)) };
        run(&self.mailbox, Box::pin(hook)).await?;
        let state: A::State = state.expect("a hook that succeeds has made the state");
        Ok(Guarded { _guard: StateGuard(self.mailbox.clone()), state })
    }

    async fn post_start(&self, myself: ActorRef<A::Msg>, guarded: &mut Self::State) -> Outcome {
        let cell = myself.get_cell();
        run(&self.mailbox, Box::pin(async { self.actor.post_start(myself, &mut guarded.state).await }))
            .await?;
        self.mailbox.started(cell);
        Ok(())
    }

    async fn post_stop(&self, myself: ActorRef<A::Msg>, guarded: &mut Self::State) -> Outcome {
        self.mailbox.ending();
        run(&self.mailbox, Box::pin(async { self.actor.post_stop(myself, &mut guarded.state).await })).await
    }

    async fn handle(&self, myself: ActorRef<A::Msg>, message: A::Msg, guarded: &mut Self::State) -> Outcome {
        self.mailbox.handler_begins();
        run(&self.mailbox, Box::pin(async { self.actor.handle(myself, message, &mut guarded.state).await }))
            .await?;
        self.mailbox.handler_returned();
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<A::Msg>,
        event: SupervisionEvent,
        guarded: &mut Self::State,
    ) -> Outcome {
        let hook = async { self.actor.handle_supervisor_evt(myself, event, &mut guarded.state).await };
        run(&self.mailbox, Box::pin(hook)).await
    }
}
