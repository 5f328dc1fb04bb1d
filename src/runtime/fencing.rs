//! Wraps an application's actor, so that it runs only while a local lease is held.

use std::{
    any::Any,
    future::poll_fn,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::{Pin, pin},
    sync::{Arc, OnceLock},
    task::{Context, Poll},
};

use ractor::{Actor, ActorProcessingErr, ActorRef, SupervisionEvent};

use super::LocalLease;

type Outcome<T = ()> = Result<T, ActorProcessingErr>;

/// One run of one of an actor's hooks. Its type is hidden, so the code that wraps a hook is compiled only once.
type Hook<'a> = Pin<&'a mut (dyn Future<Output = Outcome> + Send + 'a)>;

pub(super) struct Fenced<A> {
    pub actor: A,
    pub fence: Fence,
}

pub(super) struct Fence {
    pub lease: LocalLease,
    /// The error or the panic that ended the actor.
    pub failure: Arc<OnceLock<String>>,
}

impl Fence {
    /// Unless the lease is held, the hook neither begins nor continues after an `await`.
    async fn run(&self, mut hook: Hook<'_>) -> Outcome {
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
    catch_unwind(AssertUnwindSafe(code)).map_err(describe_panic)
}

pub(crate) fn describe_panic(panic: Box<dyn Any + Send>) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
    format!("it panicked: {}", text.unwrap_or("with a value that is no text"))
}

// A hook that is not an `async fn` runs as soon as it is called. So each call is made inside an `async` block.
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
        Box::pin(async move {
            let mut state: Option<A::State> = None;
            let hook = async { self.actor.pre_start(myself, arguments).await.map(|made| state = Some(made)) };
            self.fence.run(pin!(hook)).await?;
            Ok(state.expect("a hook that succeeds has made the state"))
        })
    }

    fn post_start(&self, myself: ActorRef<A::Msg>, state: &mut A::State) -> impl Future<Output = Outcome> {
        Box::pin(
            async move { self.fence.run(pin!(async { self.actor.post_start(myself, state).await })).await },
        )
    }

    /// This hook needs the lease too, because state that is saved without the lease could overwrite a successor's
    /// state.
    fn post_stop(&self, myself: ActorRef<A::Msg>, state: &mut A::State) -> impl Future<Output = Outcome> {
        Box::pin(
            async move { self.fence.run(pin!(async { self.actor.post_stop(myself, state).await })).await },
        )
    }

    fn handle(
        &self,
        myself: ActorRef<A::Msg>,
        message: A::Msg,
        state: &mut A::State,
    ) -> impl Future<Output = Outcome> {
        Box::pin(async move {
            self.fence.run(pin!(async { self.actor.handle(myself, message, state).await })).await
        })
    }

    fn handle_supervisor_evt(
        &self,
        myself: ActorRef<A::Msg>,
        event: SupervisionEvent,
        state: &mut A::State,
    ) -> impl Future<Output = Outcome> {
        Box::pin(async move {
            self.fence.run(pin!(async { self.actor.handle_supervisor_evt(myself, event, state).await })).await
        })
    }
}
