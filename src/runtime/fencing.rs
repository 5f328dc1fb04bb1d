//! Wraps an application's actor, so that it runs only while a local lease is held.

use std::{
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::pin,
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::LocalLease;

type Outcome<T> = Result<T, ActorProcessingErr>;

pub(super) struct Fenced<A> {
    pub actor: A,
    pub lease: LocalLease,
    /// The error or the panic that ended the actor.
    pub failure: Arc<OnceLock<String>>,
}

impl<A> Fenced<A> {
    /// Runs one of the actor's hooks. Unless the lease is held, the hook neither begins nor continues after an
    /// `await`.
    async fn run<T, F: Future<Output = Outcome<T>>>(&self, hook: impl FnOnce() -> F) -> Outcome<T> {
        let mut hook = pin!(async move { hook().await });
        loop {
            let step = |context: &mut Context<'_>| {
                if self.lease.is_held() {
                    contain(|| hook.as_mut().poll(context))
                        .unwrap_or_else(|cause| Poll::Ready(Err(cause.into())))
                        .map(Some)
                } else {
                    Poll::Ready(None)
                }
            };
            match poll_fn(step).await {
                Some(outcome) => {
                    return outcome.inspect_err(|error| drop(self.failure.set(error.to_string())));
                }
                None if Box::pin(self.lease.resumed()).await => {}
                None => return Err("this member may no longer run the actor".into()),
            }
        }
    }
}

/// Runs an application's code, and turns a panic into an error text.
pub(crate) fn contain<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        format!("it panicked: {}", text.unwrap_or("with a value that is no text"))
    })
}

// Each hook's future is boxed together with its arguments. Otherwise even an idle actor would take up enough memory
// for the largest hook.
impl<A: Actor> Actor for Fenced<A> {
    type Msg = A::Msg;
    type State = A::State;
    type Arguments = A::Arguments;

    fn pre_start(
        &self,
        myself: ActorRef<A::Msg>,
        arguments: A::Arguments,
    ) -> impl Future<Output = Outcome<A::State>> {
        Box::pin(self.run(|| self.actor.pre_start(myself, arguments)))
    }

    fn post_start(
        &self,
        myself: ActorRef<A::Msg>,
        state: &mut A::State,
    ) -> impl Future<Output = Outcome<()>> {
        Box::pin(self.run(|| self.actor.post_start(myself, state)))
    }

    /// This hook needs the lease too, because state that is saved without the lease could overwrite a successor's
    /// state.
    fn post_stop(&self, myself: ActorRef<A::Msg>, state: &mut A::State) -> impl Future<Output = Outcome<()>> {
        Box::pin(self.run(|| self.actor.post_stop(myself, state)))
    }

    fn handle(
        &self,
        myself: ActorRef<A::Msg>,
        message: A::Msg,
        state: &mut A::State,
    ) -> impl Future<Output = Outcome<()>> {
        Box::pin(self.run(|| self.actor.handle(myself, message, state)))
    }

    fn handle_supervisor_evt(
        &self,
        myself: ActorRef<A::Msg>,
        event: SupervisionEvent,
        state: &mut A::State,
    ) -> impl Future<Output = Outcome<()>> {
        Box::pin(self.run(|| self.actor.handle_supervisor_evt(myself, event, state)))
    }
}
