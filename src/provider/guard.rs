//! Runs an application's actor only for as long as this member has the right to.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, ActorRuntime, SpawnErr, SupervisionEvent};
use tokio::{
    task::JoinHandle,
    time::{Instant, timeout},
};

/// A right that runs out unless it is extended in time. Once shut, it stays shut.
///
/// The actor looks at it before each message, so a process that wakes from a freeze is stopped
/// whichever of its tasks runs first.
#[derive(Clone)]
pub(crate) struct Gate(Arc<Mutex<Option<Instant>>>);

impl Gate {
    pub fn until(end: Instant) -> Self {
        Self(Arc::new(Mutex::new(Some(end))))
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().is_some_and(|end| Instant::now() < end)
    }

    /// Returns false if it is too late.
    pub fn extend(&self, to: Instant) -> bool {
        let mut end = self.0.lock();
        *end = end.filter(|end| Instant::now() < *end).map(|end| end.max(to));
        end.is_some()
    }

    pub fn shut(&self) {
        *self.0.lock() = None;
    }
}

/// How many of the messages that we sent an actor it has not finished.
pub(crate) type Load = AtomicUsize;

struct Guarded<A> {
    actor: A,
    gate: Gate,
    load: Arc<Load>,
}

impl<A> Guarded<A> {
    fn pass(&self) -> Result<(), ActorProcessingErr> {
        if self.gate.is_open() { Ok(()) } else { Err("this member may no longer run the actor".into()) }
    }
}

fn logged<A>(error: ActorProcessingErr) -> ActorProcessingErr {
    let (actor, cause) = (std::any::type_name::<A>(), error.to_string());
    tracing::warn!(actor, cause = %crate::text::Escaped(&cause), "an actor failed");
    error
}

impl<A: Actor> Actor for Guarded<A> {
    type Msg = A::Msg;
    type State = A::State;
    type Arguments = A::Arguments;

    async fn pre_start(
        &self,
        myself: ActorRef<A::Msg>,
        arguments: A::Arguments,
    ) -> Result<A::State, ActorProcessingErr> {
        self.pass()?;
        self.actor.pre_start(myself, arguments).await.map_err(logged::<A>)
    }

    async fn post_start(
        &self,
        myself: ActorRef<A::Msg>,
        state: &mut A::State,
    ) -> Result<(), ActorProcessingErr> {
        self.pass()?;
        self.actor.post_start(myself, state).await.map_err(logged::<A>)
    }

    /// Skipped once the gate is shut, because state saved then could overwrite a successor's.
    async fn post_stop(
        &self,
        myself: ActorRef<A::Msg>,
        state: &mut A::State,
    ) -> Result<(), ActorProcessingErr> {
        self.pass()?;
        self.actor.post_stop(myself, state).await.map_err(logged::<A>)
    }

    async fn handle(
        &self,
        myself: ActorRef<A::Msg>,
        message: A::Msg,
        state: &mut A::State,
    ) -> Result<(), ActorProcessingErr> {
        self.pass()?;
        let outcome = self.actor.handle(myself, message, state).await;
        // Messages that the actor sends to itself were never counted.
        let _ = self.load.fetch_update(Relaxed, Relaxed, |waiting| waiting.checked_sub(1));
        outcome.map_err(logged::<A>)
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<A::Msg>,
        event: SupervisionEvent,
        state: &mut A::State,
    ) -> Result<(), ActorProcessingErr> {
        self.pass()?;
        self.actor.handle_supervisor_evt(myself, event, state).await.map_err(logged::<A>)
    }
}

/// An application's actor, from its start until its state is dropped. Dropping this kills it.
///
/// It has no ractor supervisor on purpose: one would be handed the state, and drop it later.
pub(crate) struct Running {
    cell: ActorCell,
    stage: Stage,
}

enum Stage {
    Starting(JoinHandle<Result<JoinHandle<()>, SpawnErr>>),
    Started(JoinHandle<()>),
    Ended,
}

impl Running {
    /// The actor takes messages at once, and handles them when it has started.
    pub fn start<A: Actor>(
        (actor, arguments): (A, A::Arguments),
        gate: Gate,
        load: Arc<Load>,
    ) -> Result<(ActorRef<A::Msg>, Self), SpawnErr> {
        let (actor, starting) = ActorRuntime::spawn_instant(None, Guarded { actor, gate, load }, arguments)?;
        let cell = actor.get_cell();
        Ok((actor, Self { cell, stage: Stage::Starting(starting) }))
    }

    async fn started(&mut self) {
        if let Stage::Starting(starting) = &mut self.stage {
            self.stage = starting.await.ok().and_then(Result::ok).map_or(Stage::Ended, Stage::Started);
        }
    }

    /// Returns when the actor is gone. Safe to cancel.
    pub async fn ended(&mut self) {
        self.started().await;
        if let Stage::Started(running) = &mut self.stage {
            let _ = running.await;
            self.stage = Stage::Ended;
        }
    }

    /// Lets the actor finish its mailbox, kills it after `patience`, and returns when it is gone.
    pub async fn stop(&mut self, patience: Duration) {
        let drained = async {
            // ractor fails the start of an actor that is drained too early, and loses its mailbox.
            self.started().await;
            let _ = self.cell.drain();
            self.ended().await;
        };
        if timeout(patience, drained).await.is_err() {
            tracing::warn!(?patience, "killing an actor that did not stop in time");
            self.kill().await;
        }
    }

    pub async fn kill(&mut self) {
        self.cell.kill();
        self.ended().await;
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.cell.kill();
    }
}
