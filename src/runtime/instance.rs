//! One run of an application's actor, from its start until its state is dropped.

use std::sync::{Arc, OnceLock};

use ractor::{Actor, ActorCell, ActorRuntime, SpawnErr};
use tokio::task::JoinHandle;

use super::{
    LocalLease,
    fencing::{Fence, Fenced},
};

/// A running actor. Dropping the `Instance` kills the actor. All of its async methods are safe to cancel.
///
/// The actor has no ractor supervisor, because ractor would hand the actor's state to that supervisor, which would
/// drop the state only later.
pub(crate) struct Instance {
    pub cell: ActorCell,
    stage: Stage,
    failure: Arc<OnceLock<String>>,
}

enum Stage {
    Starting(JoinHandle<Result<JoinHandle<()>, SpawnErr>>),
    Started(JoinHandle<()>),
    Ended,
}

impl Instance {
    pub fn start<A: Actor>(actor: A, arguments: A::Arguments, lease: LocalLease) -> Result<Self, String> {
        let failure: Arc<OnceLock<String>> = Arc::default();
        let fenced = Fenced { actor, fence: Fence { lease, failure: failure.clone() } };
        let (actor, starting) =
            ActorRuntime::spawn_instant(None, fenced, arguments).map_err(|error| error.to_string())?;
        Ok(Self { cell: actor.get_cell(), stage: Stage::Starting(starting), failure })
    }

    /// The error or the panic that ended the actor.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    async fn started(&mut self) {
        if let Stage::Starting(starting) = &mut self.stage {
            self.stage = starting.await.ok().and_then(Result::ok).map_or(Stage::Ended, Stage::Started);
        }
    }

    pub async fn ended(&mut self) {
        self.started().await;
        if let Stage::Started(running) = &mut self.stage {
            let _ = running.await;
            self.stage = Stage::Ended;
        }
    }

    /// Lets the actor finish its queued messages, and returns when the actor is gone.
    pub async fn drain(&mut self) {
        // If an actor is drained before it has started, ractor fails the start and loses the mailbox.
        self.started().await;
        let _ = self.cell.drain();
        self.ended().await;
    }

    pub async fn kill(&mut self) {
        self.cell.kill();
        self.ended().await;
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.cell.kill();
    }
}
