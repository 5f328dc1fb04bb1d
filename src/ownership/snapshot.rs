//! A snapshot of which identities of one kind may be started here. A call reads the snapshot without asking the
//! ownership actor.

use std::sync::Arc;

use super::claim::{Claim, Region};
use crate::placement::{Layout, Name, score};

/// The region that this member has owned from one change of its share to the next.
#[derive(Clone)]
pub(super) struct Epoch {
    pub region: Arc<Region>,
    /// The number of our first claim that includes this region.
    pub number: u64,
}

/// A peer that may stand in the way of a start: it may be running actors, and is not known to agree with us on who
/// owns what.
pub(super) struct Rival {
    pub id: Arc<str>,
    /// The number of the last of our claims that the peer has heard. `u64::MAX` if the peer does not host the kind,
    /// and so need not hear our claims.
    pub heard: u64,
    pub claim: Arc<Claim>,
    /// The hosts in the peer's view that we know nothing of. We get no claims from them, and cannot rule out that
    /// they are running.
    pub unheard: Vec<u64>,
}

#[derive(Default)]
pub(crate) struct ClaimsSnapshot {
    /// Newest first.
    pub(super) epochs: Vec<Epoch>,
    pub(super) rivals: Vec<Rival>,
}

impl ClaimsSnapshot {
    pub fn owns(&self, name: Name<'_>) -> bool {
        self.epochs.first().is_some_and(|epoch| epoch.region.covers(name))
    }

    /// The peers that may still be stopping the identity.
    ///
    /// `None` if the identity is not ours yet. Otherwise messages for the identity may be queued here, and its entity
    /// may start once each of the returned peers has said that it no longer has the identity.
    pub fn holders(&self, name: Name<'_>) -> Option<Vec<Arc<str>>> {
        if self.rivals.is_empty() {
            return self.owns(name).then(Vec::new);
        }
        // The epoch since which the identity has been ours without a break.
        let first = self.epochs.iter().take_while(|epoch| epoch.region.covers(name)).last()?;
        let holders =
            self.rivals.iter().filter(|rival| rival.claims(name, true)).map(|rival| rival.id.clone());
        self.rivals.iter().all(|rival| rival.allows(name, first)).then(|| holders.collect())
    }
}

impl Rival {
    /// Whether the peer's claim covers the identity. With `stopping`, only the regions that the peer has given up
    /// count. Without it, only the regions that the peer keeps count.
    fn claims(&self, name: Name<'_>, stopping: bool) -> bool {
        let regions = &self.claim.regions;
        let (kept, given_up) = regions.split_at(regions.len().saturating_sub(self.claim.stopping));
        if stopping { given_up } else { kept }.iter().any(|region| region.covers(name))
    }

    /// Whether this peer lets us treat the identity as ours. `first` is the epoch since which we have owned it.
    fn allows(&self, name: Name<'_>, first: &Epoch) -> bool {
        self.heard >= first.number && !self.claims(name, false) && !self.casts_doubt_on(name, &first.region)
    }

    /// Whether a host that we know nothing of may be running the identity. That is so if the host wins the identity in
    /// this peer's view, or has a higher score for the identity than we have. Where scores do not decide alone, every
    /// such host may be running the identity.
    fn casts_doubt_on(&self, name: Name<'_>, ours: &Region) -> bool {
        if self.unheard.is_empty() {
            return false;
        }
        let theirs: &Layout = &self.claim.layout;
        let key: u64 = name.key(theirs.group.as_ref());
        if theirs.group != ours.layout.group || theirs.pinned_to(key).or(ours.layout.pinned_to(key)).is_some()
        {
            return true;
        }
        let score_in = |layout: &Layout, member: u64| layout.seat_of(member).map(|seat| score(key, seat));
        let best: Option<u64> = theirs.seats.iter().map(|(_, seat)| score(key, *seat)).max();
        let to_beat: Option<u64> = best.min(score_in(&ours.layout, ours.owner));
        self.unheard.iter().any(|host| score_in(theirs, *host) >= to_beat)
    }
}
