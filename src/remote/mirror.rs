//! Keeps a proxy for each actor that one peer has announced, in the groups that the actor is in.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use ractor::{ActorCell, ActorId, pg};
use tokio::{sync::watch, time::sleep};

use super::{
    frame::{Frame, Group},
    mailbox::worked_through,
    process::{self, MirrorLock},
    proxy::{Exit, RunningProxy},
    sender::Sender,
    session::Peer,
};

/// The most bytes of a reason to stop that reach the actor.
const REASON_LIMIT: usize = 64 << 10;
/// Keeps a proxy that cannot start from spinning.
const RETRY_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Mirror {
    peer: Arc<Peer>,
    sender: Arc<Sender>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_greeted: bool,
    /// Each proxy's task shares the lock, so the next link starts its proxies only when ours are gone.
    lock: Option<Arc<MirrorLock>>,
    actors: HashMap<u64, Mirrored>,
}

/// Dropping it ends the proxy.
struct Mirrored {
    groups: watch::Sender<BTreeSet<Group>>,
    proxy: Option<ActorCell>,
}

impl Mirror {
    pub fn new(peer: Arc<Peer>, sender: Arc<Sender>) -> Arc<Self> {
        Arc::new(Self { peer, sender, state: Mutex::default() })
    }

    /// Subscribes to the peer's groups, once no other link of this process mirrors the peer's process.
    pub fn greeted_by(self: &Arc<Self>, process: u64) {
        let was_greeted: bool = mem::replace(&mut self.state.lock().is_greeted, true);
        // Members of one process have the same groups already.
        if was_greeted || process == process::id() {
            return;
        }
        let mirror = self.clone();
        self.peer.spawn(async move {
            let lock: MirrorLock = process::lock_mirror_of(process).await;
            let mut state = mirror.state.lock();
            if !mirror.peer.ended.is_cancelled() {
                state.lock = Some(Arc::new(lock));
                mirror.peer.link.send_frame(&Frame::Subscribe);
            }
        });
    }

    pub fn joined(self: &Arc<Self>, actor: u64, group: Group) {
        let mut state = self.state.lock();
        if let Some(mirrored) = state.actors.get(&actor) {
            mirrored.groups.send_if_modified(|groups| groups.insert(group));
        } else if let Some(lock) = state.lock.clone() {
            let (groups, wanted) = watch::channel(BTreeSet::from([group]));
            state.actors.insert(actor, Mirrored { groups, proxy: None });
            self.peer.shared.proxy_thread.spawn(self.clone().keep_proxy(actor, wanted, lock));
        }
    }

    pub fn left(&self, actor: u64, group: &Group) {
        if let Some(mirrored) = self.state.lock().actors.get(&actor) {
            mirrored.groups.send_if_modified(|groups| groups.remove(group));
        }
    }

    pub fn stopped(&self, actor: u64) {
        self.state.lock().actors.remove(&actor);
    }

    /// Ends when the proxies have passed on all that is in their mailboxes now.
    pub async fn flush(&self) {
        let proxies: Vec<ActorCell> =
            self.state.lock().actors.values().filter_map(|mirrored| mirrored.proxy.clone()).collect();
        join_all(proxies.iter().map(worked_through)).await;
    }

    /// Call it once the session has ended.
    pub fn end(&self) {
        *self.state.lock() = State::default();
    }

    /// Runs a proxy until the actor or the session has ended, or until the application stops the proxy.
    async fn keep_proxy(
        self: Arc<Self>,
        actor: u64,
        mut wanted: watch::Receiver<BTreeSet<Group>>,
        _lock: Arc<MirrorLock>,
    ) {
        let id = ActorId::Remote { node_id: self.peer.session, pid: actor };
        while wanted.has_changed().is_ok() {
            let parent = &self.peer.shared.proxy_thread.parent;
            let Ok(proxy) = RunningProxy::start(id, self.sender.clone(), parent).await else {
                sleep(RETRY_DELAY).await;
                continue;
            };
            if let Some(mirrored) = self.state.lock().actors.get_mut(&actor) {
                mirrored.proxy = Some(proxy.cell.clone());
            }
            tokio::select! {
                biased;
                _ = proxy.cell.wait(None) => {}
                () = follow_groups(&proxy.cell, &mut wanted) => {
                    // The messages in the proxy's mailbox are passed on, so that their loss is counted.
                    let _ = proxy.cell.drain();
                    proxy.exit().await;
                    return;
                }
            }
            if let Some(exit) = proxy.exit().await {
                return self.pass_on(actor, exit);
            }
        }
    }

    /// Does to the actor what the application has done to the proxy.
    fn pass_on(&self, actor: u64, exit: Exit) {
        match exit {
            Exit::Drained => self.sender.drain(actor),
            Exit::Killed => self.peer.link.send_frame(&Frame::Kill { actor }),
            Exit::Stopped(reason) => {
                let reason: Option<&str> =
                    reason.as_deref().map(|reason| &reason[..reason.floor_char_boundary(REASON_LIMIT)]);
                self.peer.link.send_frame(&Frame::Stop { actor, reason });
            }
        }
    }
}

/// Keeps the proxy in the wanted groups, and ends when no proxy is wanted any more.
async fn follow_groups(proxy: &ActorCell, wanted: &mut watch::Receiver<BTreeSet<Group>>) {
    let mut joined: BTreeSet<Group> = BTreeSet::new();
    loop {
        let groups: BTreeSet<Group> = wanted.borrow_and_update().clone();
        for Group { scope, name } in groups.difference(&joined) {
            pg::join_scoped(scope.clone(), name.clone(), vec![proxy.clone()]);
        }
        for Group { scope, name } in joined.difference(&groups) {
            pg::leave_scoped(scope.clone(), name.clone(), vec![proxy.clone()]);
        }
        joined = groups;
        if wanted.changed().await.is_err() {
            return;
        }
    }
}
