//! All that this member knows about one other.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    control::{Briefing, PodName, ViewSummary},
    effects::Reader,
    timing::{ANY_LEASE, Timing},
};
use crate::{
    Member, Status,
    membership::{Profile, Standing},
};

/// One of our pings, as evidence once it is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Evidence {
    pub asked: Instant,
    pub ceiling: u64,
}

/// What has become of our last ping to a peer, on its present link.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pinged {
    Never,
    /// With the ping's number.
    Awaiting(u64),
    Answered,
}

pub(super) struct OtherView {
    pub summary: ViewSummary,
    /// When the first of the pings with these hosts came, and the last.
    pub first: Instant,
    pub last: Instant,
}

pub(super) struct Peer {
    pub id: Arc<str>,
    /// As the view last showed it. Both are kept when it leaves.
    pub member: Option<Member>,
    pub profile: Option<Arc<Profile>>,
    pub pod: Option<PodName>,
    /// Since when the view has not shown it; `None` while it does.
    pub outside: Option<Instant>,
    /// Since when it has had no link; `None` while it has one.
    pub unlinked: Option<Instant>,
    /// Since when it is known to answer nobody, because it has said farewell or its process has exited.
    pub closed: Option<Instant>,

    /// Its latest run that we know of, and the latest that is known to be over.
    pub run: u64,
    pub stopped: u64,

    /// Our newest ping that it has answered with a promise.
    pub promise_to_us: Option<Evidence>,
    /// Our generation that it has refused.
    pub refuses_us: Option<u64>,
    pub health: LinkHealth,
    pub pinged: Pinged,
    /// Its view, if that differed from ours when its last ping came.
    pub view: Option<OtherView>,
    pub briefing: Option<Briefing>,
    /// It has sent an impossible number, and we have warned of that.
    pub was_refused: bool,

    /// When our last promise to it runs out.
    pub promised: Instant,
    /// We make no promise to its generations up to this one.
    pub refused: u64,
    /// The highest ceiling for its tokens that we have heard.
    pub ceiling: u64,
    /// The read that comes before we declare it.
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
            stopped: 0,
            promise_to_us: None,
            refuses_us: None,
            health: LinkHealth { heard: now, ever: false, troubled: None, silent: false, lost: false },
            pinged: Pinged::Never,
            view: None,
            briefing: None,
            was_refused: false,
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

    /// Whether its protocol is too old to link with.
    pub fn is_older(&self) -> bool {
        self.member.as_ref().is_some_and(Member::has_older_protocol)
    }

    /// Whether it may be running actors.
    pub fn may_be_running(&self) -> bool {
        self.stopped < self.run
    }

    /// Whether it is known to run nothing ever again.
    pub fn has_ended(&self) -> bool {
        self.stopped == u64::MAX
    }

    /// Its status, while it is in the view.
    pub fn status(&self) -> Option<Status> {
        self.member.as_ref().filter(|_| self.outside.is_none()).map(Member::status)
    }

    /// Its standing, while it is in the view.
    pub fn standing(&self) -> Option<&Standing> {
        self.profile.as_ref().filter(|_| self.outside.is_none()).map(|profile| &profile.standing)
    }

    /// Whether it is in the view, and neither leaving nor down.
    pub fn is_present(&self) -> bool {
        self.status().is_some_and(|status| !matches!(status, Status::Leaving | Status::Down))
            && !self.has_ended()
    }

    /// Whether it is present, and does not stand aside.
    pub fn takes_part(&self) -> bool {
        self.is_present() && self.status() != Some(Status::Aside)
    }

    pub fn is_answering(&self, timing: Timing, now: Instant) -> bool {
        self.unlinked.is_none() && self.promise_to_us.is_some_and(|it| now < it.asked + timing.answering())
    }

    /// Whether it is worth waiting for its reply. A peer that has long been silent is not.
    pub fn may_reply(&self, now: Instant) -> bool {
        self.is_known() && !self.has_ended() && now < self.health.heard + ANY_LEASE
    }

    /// Takes in the view from its ping.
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
    /// When we sent the newest ping that it has replied to, or last spared it one. After a pause of ours, when we woke.
    pub heard: Instant,
    pub ever: bool,
    /// When it was last found silent for longer than a stall.
    pub troubled: Option<Instant>,
    silent: bool,
    /// Silent for long, or silent again and again, and not yet steady since.
    pub lost: bool,
}

impl LinkHealth {
    pub fn review(&mut self, timing: Timing, now: Instant) {
        let (silence, was_silent) = (now - self.heard, self.silent);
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
