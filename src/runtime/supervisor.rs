//! The root actor, which restarts the library's other actors, and a wrapper that runs an async loop as an actor.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use ractor::{Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, SpawnErr, SupervisionEvent};
use tokio::sync::OwnedMutexGuard;

use super::Shutdown;
use crate::{Error, ErrorKind};

/// The wait before a restart, so that a child that fails at once does not restart in a busy loop.
const RESTART_DELAY: Duration = Duration::from_millis(100);

type Spawn = dyn Fn(ActorCell) -> BoxFuture<'static, Result<ActorCell, SpawnErr>> + Send + Sync;

#[derive(Clone)]
struct Child {
    role: &'static str,
    spawn: Arc<Spawn>,
}

/// The message type of an actor that takes no messages.
pub(crate) struct Never;

// Without its `cluster` feature, ractor implements this for all types.
#[cfg(feature = "cluster")]
impl ractor::Message for Child {}
#[cfg(feature = "cluster")]
impl ractor::Message for Never {}

/// An actor's state, including its inbox. Only one run of the actor holds the state at a time. When a run is killed,
/// the next run takes the state over.
pub(crate) type Restartable<S> = Arc<tokio::sync::Mutex<S>>;

#[derive(Clone)]
pub(crate) struct Supervisor {
    actor: ActorRef<Child>,
    pub shutdown: Shutdown,
}

impl Supervisor {
    pub async fn start(parent: Option<ActorCell>, shutdown: Shutdown) -> Result<Self, Error> {
        let spawned = match parent {
            Some(parent) => Actor::spawn_linked(None, Root, shutdown.clone(), parent).await,
            None => Actor::spawn(None, Root, shutdown.clone()).await,
        };
        let failed =
            |error| Error::new(ErrorKind::Stopped, format!("cannot start under the supervisor: {error}"));
        Ok(Self { actor: spawned.map_err(failed)?.0, shutdown })
    }

    /// Keeps an actor running. Whatever must outlive a restart belongs in `make`.
    pub fn keep_actor<A: Actor>(
        &self,
        role: &'static str,
        make: impl Fn() -> (A, A::Arguments) + Send + Sync + 'static,
    ) {
        let shutdown = self.shutdown.clone();
        let spawn = move |root: ActorCell| {
            let (actor, arguments) = make();
            let shutdown = shutdown.clone();
            async move {
                let (actor, task) = Actor::spawn_linked(None, actor, arguments, root).await?;
                shutdown.tasks.spawn(task);
                Ok(actor.get_cell())
            }
            .boxed()
        };
        // Fails only once the member has stopped.
        let _ = self.actor.cast(Child { role, spawn: Arc::new(spawn) });
    }

    /// Keeps a loop running as an actor. A loop that returns is done, and is not started again.
    pub fn keep<F>(&self, role: &'static str, make: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.keep_actor(role, move || (Loop, make().boxed()));
    }

    /// Like [`keep`](Self::keep), for a loop whose state survives a restart.
    pub fn keep_restartable<S, F>(
        &self,
        role: &'static str,
        state: Restartable<S>,
        run: fn(OwnedMutexGuard<S>) -> F,
    ) where
        S: Send + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        self.keep(role, move || state.clone().lock_owned().then(run));
    }

    /// Like [`keep`](Self::keep), for a loop whose first run gets `state` and whose later runs start afresh.
    pub fn keep_from<S, F>(
        &self,
        role: &'static str,
        state: S,
        make: impl Fn(Option<S>) -> F + Send + Sync + 'static,
    ) where
        S: Send + 'static,
        F: Future<Output = ()> + Send + 'static,
    {
        let state = Mutex::new(Some(state));
        self.keep(role, move || make(state.lock().take()));
    }

    /// Returns when the root actor has stopped, whether this library or the application's supervisor stopped it.
    pub async fn stopped(&self) {
        let _ = self.actor.wait(None).await;
    }

    /// Stops every actor and task, and waits for them.
    pub async fn stop(&self) {
        self.shutdown.stopped.cancel();
        self.actor.stop(Some("left the cluster".into()));
        self.stopped().await;
        self.shutdown.tasks.close();
        self.shutdown.tasks.wait().await;
    }
}

struct Root;

impl Actor for Root {
    type Msg = Child;
    type State = (Shutdown, HashMap<ActorId, Child>);
    type Arguments = Shutdown;

    async fn pre_start(
        &self,
        _: ActorRef<Child>,
        shutdown: Shutdown,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok((shutdown, HashMap::new()))
    }

    async fn handle(
        &self,
        myself: ActorRef<Child>,
        child: Child,
        (_, children): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        children.insert((child.spawn)(myself.get_cell()).await?.get_id(), child);
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Child>,
        event: SupervisionEvent,
        (shutdown, children): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let (actor, cause) = match event {
            SupervisionEvent::ActorFailed(actor, error) => (actor, error.to_string()),
            SupervisionEvent::ActorTerminated(actor, _, reason) => (actor, reason.unwrap_or_default()),
            _ => return Ok(()),
        };
        if let Some(child) = children.remove(&actor.get_id()).filter(|_| cause != DONE) {
            tracing::error!(actor = child.role, cause, "restarting an actor");
            shutdown.spawn(async move {
                tokio::time::sleep(RESTART_DELAY).await;
                let _ = myself.cast(child);
            });
        }
        Ok(())
    }

    /// Clears the state, because ractor hands the state to the application's supervisor, where it would keep the
    /// member's parts alive.
    async fn post_stop(
        &self,
        _: ActorRef<Child>,
        (_, children): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        children.clear();
        Ok(())
    }
}

const DONE: &str = "done";

struct Loop;

impl Actor for Loop {
    type Msg = Never;
    type State = Option<BoxFuture<'static, ()>>;
    type Arguments = BoxFuture<'static, ()>;

    async fn pre_start(
        &self,
        _: ActorRef<Never>,
        work: Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        Ok(Some(work))
    }

    async fn post_start(
        &self,
        myself: ActorRef<Never>,
        work: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if let Some(work) = work.take() {
            work.await;
        }
        myself.stop(Some(DONE.into()));
        Ok(())
    }
}
