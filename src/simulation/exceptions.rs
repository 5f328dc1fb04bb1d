//! Decides whether an overlap is one of the two cases under "What only the token stops" in `docs/guarantees.md`.
//!
//! The decision uses only what the world has done: which pods it has removed, which processes it has frozen, and which
//! frames and answers it has delivered. Nothing that a member has written or believes counts. Each step of an old
//! activation is judged anew, so an overlap that was allowed a moment ago can be a fault now.

use super::{
    MILLISECOND, SECOND, SLOWEST_CLOCK, Time,
    api::ApiFault,
    world::{NOTHING, World},
};

/// An answer from a peer can keep a lease for this long, by the slowest clock and with the answer's way included.
const ANSWER_LASTS: Time = 4 * SECOND;
/// How long a member may take to stop after a peer has told it of its removal. That is one tick of its machine.
pub const AFTER_PEERS_WORD: Time = 270 * MILLISECOND;
/// The same after the API server has told it. Its actors then get a second to stop in haste.
pub const AFTER_SERVERS_WORD: Time = 1350 * MILLISECOND;

/// What the world knows about one member.
#[derive(Default)]
pub struct Facts {
    /// Set from the beginning of a freeze until the process has begun to run again.
    pub frozen_since: Option<Time>,
    /// When the API server last served a read of the member's own pod, and the pod was there.
    pub last_own_read: Time,
    /// Set once news of the member's removal has reached the member.
    must_stop_by: Option<Time>,
    /// Since when nothing has been wrong between the member and the API server.
    in_touch_since: Option<Time>,
    /// Since when the member has been one that its peers have to count, and since when its pod has been Ready.
    counts_since: Option<Time>,
    pub ready_since: Option<Time>,
    /// By index, whether each other member was in the cluster when this member was last in touch with the API server.
    cluster: Vec<bool>,
}

/// Why an overlap on a removed member is not allowed.
#[derive(Debug, PartialEq)]
pub enum Objection {
    NotRemoved,
    NoMajority,
    HasHeard,
    ReachedBySuccessor,
}

impl World {
    /// News of its removal reaches the member, which has to stop `within` this time.
    pub fn note_told(&mut self, me: usize, within: Time) {
        if self.api.has_removed(me, self.now) {
            let deadline: &mut Time = self.ledger.members[me].must_stop_by.get_or_insert(Time::MAX);
            *deadline = (*deadline).min(self.now + within);
        }
    }

    /// Whether `me` has been getting the frames of `other` for this long, and still gets them.
    fn has_heard_for(&self, me: usize, other: usize, time: Time) -> bool {
        let contact: Option<(Time, Time)> = self.paths[me][other].contact;
        contact.is_some_and(|(since, last)| since + time <= last && self.now < last + SECOND)
    }

    /// Whether the member is part of the cluster: it is alive, it is not on its way out, and it has not lost its lease.
    fn counts(&self, member: usize) -> bool {
        let process = &self.processes[member];
        let is_staying: bool =
            self.api.pod(member).is_some_and(|pod| pod.grace_ends.is_none()) && !process.is_leaving;
        process.alive
            && is_staying
            && (process.hosts == NOTHING || process.host.holds_lease(self.clock(member)))
    }

    /// Brings the facts about each member up to date, at each tick.
    pub fn note_facts(&mut self) {
        for me in 0..self.processes.len() {
            let process = &self.processes[me];
            let fault: Option<ApiFault> = self.api_fault(me);
            let is_there: bool = process.is_running(self.now) && !self.api.has_removed(me, self.now);
            let is_in_touch: bool = is_there && fault.is_none() && process.is_in_step();
            let is_ready: bool = self.api.pod(me).is_some_and(|pod| pod.ready);
            let counts: bool = self.counts(me);
            let since = |holds: bool, earlier: Option<Time>| holds.then(|| earlier.unwrap_or(self.now));
            let facts: &mut Facts = &mut self.ledger.members[me];
            facts.in_touch_since = since(is_in_touch, facts.in_touch_since);
            facts.counts_since = since(counts, facts.counts_since);
            facts.ready_since = since(is_ready, facts.ready_since);
            if is_there && !matches!(fault, Some(ApiFault::Refused | ApiFault::Silent)) {
                self.note_cluster(me);
            }
        }
    }

    /// The member is in touch with the API server. A peer is in its cluster once the member has had time to learn of
    /// that peer, and only until the member could learn that the peer has gone.
    pub fn note_cluster(&mut self, me: usize) {
        let has_lasted = |since: Option<Time>| since.is_some_and(|since| since + SECOND <= self.now);
        let facts: &Facts = &self.ledger.members[me];
        let is_in_cluster = |peer: usize| {
            let is_learned = || {
                has_lasted(facts.in_touch_since)
                    && has_lasted(self.ledger.members[peer].counts_since)
                    && self.has_heard_for(me, peer, 2 * SECOND)
            };
            (facts.cluster.get(peer) == Some(&true) || is_learned()) && self.counts(peer)
        };
        self.ledger.members[me].cluster = (0..self.processes.len()).map(is_in_cluster).collect();
    }

    /// Whether the member has been part of the cluster for long enough that all its peers know.
    pub fn is_established(&self, member: usize) -> bool {
        self.ledger.members[member].counts_since.is_some_and(|since| since + SECOND <= self.now)
    }

    /// The first case: the work `began` before the successor started, and the process has been frozen ever since.
    pub fn is_begun_work(&self, member: usize, began: Time, successor_started: Time) -> bool {
        self.ledger.members[member].frozen_since == Some(began) && began <= successor_started
    }

    /// The second case: Kubernetes has removed `member`, which has not heard of that. The member and the peers that
    /// still reach it are a majority, and they are cut off from the member `successor`.
    pub fn object_to_overlap(&self, member: usize, successor: usize) -> Option<Objection> {
        let facts: &Facts = &self.ledger.members[member];
        let is_on_its_side = |peer: &usize| {
            let reaches =
                self.paths[member][*peer].contact.is_some_and(|(_, last)| self.now < last + ANSWER_LASTS);
            reaches && *peer != successor && !self.has_heard_for(successor, *peer, ANSWER_LASTS)
        };
        let side: usize = (0..self.processes.len()).filter(is_on_its_side).count();
        // Members follow a change of the cluster only once a sixth of the cluster has changed.
        let peers: usize = facts.cluster.iter().filter(|is_in_cluster| **is_in_cluster).count();
        let peers: usize = peers - peers / 7;
        if !self.api.has_removed(member, self.now) {
            Some(Objection::NotRemoved)
        } else if facts.must_stop_by.is_some_and(|deadline| deadline < self.now) {
            Some(Objection::HasHeard)
        } else if self.has_heard_for(member, successor, AFTER_SERVERS_WORD) {
            Some(Objection::ReachedBySuccessor)
        } else {
            (2 * side < peers).then_some(Objection::NoMajority)
        }
    }

    /// Whether the member has an `api_outage_limit`, and has not reached the API server for longer than that.
    pub fn is_past_outage_limit(&self, member: usize) -> bool {
        let outage: f64 = (self.now - self.ledger.members[member].last_own_read) as f64;
        self.processes[member]
            .timing
            .api_outage_limit
            .is_some_and(|limit| outage * SLOWEST_CLOCK > limit.as_micros() as f64)
    }
}
