//! Finds out that a peer has stopped, in the cases where its witnesses do not declare it.
//!
//! A takeover starts with a consistent read of the peer's pod. What follows depends on what that read shows:
//!
//! - **Exited**: the peer has stopped. If enough of its witnesses report its ceiling, no second read is needed.
//! - **No member**: no read can extend the peer's lease. The peer has stopped once the length of a lease has passed,
//!   and every member that we can reach has given the peer up.
//! - **Not Ready**: no read can extend this peer's lease either. The peer has stopped once the length of a lease has
//!   passed, and enough of its own voters have given it up.
//!
//! A witness or a voter that has said farewell or exited is *closed*. A closed member cannot give the peer up, but it
//! answers no pings either. So once its last answer has run out, it counts as having given the peer up. If that
//! leaves too few witnesses to renew the lease, the peer is *deserted*. A single read that still shows the same
//! generation then proves that the peer has stopped.
//!
//! Otherwise a second read has to show that the pod has not changed since the first, unless the pod is gone for good.
//! The second read also gives the API server's time, which is above all of the peer's tokens, and our clock moves up
//! to that time. If we have been removed ourselves, our tokens must not rise above our own successor's in this way.
//! So we read our own pod just before.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{
    control::{Control, Report},
    effects::{Effects, Reader},
    peer::Peer,
    peers::Peers,
    pod_state::{PodState, Presence},
    timing::{ANY_LEASE, NEXT_DATE, Timing},
    token::Tokens,
    witness,
};
use crate::membership::{MemberKey, Standing, standing::refusals_needed};

/// How many peers, besides its witnesses, are asked about a member that is merely silent.
const FEW: usize = 4;

#[derive(Default)]
pub(super) struct Takeovers(BTreeMap<MemberKey, Takeover>);

#[derive(Default)]
struct Takeover {
    reader: Reader,
    /// The first read, and when its answer came.
    first: Option<(PodState, Instant)>,
    /// The read that is under way is the second read, which confirms that the peer has stopped.
    confirming: bool,
    /// The peer's generation, if the read that is under way was sent when that generation had too few witnesses left.
    deserted: Option<u64>,
    /// The latest report about the peer from each member, including our own report.
    reports: BTreeMap<MemberKey, Report>,
    /// When we last asked for reports.
    asked: Option<Instant>,
}

impl Takeovers {
    /// Begins, advances or drops the takeover of each peer. `in_touch` is whether a recent read of our own pod has
    /// shown that we are still a member. Returns whether a takeover is waiting for such a read.
    pub fn review(
        &mut self,
        (me, in_touch): (MemberKey, bool),
        peers: &mut Peers,
        tokens: &Tokens,
        timing: Timing,
        now: Instant,
        effects: &mut impl Effects,
    ) -> bool {
        let missing = |peer: &Peer| {
            let left = peer.outside.is_some() && (peer.member.is_some() || peer.unlinked.is_some());
            // A member of an older protocol is always silent.
            let is_silent = !peer.is_older() && peer.health.heard + timing.lease() <= now;
            peer.may_be_running() && (left || is_silent)
        };
        self.0.retain(|member_key, _| peers.get(*member_key).is_some_and(missing));
        for (member_key, _) in peers.iter().filter(|(_, peer)| missing(peer)) {
            self.0.entry(member_key).or_default();
        }
        let mut needs_own_read = false;
        for (&member, takeover) in &mut self.0 {
            // Other members may know that the peer has stopped, so we ask them even before there is a reason to read
            // its pod.
            let through = takeover.generation(peers.entry(member, "", now));
            takeover
                .reports
                .insert(me, witness::report(member, peers.entry(member, "", now), through, 0, now));
            if takeover.asked.is_none_or(|asked| asked + timing.tick() / 2 <= now) {
                takeover.asked = Some(now);
                effects.send(informants(member, through, peers), &Control::Ask { member, through });
            }
            needs_own_read |= takeover.step(member, in_touch, peers, tokens, now, effects);
        }
        needs_own_read
    }

