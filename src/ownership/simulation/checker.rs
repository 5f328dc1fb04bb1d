//! Checks that two activations of one identity never overlap, and that an identity's tokens only grow. It also finds
//! out whether calls would be served.

use super::{
    IDENTITIES, KIND, SECOND,
    process::{Activation, Process},
    world::World,
};
use crate::membership::{MemberKey, standing::answers_needed};

/// The words by which the checker names what it has found.
pub const OVERLAP: &str = "runs twice";
pub const TOKEN_GOES_BACK: &str = "its token goes back";

impl World {
    pub fn check_start(&mut self, me: usize, identity: usize, new: Activation) {
        self.log(|| format!("m{me:02} starts {identity} with {}", new.token));
        let latest = self.ledger.latest[identity].clone();
        self.ledger.tally.moves += u64::from(latest.last().is_some_and(|(host, _)| *host != me));
        for (other, old) in latest {
            if other != me && self.processes[other].acting(identity, self.now).is_some() {
                self.overlap(identity, [(me, new), (other, old)]);
            } else if new.token <= old.token && !self.is_exempt(me, other) {
                panic!(
                    "at {}, m{me:02} starts {identity} and {TOKEN_GOES_BACK}: {new:?}, after m{other:02} had {old:?}",
                    self.now
                );
            }
        }
        self.ledger.latest[identity].retain(|(host, _)| *host != me);
        self.ledger.latest[identity].push((me, new));
    }

    /// An activation is about to handle a message, or to run `post_stop`.
    pub fn check_message(&mut self, me: usize, identity: usize) {
        let own = self.processes[me].host.activations[identity].unwrap();
        let later = self.ledger.latest[identity].iter().filter(|(_, it)| it.serial > own.serial);
        for newer in later.copied().collect::<Vec<_>>() {
            self.overlap(identity, [newer, (me, own)]);
        }
    }

    fn overlap(&mut self, identity: usize, [one, other]: [(usize, Activation); 2]) {
        // An overlap is allowed only in the exempt case, and only if the successor has the higher token. A store can
        // then tell the two activations apart, and prefer the successor's.
        let fenced = (one.1.token > other.1.token && self.is_exempt(other.0, one.0))
            || (other.1.token > one.1.token && self.is_exempt(one.0, other.0));
        assert!(fenced, "at {}, {identity} {OVERLAP}: {one:?} and {other:?}", self.now);
        self.ledger.tally.left_to_the_token += 1;
    }

    /// Whether this is the one case in which no rule can prevent an overlap. Kubernetes has removed `member`, which
    /// does not know that. `member` and the voters that still answer it are a majority, and `successor` is in touch
    /// with none of them.
    fn is_exempt(&mut self, member: usize, successor: usize) -> bool {
        if self.ledger.exempt.contains(&(member, successor)) {
            return true;
        }
        let recent = |at: u64| self.now < at + 4 * SECOND;
        let in_touch = |other: usize| {
            let contact = self.paths[successor][other].contact;
            other == successor
                || contact.is_some_and(|(since, last)| !recent(since) && self.now < last + SECOND)
        };
        let answers =
            |other: &usize| self.paths[*other][member].promised.is_some_and(recent) && !in_touch(*other);
        let Some((_, voters)) = self.ledger.voters.iter().find(|(writer, _)| *writer == member) else {
            return false;
        };
        let side =
            (0..self.processes.len()).filter(|other| voters.contains(&MemberKey::of(&self.ids[*other])));
        let exempt =
            self.api.has_removed(member, self.now) && side.filter(answers).count() >= answers_needed(voters);
        self.ledger.exempt.extend(exempt.then_some((member, successor)));
        exempt
    }

    /// The member that would answer a call through `caller` now.
    pub fn answers(&self, caller: usize, identity: usize) -> Option<usize> {
        let owner = self.processes[caller].view.topology().owner(KIND, &self.identity(identity))?;
        let owner: usize = owner.id()[1..].parse().unwrap();
        let lossless = self.paths[caller][owner].loss + self.paths[owner][caller].loss == 0.0;
        let reached =
            owner == caller || (self.is_linked(caller, owner) && self.is_clear(caller, owner) && lossless);
        let process = &self.processes[owner];
        let entry = process.host.entries[identity].as_ref();
        let holders = || process.host.holders(identity);
        let startable = || entry.is_some_and(|it| it.is_cleared) || holders().is_some_and(|it| it.is_empty());
        let serves = match process.acting(identity, self.now) {
            _ if entry.is_some_and(|entry| entry.holds.is_some()) => false,
            // An entity that is stopping because it has gone idle is started again at once.
            Some(activation) => activation.stopping.is_none() || startable(),
            None => process.clock(self.now) < process.host.lease && startable(),
        };
        (reached && process.is_running(self.now) && serves).then_some(owner)
    }

    /// The first call that would fail, of any identity through any ready member.
    pub fn unserved(&self) -> Option<String> {
        // Nothing reaches a member whose node is cut off, so no call comes through it.
        let is_cut_off = |process: &Process| process.unprobed && process.api_fault.is_some();
        let can_be_called = |member: &usize| {
            self.processes[*member].is_ready(self.now) && !is_cut_off(&self.processes[*member])
        };
        let ready: Vec<usize> = self.alive().into_iter().filter(can_be_called).collect();
        let mut calls =
            ready.iter().flat_map(|caller| (0..IDENTITIES).map(move |identity| (*caller, identity)));
        let failed = calls.find(|(caller, identity)| self.answers(*caller, *identity).is_none());
        let failed =
            failed.map(|(caller, identity)| format!("{identity} is not served through m{caller:02}"));
        failed.or(ready.is_empty().then(|| "no member is ready".into()))
    }
}
