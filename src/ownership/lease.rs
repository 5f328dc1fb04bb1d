//! How long this member's actors may run. Two things have to hold, and each counts from when it was asked:
//!
//! - Enough of its **witnesses** have answered a ping within the lease.
//! - It is **present**: enough of its voters have, or a read within the lease showed its pod as Ready.
//!
//! While a write is in doubt, both hold for the old standing and for the new one. If its presence
//! lapses, others may have taken over by time, so only its voters can let it resume.

use tokio::time::Instant;

use super::{
    peer::Evidence,
    peers::Peers,
    sighting::{Fate, Sighting},
    timing::Timing,
    token::READ_HEADROOM,
};
use crate::membership::{Seed, Standing, standing::answers_needed};

/// What this member has found by reading its own pod. Each instant is when that read was asked for.
#[derive(Default)]
pub(super) struct OwnReads {
    fit: Option<Evidence>,
    /// The last read that showed it as a member, Ready or not.
    pub member: Option<Instant>,
    /// The same, or a read that failed.
    tried: Option<Instant>,
    /// When a peer last said that this member has left. Its voters may just be behind.
    pub disowned: Option<Instant>,
}

impl OwnReads {
    /// Returns false if the pod shows that this process is no member.
    pub fn record(&mut self, sighting: Option<&Sighting>, asked: Instant) -> bool {
        match sighting.map(|sighting| (&sighting.fate, sighting.date)) {
            Some((Fate::Fit, date)) => {
                self.fit = Some(Evidence { asked, ceiling: date.saturating_add(READ_HEADROOM) });
                self.member = Some(asked);
            }
            Some((Fate::Unfit { member: true, .. }, _)) => self.member = Some(asked),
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
    /// How long the witnesses alone, and the voters alone, would let it run.
    pub witnessed_until: Instant,
    voted_until: Instant,
    present_until: Instant,
    /// When its presence was found to have lapsed.
    pub lapsed: Option<Instant>,
}

impl Lease {
    /// Call `renew` at once.
    pub fn new(timing: Timing, now: Instant) -> Self {
        let present_until = now + timing.tick();
        Self { until: now, ceiling: 0, witnessed_until: now, voted_until: now, present_until, lapsed: None }
    }

    /// `standings` are those of this run that the pod may have now.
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
        let witnessed = standings.clone().map(|it| quorum(&it.witnesses, peers, now)).min().flatten();
        let voted = standings.map(|it| quorum(&it.voters, peers, now)).min().flatten();
        let voted = voted.filter(|_| reads.disowned.is_none());
        let end = |evidence: Option<Evidence>| evidence.map_or(now, |it| it.asked + timing.lease());
        (self.witnessed_until, self.voted_until) = (end(witnessed), end(voted));

        // Voters that were frozen together with this member know no more than it does. So it first
        // tries to learn from the API server whether they have all been removed.
        self.lapsed = self.lapsed.filter(|since| self.voted_until <= now || reads.tried < Some(*since));
        self.present_until = if self.lapsed.is_some() { now } else { self.voted_until.max(end(reads.fit)) };

        let outage_end = timing.api_outage_limit.map(|limit| reads.member.map_or(now, |asked| asked + limit));
        self.until = outage_end.into_iter().fold(self.witnessed_until.min(self.present_until), Instant::min);
        let ceiling = |evidence: Option<Evidence>| evidence.map_or(0, |it| it.ceiling);
        self.ceiling = ceiling(witnessed).min(ceiling(voted).max(ceiling(reads.fit)));
    }

    /// Whether a read of its own pod is needed to keep the lease, or to get it back.
    pub fn needs_read(&self, reads: &OwnReads, timing: Timing, now: Instant) -> bool {
        let soon = now + timing.lease() / 2;
        let outage_soon = |limit| reads.member.is_none_or(|asked| asked + limit / 3 <= now);
        let read_is_old = reads.member.is_none_or(|asked| asked + timing.lease() <= soon);
        (self.voted_until <= now + timing.low() + timing.tick() && read_is_old)
            || self.lapsed.is_some_and(|since| reads.tried < Some(since) || read_is_old)
            || timing.api_outage_limit.is_some_and(outage_soon)
    }
}

/// Whether writing `standing` would lose the lease at once, because its voters are silent and no read
/// has been tried in their place.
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

/// Whether a lease from this group alone would soon be over.
pub(super) fn is_running_low(group: &[Seed], peers: &Peers, timing: Timing, now: Instant) -> bool {
    quorum(group, peers, now).is_none_or(|it| it.asked + timing.lease() <= now + timing.low())
}

/// The newest ping that enough of a group have answered. An empty group asks for no answer.
pub(super) fn quorum(group: &[Seed], peers: &Peers, now: Instant) -> Option<Evidence> {
    let Some(index) = answers_needed(group).checked_sub(1) else {
        return Some(Evidence { asked: now, ceiling: u64::MAX });
    };
    let mut answers: Vec<Evidence> =
        group.iter().filter_map(|seed| peers.get(*seed)?.promise_to_us).collect();
    answers.sort_unstable_by(|one, other| other.cmp(one));
    answers.get(index).copied()
}
