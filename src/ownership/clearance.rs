//! Which identities of one kind may be started here, as of one moment. A call reads it on its own.

use std::sync::Arc;

use super::claim::{Claim, Region};
use crate::membership::placement::score;

/// What this member has owned since one change of its view.
#[derive(Clone)]
pub(super) struct Epoch {
    pub region: Arc<Region>,
    /// The first claim to include it.
    pub number: u64,
}

/// A peer that may be running, and is not known to agree with us on everything.
pub(super) struct Rival {
    pub id: Arc<str>,
    /// The last of our claims that it has heard. `u64::MAX` if it need not hear any.
    pub heard: u64,
    pub claim: Arc<Claim>,
    /// The hosts in its view that we can neither hear nor rule out.
    pub unheard: Vec<u64>,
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

    /// `None` if the identity is not ours yet. Otherwise messages for it may be queued here, and it may
    /// start once each of these peers has said that it no longer has it.
    pub fn holders(&self, key: u64) -> Option<Vec<Arc<str>>> {
        if self.rivals.is_empty() {
            return self.owns(key).then(Vec::new);
        }
        // The epoch since which the identity has been ours without a break.
        let first = self.epochs.iter().take_while(|epoch| epoch.region.covers(key)).last()?;
        let holders =
            self.rivals.iter().filter(|rival| rival.claims(key, true)).map(|rival| rival.id.clone());
        self.rivals.iter().all(|rival| rival.allows(key, first)).then(|| holders.collect())
    }
}

impl Rival {
    /// Whether the identity is in a region that it has given up, or else in one that it has not.
    fn claims(&self, key: u64, stopping: bool) -> bool {
        let regions = &self.claim.regions;
        let (kept, given_up) = regions.split_at(regions.len().saturating_sub(self.claim.stopping));
        if stopping { given_up } else { kept }.iter().any(|region| region.covers(key))
    }

    fn allows(&self, key: u64, first: &Epoch) -> bool {
        // A host that we know nothing of may be running the identity, if that host wins the identity in this
        // peer's view, or has a higher score for it than we have.
        let doubted = || {
            let best = || self.claim.hosts.iter().map(|host| score(key, *host)).max().unwrap_or(0);
            let nearest = self.unheard.iter().map(|host| score(key, *host)).max();
            nearest.is_some_and(|theirs| theirs >= best().min(score(key, first.region.owner)))
        };
        self.heard >= first.number && !self.claims(key, false) && !doubted()
    }
}
