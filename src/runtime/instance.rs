//! One run of an application's actor, from its start until its state is dropped.

use std::{
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use futures::{FutureExt, future::Fuse};
use ractor::{Actor, ActorCell, ActorRuntime, SpawnErr};
use tokio::{sync::oneshot, task::JoinHandle, time::timeout};

use super::{LocalLease, fencing::Fenced};

/// The running actor. Dropping this kills it.
///
/// It has no ractor supervisor, because one would be handed the actor's state and drop it later.
pub(crate) struct Instance {
    cell: ActorCell,
    stage: Stage,
    closed: Fuse<oneshot::Receiver<()>>,
}

enum Stage {
    Starting(JoinHandle<Result<JoinHandle<()>, SpawnErr>>),
    Started(JoinHandle<()>),
    Ended,
}

/// The way to send an instance messages. The instance is not drained while this exists, so a sender
/// that holds it needs no lock.
#[cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only calls send messages"))]
pub(crate) struct Mailbox {
    pub actor: ActorCell,
    /// How many of the messages that we sent the actor it has not finished.
    pub waiting: Arc<AtomicUsize>,
    _open: oneshot::Sender<()>,
}

impl Instance {
    /// The actor takes messages at once, and handles them when it has started.
    pub fn start<A: Actor>(
        (actor, arguments): (A, A::Arguments),
        lease: LocalLease,
    ) -> Option<(Self, Arc<Mailbox>)> {
        let (waiting, (_open, closed)): (Arc<AtomicUsize>, _) = (Arc::default(), oneshot::channel());
        let fenced = Fenced { actor, lease, waiting: waiting.clone() };
        let (actor, starting) = ActorRuntime::spawn_instant(None, fenced, arguments).ok()?;
        let instance =
            Self { cell: actor.get_cell(), stage: Stage::Starting(starting), closed: closed.fuse() };
        Some((instance, Arc::new(Mailbox { actor: actor.get_cell(), waiting, _open })))
    }

    /// Returns when the actor is gone, or its [`Mailbox`] is. Safe to cancel.
    pub async fn ended_or_closed(&mut self) {
        tokio::select! {
            biased;
            () = self.stage.ended() => {}
            _ = &mut self.closed => {}
        }
    }

    /// Once the [`Mailbox`] is dropped, lets the actor finish its messages. Kills it after `limit`,
    /// and returns when it is gone.
    pub async fn stop(&mut self, limit: Duration) {
        let drained = async {
            if !futures::future::FusedFuture::is_terminated(&self.closed) {
                self.ended_or_closed().await;
            }
            // ractor fails the start of an actor that is drained too early, and loses its mailbox.
            self.stage.started().await;
            let _ = self.cell.drain();
            self.stage.ended().await;
        };
        if timeout(limit, drained).await.is_err() {
            tracing::warn!(?limit, "killing an actor that did not stop in time");
            self.kill().await;
        }
    }

    pub async fn kill(&mut self) {
        self.cell.kill();
        self.stage.ended().await;
    }
}

impl Stage {
    async fn started(&mut self) {
        if let Self::Starting(starting) = self {
            *self = starting.await.ok().and_then(Result::ok).map_or(Self::Ended, Self::Started);
        }
    }

    async fn ended(&mut self) {
        self.started().await;
        if let Self::Started(running) = self {
            let _ = running.await;
            *self = Self::Ended;
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.cell.kill();
    }
}
