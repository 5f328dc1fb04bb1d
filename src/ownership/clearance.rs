//! Which identities of one kind may be started here, as of one moment. A call reads it on its own.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    control::{Claim, Region},
    timing::RELEASE_1_TAKEOVER,
};
use crate::membership::placement::score;

/// What this member has owned since one change of its view.
#[derive(Clone)]
pub(super) struct Epoch {
    pub region: Arc<Region>,
    /// The first claim to include it.
    pub number: u64,
    pub since: Instant,
}

/// A peer that may be running, and is not known to agree with us on everything.
pub(super) struct Rival {
    /// The last of our claims that it has heard. `u64::MAX` if it need not hear any.
    pub heard: u64,
    pub claim: Arc<Claim>,
    /// The hosts in its view that we can neither hear nor rule out.
    pub unheard: Vec<u64>,
    /// For a member of release 1 that is waited out: since when it has had no link.
    pub unlinked: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Clearance {
    /// Newest first.
    pub epochs: Vec<Epoch>,
    pub rivals: Vec<Rival>,
}

impl Clearance {
    pub fn owns(&self, key: u64) -> bool {
        self.epochs.first().is_some_and(|epoch| epoch.region.covers(key))
    }

    pub fn may_start(&self, key: u64, now: Instant) -> bool {
        if self.rivals.is_empty() {
            return self.owns(key);
        }
        // The epoch since which the identity has been ours without a break.
        let first = self.epochs.iter().take_while(|epoch| epoch.region.covers(key)).last();
        first.is_some_and(|first| self.rivals.iter().all(|rival| rival.allows(key, first, now)))
    }
}

impl Rival {
    fn allows(&self, key: u64, first: &Epoch, now: Instant) -> bool {
        let waited_out =
            self.unlinked.is_some_and(|since| since.max(first.since) + RELEASE_1_TAKEOVER <= now);
        let contested = || self.claim.regions.iter().any(|region| region.covers(key));
        // A member of release 1 does not wait for us for long. If one that we cannot hear wins the
        // identity in this peer's view, or beats us to it, it may be running it.
        let doubted = || {
            let best = self.claim.hosts.iter().map(|host| score(key, *host)).max().unwrap_or(0);
            self.unheard.iter().any(|host| score(key, *host) >= best.min(score(key, first.region.owner)))
        };
        waited_out || (self.heard >= first.number && !contested() && !doubted())
    }
}
