//! Checks that two activations of one identity never overlap, and that an identity's tokens only grow. It also finds
//! out whether calls would be served.
//!
//! Of two activations, the one with the higher token is the *successor*. Once the successor has started, the other
//! activation may act only in the cases that `exceptions.rs` allows. So wherever an overlap is allowed, a store that
//! prefers the higher token refuses the right activation.

use super::{
    ENTITIES, SINGLETON, Time, actor::Activation, exceptions::Objection, process::Process, world::World,
};

/// The words by which the checker names what it has found.
pub const OVERLAP: &str = "runs twice";
pub const TOKEN_GOES_BACK: &str = "its token goes back";
pub const OVERLAP_GOES_ON: &str = "is not stopped although its member could know of its removal";
pub const PAST_OUTAGE_LIMIT: &str = "runs past its member's `api_outage_limit`";

impl World {
    pub fn check_start(&mut self, identity: usize, new: Activation) {
        let me: usize = new.member;
        self.log(|| format!("m{me:02} starts {identity} with {}", new.token));
        let latest: Vec<Activation> = self.ledger.latest[identity].clone();
        self.ledger.tally.moves += u64::from(latest.last().is_some_and(|last| last.member != me));
        for old in latest {
            let is_acting: bool =
                old.member != me && self.processes[old.member].acting(identity, self.now).is_some();
            if new.token == old.token || (new.token < old.token && old.member == me) {
                panic!("at {}, {identity} starts and {TOKEN_GOES_BACK}: {new:?}, after {old:?}", self.now);
            } else if new.token < old.token {
                self.check_overlap(identity, new, old, if is_acting { OVERLAP } else { TOKEN_GOES_BACK });
            } else if is_acting {
                self.check_overlap(identity, old, new, OVERLAP);
            }
        }
        self.ledger.latest[identity].retain(|old| old.member != me);
        self.ledger.latest[identity].push(new);
    }

    /// The member's actor acts now, in a piece of work that has not been interrupted by an `await` since it `began`.
    pub fn check_work(&mut self, me: usize, identity: usize, began: Time) {
        let own: Activation = self.processes[me].actor(identity).unwrap().activation;
        if began == self.now && self.is_past_outage_limit(me) {
            panic!("at {}, {identity} {PAST_OUTAGE_LIMIT}: {own:?}", self.now);
        }
        let successors = self.ledger.latest[identity].iter().filter(|other| other.token > own.token);
        let mut is_begun_work: bool = false;
        for successor in successors.copied().collect::<Vec<_>>() {
            if self.is_begun_work(me, began, successor.started) {
                is_begun_work = true;
            } else if began == self.now {
                self.check_overlap(identity, own, successor, OVERLAP);
            } else {
                // The overlap was under way before the freeze, and was checked then.
                assert_eq!(self.ledger.members[me].frozen_since, Some(began));
            }
        }
        self.ledger.tally.overlaps_of_begun_work += u64::from(is_begun_work);
    }

    /// Checks each of the member's actors that would handle a message if one came now.
    pub fn check_actors(&mut self, me: usize) {
        for identity in 0..=SINGLETON {
            if self.processes[me].acting(identity, self.now).is_some() {
                self.check_work(me, identity, self.now);
            }
        }
    }

    fn check_overlap(&mut self, identity: usize, old: Activation, successor: Activation, fault: &str) {
        if let Some(objection) = self.object_to_overlap(old.member, successor.member) {
            let could_know: bool = matches!(objection, Objection::HasHeard | Objection::ReachedBySuccessor);
            let fault: &str = if could_know { OVERLAP_GOES_ON } else { fault };
            panic!("at {}, {identity} {fault}: {old:?} and {successor:?}; {objection:?}", self.now);
        }
        if !self.ledger.counted.contains(&old.serial) {
            self.log(|| format!("only the token stops {old:?}"));
            self.ledger.counted.push(old.serial);
            self.ledger.tally.overlaps_of_removed_members += 1;
        }
    }

    /// The member that would answer a call through `caller` now.
    pub fn answers(&self, caller: usize, identity: usize) -> Option<usize> {
        let owner: usize = self.owner(caller, identity)?;
        let lossless = self.paths[caller][owner].loss + self.paths[owner][caller].loss == 0.0;
        let reached =
            owner == caller || (self.is_linked(caller, owner) && self.is_clear(caller, owner) && lossless);
        (reached && self.processes[owner].serves(identity, self.now)).then_some(owner)
    }

    /// The first call that would fail, of any entity through any ready member.
    pub fn unserved(&self) -> Option<String> {
        // Nothing reaches a member whose node is cut off, so no call comes through it.
        let is_cut_off = |process: &Process| process.unprobed && process.api_fault.is_some();
        let can_be_called = |member: &usize| {
            self.processes[*member].is_ready(self.now) && !is_cut_off(&self.processes[*member])
        };
        let ready: Vec<usize> = self.alive().into_iter().filter(can_be_called).collect();
        let mut calls =
            ready.iter().flat_map(|caller| (0..ENTITIES).map(move |identity| (*caller, identity)));
        let failed = calls.find(|(caller, identity)| self.answers(*caller, *identity).is_none());
        let failed =
            failed.map(|(caller, identity)| format!("{identity} is not served through m{caller:02}"));
        failed.or(ready.is_empty().then(|| "no member is ready".into()))
    }

    /// The member that holds the Lease, if that member runs the singleton.
    pub fn singleton_host(&self) -> Option<usize> {
        let holder: usize = super::member_index(self.api.lease.as_ref()?.holder.as_ref()?);
        self.processes[holder].serves(SINGLETON, self.now).then_some(holder)
    }
}