    /// Takes in another member's report about a peer. Returns whether the report says anything new.
    pub fn report(&mut self, from: MemberKey, report: Report) -> bool {
        let takeover = self.0.get_mut(&report.member);
        let said = |report: Report| (report.through, report.refused);
        takeover.is_some_and(|takeover| {
            takeover.reports.insert(from, report).is_none_or(|old| said(old) != said(report))
        })
    }

    /// Takes the result of a read, if a takeover began that read. If the read succeeded, returns the member whose pod
    /// was read.
    pub fn read(
        &mut self,
        number: u64,
        pod_state: Option<&PodState>,
        peers: &mut Peers,
        tokens: &Tokens,
        now: Instant,
    ) -> Option<MemberKey> {
        let mut takeovers = self.0.iter_mut();
        let (member, takeover) = takeovers.find_map(|(member_key, takeover)| {
            takeover.reader.finish(number).map(|_| (*member_key, takeover))
        })?;
        let confirming = std::mem::take(&mut takeover.confirming);
        let deserted = takeover.deserted.take();
        let Some(pod_state) = pod_state else {
            takeover.reader.rest(now);
            return None;
        };
        let first = takeover.first.as_ref().map(|(first, _)| &first.presence);
        let is_final = matches!(first, Some(Presence::Gone | Presence::Exited));
        let is_deserted = pod_state.standing.as_ref().is_some_and(|it| Some(it.generation) == deserted);
        if is_deserted || (confirming && (is_final || first == Some(&pod_state.presence))) {
            let known = peers.get(member).map_or(0, |peer| peer.run);
            let run = pod_state.standing.as_ref().map_or(known, |it| it.run);
            let run = if confirming && is_final { u64::MAX } else { run };
            peers.stop(member, run, takeover.ceiling().max(pod_state.date), tokens);
            if let Some((standing, (_, since))) = pod_state.standing.as_ref().zip(takeover.first.as_ref()) {
                peers.forget_unwritten_run(member, standing, *since);
            }
        } else if let Some(idle) = pod_state.standing.as_ref().filter(|standing| standing.run == 0) {
            peers.stop(member, idle.generation, idle.clock, tokens);
        }
        takeover.first = (pod_state.presence != Presence::Fit).then(|| (pod_state.clone(), now));
        takeover.asked = None;
        if pod_state.presence == Presence::Fit || deserted.is_some() {
            takeover.reader.rest(now);
        }
        Some(member)
    }
}

/// The ids of the linked peers to ask about `member`. While `through` is 0, no peer is asked to give the member up,
/// so its witnesses and a few other peers are enough.
fn informants(member: MemberKey, through: u64, peers: &Peers) -> impl Iterator<Item = &str> {
    let witnesses = peers.get(member).and_then(Peer::standing).map_or(&[][..], |it| &it.witnesses);
    let linked = peers.iter().filter(|(_, peer)| peer.unlinked.is_none()).enumerate();
    let asked = linked.filter(move |(index, (member_key, _))| {
        through > 0 || *index < FEW || witnesses.contains(member_key)
    });
    asked.map(|(_, (_, peer))| &*peer.id)
}

/// Whether `member` has said farewell or exited, and its last answer to a ping has run out. The ceilings that it had
/// heard are lost with it, so this also waits until the API server's time is above those ceilings.
fn is_closed(member: MemberKey, peers: &Peers, now: Instant) -> bool {
    let closed = peers.get(member).filter(|peer| peer.unlinked.is_some()).and_then(|peer| peer.closed);
    closed.is_some_and(|since| since + ANY_LEASE + NEXT_DATE <= now)
}

impl Takeover {
    /// The peer's standing as the first read showed it. If the record was gone by then, the standing that the view
    /// last showed. `None` before the first read.
    fn standing<'a>(&'a self, peer: &'a Peer) -> Option<&'a Standing> {
        let (pod_state, _) = self.first.as_ref()?;
        pod_state.standing.as_ref().or(peer.profile.as_ref().map(|profile| &profile.standing))
    }

    /// Other members are asked to give up the peer's generations up to this number.
    fn generation(&self, peer: &Peer) -> u64 {
        match self.first.as_ref().map(|(pod_state, _)| &pod_state.presence) {
            Some(Presence::Gone | Presence::Exited) => u64::MAX,
            _ => self.standing(peer).map_or(0, |standing| standing.generation),
        }
    }

