//! The local actors that peers can reach, and the announcements of their groups.
//!
//! An actor is *exported* from when it first joins a group until it stops, so a peer's reference to the actor
//! still works after the actor has left its groups. Only ractor's process groups are watched. An actor that joins
//! no group, such as an entity, costs nothing here.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry},
    mem,
    sync::Arc,
};

use parking_lot::Mutex;
use ractor::{
    Actor, ActorCell, ActorProcessingErr, ActorRef, SupervisionEvent,
    pg::{self, GroupChangeMessage},
};

use super::{
    frame::{Frame, Group},
    session::Transport,
};
use crate::{runtime::Shutdown, text::Escaped};

/// The most bytes in the names of a group and its scope together.
const NAME_LIMIT: usize = 64 << 10;

pub(super) struct Exports {
    shutdown: Shutdown,
    /// Also held while a change is announced, so that each peer hears of the changes in order.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    actors: HashMap<u64, ActorCell>,
    /// The pids in each group, as they were last announced.
    groups: BTreeMap<Group, BTreeSet<u64>>,
    /// The links that have subscribed, by the numbers of their sessions.
    subscribers: HashMap<u64, Arc<dyn Transport>>,
}

impl State {
    fn announce(&self, frame: &Frame<'_>) {
        self.subscribers.values().for_each(|link| link.send_frame(frame));
    }
}

impl Exports {
    pub fn new(shutdown: Shutdown) -> Arc<Self> {
        Arc::new(Self { shutdown, state: Mutex::default() })
    }

    pub fn find(&self, pid: u64) -> Option<ActorCell> {
        self.state.lock().actors.get(&pid).cloned()
    }

    pub fn subscribe(&self, session: u64, link: &Arc<dyn Transport>) {
        let mut state = self.state.lock();
        if state.subscribers.insert(session, link.clone()).is_some() {
            return;
        }
        for (group, pids) in &state.groups {
            for &actor in pids.iter().filter(|pid| state.actors.contains_key(pid)) {
                link.send_frame(&Frame::Joined { actor, group: group.clone() });
            }
        }
    }

    pub fn unsubscribe(&self, session: u64) {
        self.state.lock().subscribers.remove(&session);
    }

    /// Announces how the group differs from what was last announced. ractor's events are not passed on as they
    /// come, because a join and a leave on two threads can be reported in the wrong order.
    pub fn review(self: &Arc<Self>, group: Group) {
        let mut members: Vec<ActorCell> = pg::get_scoped_local_members(&group.scope, &group.name);
        members.retain(is_exportable);
        if group.scope.len() + group.name.len() > NAME_LIMIT && !members.is_empty() {
            tracing::warn!(group = %Escaped(&group.name), "peers do not see a process group whose name and scope have over 64 KiB");
            return;
        }
        let present: BTreeSet<u64> = members.iter().map(|actor| actor.get_id().pid()).collect();
        let mut state = self.state.lock();
        let announced: BTreeSet<u64> = state.groups.remove(&group).unwrap_or_default();
        for actor in members.into_iter().filter(|actor| !announced.contains(&actor.get_id().pid())) {
            let pid: u64 = actor.get_id().pid();
            if let Entry::Vacant(entry) = state.actors.entry(pid) {
                entry.insert(actor.clone());
                self.shutdown.spawn(self.clone().forget_when_stopped(actor));
            }
            state.announce(&Frame::Joined { actor: pid, group: group.clone() });
        }
        for &actor in announced.difference(&present) {
            state.announce(&Frame::Left { actor, group: group.clone() });
        }
        if !present.is_empty() {
            state.groups.insert(group, present);
        }
    }

    async fn forget_when_stopped(self: Arc<Self>, actor: ActorCell) {
        let _ = actor.wait(None).await;
        let pid: u64 = actor.get_id().pid();
        let mut state = self.state.lock();
        state.actors.remove(&pid);
        state.announce(&Frame::Stopped { actor: pid });
    }
}

/// Proxies are not exported, so each actor is announced only by its own process.
fn is_exportable(actor: &ActorCell) -> bool {
    actor.get_id().is_local() && actor.supports_remoting()
}

/// The actor that has each group reviewed when the group changes.
pub(super) struct GroupWatcher(pub Arc<Exports>);

/// ractor hands over all waiting events before this message, so a burst of joins causes one review.
pub(super) struct Review;

impl ractor::Message for Review {}

impl Actor for GroupWatcher {
    type Msg = Review;
    /// The groups that are due for a review.
    type State = BTreeSet<Group>;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Review>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        pg::monitor_scope(pg::ALL_SCOPES_NOTIFICATION.into(), myself.get_cell());
        // After a restart, a group that was announced may have become empty.
        let mut due: BTreeSet<Group> = self.0.state.lock().groups.keys().cloned().collect();
        for key in pg::which_scopes_and_groups() {
            due.insert(Group { scope: key.get_scope(), name: key.get_group() });
        }
        let _ = myself.cast(Review);
        Ok(due)
    }

    async fn handle(
        &self,
        _: ActorRef<Review>,
        _: Review,
        due: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        mem::take(due).into_iter().for_each(|group| self.0.review(group));
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Review>,
        event: SupervisionEvent,
        due: &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let SupervisionEvent::ProcessGroupChanged(change) = event else { return Ok(()) };
        let (GroupChangeMessage::Join(scope, name, actors) | GroupChangeMessage::Leave(scope, name, actors)) =
            change;
        if actors.iter().any(is_exportable) {
            if due.is_empty() {
                let _ = myself.cast(Review);
            }
            due.insert(Group { scope, name });
        }
        Ok(())
    }
}
