//! Everything that this member knows about one peer.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;

use super::{
    control::{Briefing, PodName, ViewSummary},
    effects::Reader,
    timing::{ANY_LEASE, Timing},
};
use crate::{
    Member, Status,
    membership::{MemberKey, Profile, Standing, standing::refusals_needed},
};

/// What an answered ping, or a read of our own pod, contributes to the lease: when we sent it, and the ceiling for
/// tokens that it allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Evidence {
    pub asked: Instant,
    pub ceiling: u64,
}

/// What has become of our last ping to a peer on the current link.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pinged {
    Never,
    /// With the ping's number.
    Awaiting(u64),
    Answered,
}

/// A peer's view that differs from ours.
pub(super) struct OtherView {
    pub summary: ViewSummary,
    /// When the first and the last of the peer's pings with these hosts arrived.
    pub first: Instant,
    pub last: Instant,
}

pub(super) struct Peer {
    pub id: Arc<str>,
    /// The peer's member and profile, as the view last showed them. Both are kept when the peer leaves the view.
    pub member: Option<Member>,
    pub profile: Option<Arc<Profile>>,
    pub pod: Option<PodName>,
    /// Since when the view has not shown the peer. `None` while the view shows it.
    pub outside: Option<Instant>,
    /// Since when we have had no link to the peer. `None` while there is a link.
    pub unlinked: Option<Instant>,
    /// Since when the peer is known to answer no pings, because it has said farewell or its process has exited.
    pub closed: Option<Instant>,

    /// The peer's latest run that we know of.
    pub run: u64,
    /// The peer's latest run that the view has shown. Pings can name a run before its first write has landed.
    pub shown_run: u64,
    /// The peer's latest run that is known to be over. `u64::MAX` if the peer will never run actors again.
    pub stopped: u64,

    /// Our newest ping that the peer has answered with a promise.
    pub promise_to_us: Option<Evidence>,
    /// The generation of ours to which the peer last refused a promise.
    pub refuses_us: Option<u64>,
    /// The peer has replied to a ping, and we have not done without the peer since.
    pub is_voter: bool,
    pub health: LinkHealth,
    pub pinged: Pinged,
    /// The peer's view, if it differed from ours when the peer's last ping came.
    pub view: Option<OtherView>,
    pub briefing: Option<Briefing>,
    /// The peer has sent an impossible number, and we have warned of that.
    pub was_refused: bool,

    /// The generation that each of the peer's witnesses has said that it has declared.
    pub declared_by: BTreeMap<MemberKey, u64>,

    /// When we made our last promise to the peer.
    pub promised_at: Instant,
    /// When our last promise to the peer runs out.
    pub promised: Instant,
    /// We make no promise to the peer's generations up to this one.
    pub refused: u64,
    /// The highest ceiling for tokens that we have heard from the peer.
    pub ceiling: u64,
    /// The read of the peer's pod that comes before we declare the peer.
    pub declaring: Reader,
}

impl Peer {
    pub fn new(id: &str, now: Instant) -> Self {
        Self {
            id: id.into(),
            member: None,
            profile: None,
            pod: None,
            outside: Some(now),
            unlinked: Some(now),
            closed: None,
            run: 0,
            shown_run: 0,
            stopped: 0,
            promise_to_us: None,
            refuses_us: None,
            is_voter: false,
            health: LinkHealth { heard: now, ever: false, troubled: None, silent: false, lost: false },
            pinged: Pinged::Never,
            view: None,
            briefing: None,
            was_refused: false,
            declared_by: BTreeMap::new(),
            promised_at: now,
            promised: now,
            refused: 0,
            ceiling: 0,
            declaring: Reader::default(),
        }
    }

    /// False for a peer that we have only been asked about: no view, link or briefing has named it.
    pub fn is_known(&self) -> bool {
        !self.id.is_empty()
    }

    /// Whether the peer's protocol is too old to link with.
    pub fn is_older(&self) -> bool {
        self.member.as_ref().is_some_and(Member::has_older_protocol)
    }

