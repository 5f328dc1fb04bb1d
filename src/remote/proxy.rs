//! The actor that stands for a remote actor on this member, and the parent that learns how such a proxy ended.

use std::{collections::HashMap, sync::Arc};

use ractor::{
    Actor, ActorCell, ActorId, ActorProcessingErr, ActorRef, ActorRuntime, ActorStatus, RpcReplyPort,
    SpawnErr, SupervisionEvent, message::SerializedMessage, rpc::CallResult,
};
use tokio::{sync::Mutex, task::JoinHandle};

use super::{message::Content, sender::Sender};
use crate::runtime::MARKER;

/// The reason that ractor gives for an actor that has drained.
const DRAINED: &str = "Drained";

/// What the application has done to a proxy.
pub(super) enum Exit {
    Stopped(Option<String>),
    Drained,
    Killed,
}

pub(super) struct RunningProxy {
    pub cell: ActorCell,
    task: JoinHandle<()>,
    parent: ActorRef<TakeExit>,
}

impl RunningProxy {
    pub async fn start(id: ActorId, sender: Arc<Sender>, parent: &Parent) -> Result<Self, SpawnErr> {
        let parent: ActorRef<TakeExit> = parent.get_or_start().await?;
        // A proxy has no name. When an actor ends, ractor unregisters its name, whichever actor holds that name.
        let (proxy, task) =
            ActorRuntime::spawn_linked_remote(None, Proxy(sender), id, (), parent.get_cell()).await?;
        Ok(Self { cell: proxy.get_cell(), task, parent })
    }

    /// Waits for the proxy to end. `None` means that the parent did not see the end: the parent was killed, or the
    /// application linked the proxy to a supervisor of its own. The remote actor should then live on.
    pub async fn exit(self) -> Option<Exit> {
        let _ = self.task.await;
        let id: ActorId = self.cell.get_id();
        // ractor gives the parent the event of the proxy's end before this message.
        match self.parent.call(|reply| TakeExit(id, reply), None).await {
            Ok(CallResult::Success(exit)) => exit,
            _ => None,
        }
    }
}

/// Passes each message to the sender at once, so that ractor's unbounded mailbox stays short.
struct Proxy(Arc<Sender>);

/// A proxy gets only serialized messages.
enum NoMessage {}

impl ractor::Message for NoMessage {}

struct ProxyState {
    /// ractor runs `post_stop` after a stop and after a drain, but not after a kill.
    has_run_post_stop: bool,
}

impl Actor for Proxy {
    type Msg = NoMessage;
    type State = ProxyState;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<NoMessage>, (): ()) -> Result<ProxyState, ActorProcessingErr> {
        Ok(ProxyState { has_run_post_stop: false })
    }

    async fn handle_serialized(
        &self,
        myself: ActorRef<NoMessage>,
        message: SerializedMessage,
        _: &mut ProxyState,
    ) -> Result<(), ActorProcessingErr> {
        let actor: u64 = myself.get_id().pid();
        match message {
            SerializedMessage::Cast { variant, args, metadata } => {
                self.0.cast(actor, Content { variant, args, metadata });
            }
            SerializedMessage::Call { variant, args, reply, metadata } if variant != MARKER => {
                self.0.call(actor, Content { variant, args, metadata }, reply);
            }
            SerializedMessage::Call { .. } | SerializedMessage::CallReply(..) => {}
        }
        Ok(())
    }

    async fn post_stop(
        &self,
        _: ActorRef<NoMessage>,
        state: &mut ProxyState,
    ) -> Result<(), ActorProcessingErr> {
        state.has_run_post_stop = true;
        Ok(())
    }
}

/// The supervisor of a member's proxies. It is started when a proxy needs it.
///
/// It is not under the member's own supervisor, whose end would kill the proxies. Only the application's kill of a
/// proxy may reach the remote actor.
#[derive(Default)]
pub(super) struct Parent(Mutex<Option<ActorRef<TakeExit>>>);

impl Parent {
    async fn get_or_start(&self) -> Result<ActorRef<TakeExit>, SpawnErr> {
        let mut current = self.0.lock().await;
        match &*current {
            Some(parent) if parent.get_status() < ActorStatus::Draining => Ok(parent.clone()),
            _ => Ok(current.insert(Actor::spawn(None, ParentActor, ()).await?.0).clone()),
        }
    }
}

/// Asks how the proxy with this id has ended.
struct TakeExit(ActorId, RpcReplyPort<Option<Exit>>);

impl ractor::Message for TakeExit {}

struct ParentActor;

impl Actor for ParentActor {
    type Msg = TakeExit;
    type State = HashMap<ActorId, Exit>;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<TakeExit>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        Ok(HashMap::new())
    }

    async fn handle(
        &self,
        _: ActorRef<TakeExit>,
        TakeExit(proxy, reply): TakeExit,
        exits: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let _ = reply.send(exits.remove(&proxy));
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<TakeExit>,
        event: SupervisionEvent,
        exits: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        if let SupervisionEvent::ActorTerminated(proxy, state, reason) = event {
            let state: Option<ProxyState> = state.and_then(|mut state| state.take().ok());
            let exit = if !state.is_some_and(|state| state.has_run_post_stop) {
                Exit::Killed
            } else if reason.as_deref() == Some(DRAINED) {
                Exit::Drained
            } else {
                Exit::Stopped(reason)
            };
            exits.insert(proxy.get_id(), exit);
        }
        Ok(())
    }
}
