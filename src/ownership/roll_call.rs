//! Finds out, before a run begins, which members in other namespaces have begun a run.
//!
//! One watch shows changes in their order. So a view that shows our run also shows every earlier run in our own
//! namespace. The watch of another namespace can be behind. Each member there has to answer a ping that names our run,
//! because that answer comes after the member's claims. If a member does not answer, we read its pod.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{
    effects::{Effects, Reader},
    peers::Peers,
    pod_state::{PodState, Presence},
    timing::Timing,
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
}

impl RollCall {
    pub fn new(now: Instant) -> Self {
        Self { prepared: now, shown: None, readers: BTreeMap::new(), read: BTreeSet::new() }
    }

    /// Returns whether every member outside our `namespace` is accounted for. Call this only once the run's first write
    /// has taken effect.
    pub fn review(
        &mut self,
        namespace: &str,
        peers: &Peers,
        timing: Timing,
        now: Instant,
        effects: &mut impl Effects,
    ) -> bool {
        let is_overdue: bool = *self.shown.get_or_insert(now) + timing.tick() <= now;
        let mut is_complete: bool = true;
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