    /// Whether the peer may be running actors.
    pub fn may_be_running(&self) -> bool {
        self.stopped < self.run
    }

    /// Like `stopped`, but also counts the declarations that the witnesses are still writing. That is enough for a
    /// singleton, whose tokens do not depend on the ceilings in the written declarations.
    pub fn last_run_over(&self) -> u64 {
        let is_declared = |standing: &&Standing| {
            let has_declared =
                |witness: &&MemberKey| self.declared_by.get(witness) == Some(&standing.generation);
            standing.witnesses.iter().filter(has_declared).count() >= refusals_needed(&standing.witnesses)
        };
        self.standing().filter(is_declared).map_or(0, |standing| standing.run).max(self.stopped)
    }

    /// Whether the peer is known never to run actors again.
    pub fn has_ended(&self) -> bool {
        self.stopped == u64::MAX
    }

    /// The peer's status, while the peer is in the view.
    pub fn status(&self) -> Option<Status> {
        self.member.as_ref().filter(|_| self.outside.is_none()).map(Member::status)
    }

    /// The peer's standing, while the peer is in the view.
    pub fn standing(&self) -> Option<&Standing> {
        self.profile.as_ref().filter(|_| self.outside.is_none()).map(|profile| &profile.standing)
    }

    /// Whether the peer is in the view, is neither leaving nor down, and has not stopped for good.
    pub fn is_present(&self) -> bool {
        self.status().is_some_and(|status| !matches!(status, Status::Leaving | Status::Down))
            && !self.has_ended()
    }

    /// Whether the peer is present, and does not stand aside.
    pub fn takes_part(&self) -> bool {
        self.is_present() && self.status() != Some(Status::Aside)
    }

    pub fn is_answering(&self, timing: Timing, now: Instant) -> bool {
        self.unlinked.is_none() && self.promise_to_us.is_some_and(|it| now < it.asked + timing.answering())
    }

    /// Whether a reply from the peer is worth waiting for. It is not if the peer has long been silent.
    pub fn may_reply(&self, now: Instant) -> bool {
        self.is_known() && !self.has_ended() && now < self.health.heard + ANY_LEASE
    }

    /// Compares the view in the peer's ping with ours, and keeps the peer's view if the two differ.
    pub fn compare(&mut self, theirs: ViewSummary, ours: &ViewSummary, now: Instant) {
        let first =
            self.view.take().filter(|old| old.summary.hosts == theirs.hosts).map_or(now, |old| old.first);
        self.view = (theirs.hosts != ours.hosts).then_some(OtherView { summary: theirs, first, last: now });
    }

    pub fn hosts(&self, kind: &str) -> bool {
        self.member.as_ref().is_some_and(|member| member.kinds().iter().any(|hosted| hosted == kind))
    }
}

/// How well a peer has been replying to our pings.
pub(super) struct LinkHealth {
    /// The start of the peer's silence: when we sent the newest ping that the peer has replied to. It also moves
    /// forward when we skip a ping to a peer that owes us no reply, and when this process wakes from a pause.
    pub heard: Instant,
    /// Whether the peer has ever replied.
    pub ever: bool,
    /// When the peer was last found to be silent for longer than a stall.
    pub troubled: Option<Instant>,
    silent: bool,
    /// The peer has been silent for long, or silent again and again, and has not yet replied steadily since.
    pub lost: bool,
}

impl LinkHealth {
    pub fn review(&mut self, timing: Timing, now: Instant) {
        let silence = now - self.heard;
        let was_silent = self.silent;
        self.silent = silence >= timing.trouble();
        let calm = self.troubled.map(|at| now - at);
        if self.silent {
            let again = !was_silent && calm.is_some_and(|calm| calm < timing.hold_down());
            self.lost |= again || silence >= timing.lost();
            self.troubled = Some(now);
        } else if calm.is_some_and(|calm| calm >= timing.failover) {
            self.lost = false;
        }
    }
}
