//! The actor that applies the watchers' updates to the view, one at a time.

use std::{sync::Arc, time::Duration};

use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort, rpc::CallResult};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{Hub, Provider, local_message};
use crate::{
    kubernetes::{Api, Update},
    membership::Pod,
};

const TICK: Duration = Duration::from_secs(1);

enum Message {
    Apply(Arc<str>, Arc<Update<Pod>>, RpcReplyPort<()>),
    Tick,
}
local_message!(Message);

/// The way to the topology actor, whichever one is running.
#[derive(Clone)]
pub(super) struct Feed(watch::Receiver<Option<ActorRef<Message>>>);

impl Feed {
    pub fn start(provider: &Provider) -> Self {
        let (address, feed) = watch::channel(None);
        let (hub, api) = (provider.hub.clone(), provider.api.clone());
        provider.supervisor.keep_actor("topology", move || {
            (TopologyActor { hub: hub.clone(), api: api.clone() }, address.clone())
        });
        Self(feed)
    }

    /// Returns once the update is in the view, which keeps the mailbox to one message a watcher.
    pub async fn send(&mut self, namespace: &Arc<str>, update: &Arc<Update<Pod>>) {
        loop {
            let actor = self.0.borrow_and_update().clone();
            let apply = |reply| Message::Apply(namespace.clone(), update.clone(), reply);
            if let Some(actor) = actor
                && let Ok(CallResult::Success(())) = actor.call(apply, None).await
            {
                return;
            }
            if self.0.changed().await.is_err() {
                return;
            }
        }
    }
}

struct TopologyActor {
    hub: Arc<Hub>,
    api: Arc<Api>,
}

impl Actor for TopologyActor {
    type Msg = Message;
    /// The timer of the next tick.
    type State = Option<AbortOnDropHandle<Result<(), ractor::MessagingErr<Message>>>>;
    type Arguments = watch::Sender<Option<ActorRef<Message>>>;

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        address: Self::Arguments,
    ) -> Result<Self::State, ActorProcessingErr> {
        myself.cast(Message::Tick)?;
        address.send_replace(Some(myself));
        Ok(None)
    }

    async fn handle(
        &self,
        myself: ActorRef<Message>,
        message: Message,
        timer: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Apply(namespace, update, reply) => {
                self.hub.apply(&namespace, &update, self.api.now());
                let _ = reply.send(());
            }
            Message::Tick => {
                let wait = self.hub.tick(self.api.now()).map_or(TICK, |wait| wait.min(TICK));
                *timer = Some(AbortOnDropHandle::new(myself.send_after(wait, || Message::Tick)));
            }
        }
        Ok(())
    }
}
