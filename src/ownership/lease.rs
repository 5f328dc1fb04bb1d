//! How long this member's actors may run.
//!
//! The lease needs two things. Each lasts for the length of a lease, counted from when the ping or the read was sent:
//!
//! - Enough of the member's **witnesses** have answered a ping.
//! - The member is **present**: enough of its voters have answered a ping, or a read has shown its pod as Ready.
//!
//! While a write is in doubt, both things have to hold for the old standing and for the new standing.
//!
//! If the member's presence lapses, other members may have taken over merely because enough time has passed. So a
//! read is then no longer enough, and only the voters can let the run resume.

use tokio::time::Instant;

use super::{
    peer::Evidence,
    peers::Peers,
    pod_state::{PodState, Presence},
    timing::Timing,
    token::READ_HEADROOM,
};
use crate::membership::{MemberKey, Standing, standing::answers_needed};

/// What this member has found by reading its own pod. The instant of a read is when the read was sent.
#[derive(Default)]
pub(super) struct OwnReads {
    /// The last read that showed this process as a member with a Ready pod.
    fit: Option<Evidence>,
    /// The last read that showed this process as a member, Ready or not.
    pub member: Option<Instant>,
    /// The last read that either showed this process as a member or failed.
    tried: Option<Instant>,
    /// When a peer last said that this member has left. The voters' views may just be behind that peer's, so their
    /// answers do not count until a later read shows that this process is still a member.
    pub disowned: Option<Instant>,
}

impl OwnReads {
    /// Takes the result of a read, which is `None` if the read failed. Returns false if the pod shows that this
    /// process is no member.
    pub fn record(&mut self, pod_state: Option<&PodState>, asked: Instant) -> bool {
        match pod_state.map(|pod_state| (&pod_state.presence, pod_state.date)) {
            Some((Presence::Fit, date)) => {
                self.fit = Some(Evidence { asked, ceiling: date.saturating_add(READ_HEADROOM) });
                self.member = Some(asked);
            }
            Some((Presence::Unfit { member: true, .. }, _)) => self.member = Some(asked),
            Some(_) => return false,
            None => {}
        }
        self.tried = Some(asked);
        self.disowned = self.disowned.filter(|at| self.member < Some(*at));
        true
    }
}

/// The lease of one run.
pub(super) struct Lease {
    pub until: Instant,
    /// The highest token that may be issued.
    pub ceiling: u64,
    /// Until when the witnesses alone would let the run go on. The next two fields say the same for the voters alone,
    /// and for the member's presence.
    pub witnessed_until: Instant,
    voted_until: Instant,
    present_until: Instant,
    /// When the member's presence was found to have lapsed. `None` again once the run may resume.
    pub lapsed: Option<Instant>,
}

impl Lease {
    /// A lease that does not hold yet. Call `renew` at once.
    pub fn new(timing: Timing, now: Instant) -> Self {
        let present_until = now + timing.tick();
        Self { until: now, ceiling: 0, witnessed_until: now, voted_until: now, present_until, lapsed: None }
    }

    /// Works out the lease from the latest answers and reads. `standings` are the standings of this run that the pod
    /// may have now.
    pub fn renew<'a>(
        &mut self,
        standings: impl Iterator<Item = &'a Standing> + Clone,
        peers: &Peers,
        reads: &OwnReads,
        timing: Timing,
        now: Instant,
    ) {
        if self.present_until <= now {
            self.lapsed.get_or_insert(now);
        }
        let witnessed =
            standings.clone().map(|standing| quorum(&standing.witnesses, peers, now)).min().flatten();
        let voted = standings.map(|standing| quorum(&standing.voters, peers, now)).min().flatten();
        let voted = voted.filter(|_| reads.disowned.is_none());
        let end = |evidence: Option<Evidence>| evidence.map_or(now, |it| it.asked + timing.lease());
        self.witnessed_until = end(witnessed);
        self.voted_until = end(voted);

        // Voters that were frozen together with this member know no more than it does. So before the run resumes, the
        // member tries a read, to learn from the API server whether they have all been removed.
        self.lapsed = self.lapsed.filter(|since| self.voted_until <= now || reads.tried < Some(*since));
        self.present_until = if self.lapsed.is_some() { now } else { self.voted_until.max(end(reads.fit)) };

        let outage_end = timing.api_outage_limit.map(|limit| reads.member.map_or(now, |asked| asked + limit));
        self.until = outage_end.into_iter().fold(self.witnessed_until.min(self.present_until), Instant::min);
        let ceiling = |evidence: Option<Evidence>| evidence.map_or(0, |it| it.ceiling);
        self.ceiling = ceiling(witnessed).min(ceiling(voted).max(ceiling(reads.fit)));
    }

    /// Whether this member needs to read its own pod to keep the lease, or to get the lease back.
    pub fn needs_read(&self, reads: &OwnReads, timing: Timing, now: Instant) -> bool {
        let soon = now + timing.lease() / 2;
        let outage_soon = |limit| reads.member.is_none_or(|asked| asked + limit / 3 <= now);
        let read_is_old = reads.member.is_none_or(|asked| asked + timing.lease() <= soon);
        (self.voted_until <= now + timing.low() + timing.tick() && read_is_old)
            || self.lapsed.is_some_and(|since| reads.tried < Some(since) || read_is_old)
            || timing.api_outage_limit.is_some_and(outage_soon)
    }
}

/// Whether writing `standing` would lose the lease at once, because the voters that it names are silent and no recent
/// read has been tried in their place.
pub(super) fn needs_read_before(
    standing: &Standing,
    peers: &Peers,
    reads: &OwnReads,
    timing: Timing,
    now: Instant,
) -> bool {
    is_running_low(&standing.voters, peers, timing, now)
        && reads.tried.is_none_or(|asked| asked + timing.lease() / 2 <= now)
}

/// Whether the answers of `group` alone give no lease, or a lease that will soon be over.
pub(super) fn is_running_low(group: &[MemberKey], peers: &Peers, timing: Timing, now: Instant) -> bool {
    quorum(group, peers, now).is_none_or(|it| it.asked + timing.lease() <= now + timing.low())
}

/// The newest ping such that enough members of `group` have answered that ping or a later one with a promise. An
/// empty group needs no answers, so its evidence is always fresh.
pub(super) fn quorum(group: &[MemberKey], peers: &Peers, now: Instant) -> Option<Evidence> {
    let Some(index) = answers_needed(group).checked_sub(1) else {
        return Some(Evidence { asked: now, ceiling: u64::MAX });
    };
    let mut answers: Vec<Evidence> =
        group.iter().filter_map(|member_key| peers.get(*member_key)?.promise_to_us).collect();
    answers.sort_unstable_by(|one, other| other.cmp(one));
    answers.get(index).copied()
}