    fn ceiling(&self) -> u64 {
        self.reports.values().map(|report| report.ceiling).max().unwrap_or(0)
    }

    /// Whether the peer has too few witnesses left to renew its lease, counting both the closed witnesses and the
    /// witnesses that have given it up. At least one witness has to be closed.
    fn is_deserted(&self, standing: &Standing, peers: &Peers, now: Instant) -> bool {
        let Standing { witnesses, generation, .. } = standing;
        let is_closed = |member_key: &MemberKey| is_closed(*member_key, peers, now);
        let has_refused =
            |member_key: &MemberKey| self.reports.get(member_key).is_some_and(|it| it.refused >= *generation);
        witnesses.iter().any(is_closed)
            && witnesses.iter().filter(|witness| is_closed(witness) || has_refused(witness)).count()
                >= refusals_needed(witnesses)
    }

    /// Begins the next read if one is due. Returns whether the takeover is waiting for a read of our own pod.
    fn step(
        &mut self,
        member: MemberKey,
        in_touch: bool,
        peers: &mut Peers,
        tokens: &Tokens,
        now: Instant,
        effects: &mut impl Effects,
    ) -> bool {
        let Some((peer, pod)) = peers.get(member).and_then(|peer| Some((peer, peer.pod.as_ref()?))) else {
            return false;
        };
        if let Some(standing) = peer.standing().filter(|it| self.is_deserted(it, peers, now)) {
            if !in_touch {
                return true;
            } else if self.reader.read(&peer.id, pod, now, effects) {
                self.deserted = Some(standing.generation);
            }
        }
        let Some((first, since)) = &self.first else {
            if peer.outside.is_some() || peer.profile.as_ref().is_some_and(|profile| !profile.ready) {
                self.reader.read(&peer.id, pod, now, effects);
            }
            return false;
        };
        let through = self.generation(peer);
        let waited = now - *since;
        let has_refused = |member_key: &MemberKey| {
            self.reports.get(member_key).is_some_and(|report| report.refused >= through)
        };
        let is_given_up_by_all = || {
            let reachable = |(member_key, other): &(MemberKey, &Peer)| {
                *member_key != member
                    && (other.outside.is_none() || other.unlinked.is_none())
                    && other.may_reply(now)
            };
            peer.promised <= now
                && peers.iter().filter(reachable).all(|(member_key, _)| has_refused(&member_key))
        };
        let stopped = match &first.presence {
            Presence::Exited => {
                let witnesses = first.standing.as_ref().map_or(&[][..], |standing| &standing.witnesses);
                let knows_ceiling = |member_key: &&MemberKey| {
                    self.reports
                        .get(member_key)
                        .is_some_and(|report| report.through == through && report.ceiling > 0)
                };
                if witnesses.iter().filter(knows_ceiling).count() >= refusals_needed(witnesses) {
                    peers.stop(member, u64::MAX, self.ceiling(), tokens);
                    return false;
                }
                waited >= NEXT_DATE
            }
            Presence::Gone | Presence::Unfit { member: false, .. } => {
                waited >= ANY_LEASE && is_given_up_by_all()
            }
            Presence::Unfit { .. } | Presence::Fit => {
                let voters = self.standing(peer).map_or(&[][..], |standing| &standing.voters);
                let given_up =
                    voters.iter().filter(|voter| has_refused(voter) || is_closed(**voter, peers, now));
                waited >= ANY_LEASE && given_up.count() >= refusals_needed(voters)
            }
        };
        // A pod that was not Ready may have changed since, or be gone by now.
        let moved_on = peer.standing().is_some_and(|standing| standing.generation > through)
            || (peer.outside.is_some() && through != u64::MAX && waited >= ANY_LEASE);
        let is_worth_reading = if stopped { in_touch } else { moved_on };
        if is_worth_reading {
            self.confirming |= self.reader.read(&peer.id, pod, now, effects) && stopped;
        }
        stopped && !in_touch
    }
}
