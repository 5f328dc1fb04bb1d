//! Finds out, before a run begins, which members in other namespaces have begun a run.
//!
//! One watch shows changes in their order. So a view that shows our run also shows every earlier run in our own
//! namespace. The watch of another namespace can be behind, in two ways:
//!
//! - The view shows a member, but not its run. So each member there has to answer a ping that names our run, because
//!   that answer comes after the member's claims. If a member does not answer, we read its pod.
//! - The view does not show the member at all. So we list the other namespaces, and wait until the view has shown every
//!   member that the list shows with a run.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{
    effects::{Effects, Reader},
    peer::Peer,
    peers::Peers,
    pod_state::{PodState, Presence},
    timing::{REREAD, Timing},
};
use crate::membership::MemberKey;

pub(super) struct RollCall {
    /// The pings after this instant name the run.
    prepared: Instant,
    /// When the view first showed the run.
    shown: Option<Instant>,
    readers: BTreeMap<MemberKey, Reader>,
    /// The members whose runs a read has shown.
    read: BTreeSet<MemberKey>,
    list: List,
}

/// The list of the other namespaces.
enum List {
    Due(Instant),
    UnderWay,
    Answered { runners: Vec<MemberKey>, at: Instant },
}

impl RollCall {
    pub fn new(now: Instant) -> Self {
        Self {
            prepared: now,
            shown: None,
            readers: BTreeMap::new(),
            read: BTreeSet::new(),
            list: List::Due(now),
        }
    }

    /// Returns whether every member outside our `namespace` is accounted for. Call this only once the run's first write
    /// has taken effect.
    pub fn review(
        &mut self,
        run: u64,
        namespace: &str,
        peers: &Peers,
        timing: Timing,
        now: Instant,
        effects: &mut impl Effects,
    ) -> bool {
        let is_overdue: bool = *self.shown.get_or_insert(now) + timing.tick() <= now;
        let mut is_complete: bool = !peers.spans_namespaces || self.review_list(run, peers, now, effects);
        for (member_key, peer) in
            peers.iter().filter(|(_, peer)| peer.standing().is_some() && !peer.has_ended())
        {
            let Some(pod) = peer.pod.as_ref().filter(|pod| pod.namespace != namespace) else { continue };
            let has_answered: bool = peer.promise_to_us.is_some_and(|promise| promise.asked > self.prepared);
            if has_answered || self.read.contains(&member_key) {
                continue;
            }
            is_complete = false;
            if is_overdue {
                self.readers.entry(member_key).or_default().read(&peer.id, pod, now, effects);
            }
        }
        is_complete
    }

    /// Returns whether the view has shown every member that has a run in another namespace.
    fn review_list(&mut self, run: u64, peers: &Peers, now: Instant, effects: &mut impl Effects) -> bool {
        match &self.list {
            List::Due(time) if *time <= now => {
                effects.list_runners(run);
                self.list = List::UnderWay;
            }
            List::Answered { runners, at } => {
                if runners.iter().all(|runner| peers.get(*runner).is_some_and(Peer::is_known)) {
                    return true;
                } else if *at + REREAD <= now {
                    effects.relist();
                    self.list = List::Due(now + REREAD);
                }
            }
            List::Due(_) | List::UnderWay => {}
        }
        false
    }

    /// Takes the result of the list. `runners` is `None` if the list failed.
    pub fn listed(&mut self, runners: Option<Vec<MemberKey>>, now: Instant) {
        if matches!(self.list, List::UnderWay) {
            self.list =
                runners.map_or(List::Due(now + REREAD), |runners| List::Answered { runners, at: now });
        }
    }

    /// Takes the result of a read, if the roll call began that read.
    pub fn read(&mut self, number: u64, pod_state: Option<&PodState>, peers: &mut Peers, now: Instant) {
        for (&member_key, reader) in &mut self.readers {
            if reader.finish(number).is_none() {
                continue;
            }
            match pod_state {
                Some(PodState { standing: Some(standing), .. }) => {
                    let peer = peers.entry(member_key, "", now);
                    peer.run = peer.run.max(standing.run);
                    peers.changed = true;
                    self.read.insert(member_key);
                }
                Some(PodState { presence: Presence::Exited, .. }) => _ = self.read.insert(member_key),
                // If the record is gone, only the watch can still show whether the member had a run.
                _ => reader.rest(now),
            }
        }
    }
}
