//! Finds out that a member has stopped, where its witnesses do not declare it.
//!
//! It starts with a consistent read of the member's pod, and what follows depends on that:
//!
//! - **Exited**: it has stopped.
//! - **No member**: no read can extend its lease. It has stopped once a lease has passed, and every
//!   member that we can reach has given it up.
//! - **Not Ready**: nor can a read extend this one's. It has stopped once a lease has passed, and
//!   enough of its own voters have given it up.
//!
//! A witness or a voter that has said farewell or exited can give nobody up. But it answers nobody either,
//! so it counts as having done so a lease later. If that leaves too few witnesses, one read decides.
//!
//! A second read has to show that the pod has not changed meanwhile, unless it is gone for good. That
//! read also gives the API server's time, which is above all of the member's tokens. A member that has
//! been removed itself must not rise above its own successor, so it reads its own pod just before.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{
    control::{Control, Report},
    effects::{Effects, Reader},
    peer::Peer,
    peers::Peers,
    sighting::{Fate, Sighting},
    timing::{ANY_LEASE, NEXT_DATE, Timing},
    token::Tokens,
    witness,
};
use crate::membership::{Seed, Standing, standing::refusals_needed};

/// How many peers besides its witnesses are asked about a member that is only silent.
const FEW: usize = 4;

#[derive(Default)]
pub(super) struct Takeovers(BTreeMap<Seed, Takeover>);

#[derive(Default)]
struct Takeover {
    reader: Reader,
    /// The first read, and when its answer came.
    first: Option<(Sighting, Instant)>,
    /// The last read has been asked for.
    confirming: bool,
    /// That read was asked for when this generation had too few witnesses left.
    deserted: Option<u64>,
    /// By whom they are from, this member included.
    reports: BTreeMap<Seed, Report>,
    asked: Option<Instant>,
}

impl Takeovers {
    /// `me` comes with whether a recent read has shown its own pod. Returns whether such a read is needed.
    pub fn review(
        &mut self,
        (me, in_touch): (Seed, bool),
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
        self.0.retain(|seed, _| peers.get(*seed).is_some_and(missing));
        for (seed, _) in peers.iter().filter(|(_, peer)| missing(peer)) {
            self.0.entry(seed).or_default();
        }
        let mut needs_own_read = false;
        for (&member, takeover) in &mut self.0 {
            // Others may know that it has stopped, so they are asked even before there is a reason to read.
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

    /// Returns whether the report says anything new.
    pub fn report(&mut self, from: Seed, report: Report) -> bool {
        let (takeover, said) = (self.0.get_mut(&report.member), |it: Report| (it.through, it.refused));
        takeover.is_some_and(|it| it.reports.insert(from, report).is_none_or(|old| said(old) != said(report)))
    }

    /// Takes in a read, if it is one of ours, and returns whose pod it was of.
    pub fn read(
        &mut self,
        number: u64,
        sighting: Option<&Sighting>,
        peers: &mut Peers,
        tokens: &Tokens,
        now: Instant,
    ) -> Option<Seed> {
        let mut takeovers = self.0.iter_mut();
        let (member, takeover) =
            takeovers.find_map(|(seed, it)| it.reader.finish(number).map(|_| (*seed, it)))?;
        let (confirming, deserted) = (std::mem::take(&mut takeover.confirming), takeover.deserted.take());
        let Some(sighting) = sighting else {
            takeover.reader.rest(now);
            return None;
        };
        let first = takeover.first.as_ref().map(|(first, _)| &first.fate);
        let is_final = matches!(first, Some(Fate::Gone | Fate::Exited));
        let is_deserted = sighting.standing.as_ref().is_some_and(|it| Some(it.generation) == deserted);
        if is_deserted || (confirming && (is_final || first == Some(&sighting.fate))) {
            let known = peers.get(member).map_or(0, |peer| peer.run);
            let run = sighting.standing.as_ref().map_or(known, |it| it.run);
            let run = if confirming && is_final { u64::MAX } else { run };
            peers.stop(member, run, takeover.ceiling().max(sighting.date), tokens);
        } else if let Some(idle) = sighting.standing.as_ref().filter(|standing| standing.run == 0) {
            peers.stop(member, idle.generation, idle.clock, tokens);
        }
        takeover.first = (sighting.fate != Fate::Fit).then(|| (sighting.clone(), now));
        takeover.asked = None;
        if sighting.fate == Fate::Fit || deserted.is_some() {
            takeover.reader.rest(now);
        }
        Some(member)
    }
}

/// Whom to ask about a member. While nobody is asked to refuse it, its witnesses and a few others will do.
fn informants(member: Seed, through: u64, peers: &Peers) -> impl Iterator<Item = &str> {
    let witnesses = peers.get(member).and_then(Peer::standing).map_or(&[][..], |it| &it.witnesses);
    let linked = peers.iter().filter(|(_, peer)| peer.unlinked.is_none()).enumerate();
    let asked =
        linked.filter(move |(index, (seed, _))| through > 0 || *index < FEW || witnesses.contains(seed));
    asked.map(|(_, (_, peer))| &*peer.id)
}

/// Whether a member's last answer has run out. Its ceilings are lost with it, so this also waits until the
/// API server's time is above them.
fn is_closed(member: Seed, peers: &Peers, now: Instant) -> bool {
    let closed = peers.get(member).filter(|peer| peer.unlinked.is_some()).and_then(|peer| peer.closed);
    closed.is_some_and(|since| since + ANY_LEASE + NEXT_DATE <= now)
}

impl Takeover {
    /// The member's standing as the read showed it, or if its record is gone as the view last did.
    fn standing<'a>(&'a self, peer: &'a Peer) -> Option<&'a Standing> {
        let (sighting, _) = self.first.as_ref()?;
        sighting.standing.as_ref().or(peer.profile.as_ref().map(|profile| &profile.standing))
    }

    /// The generations that others are asked to refuse.
    fn generation(&self, peer: &Peer) -> u64 {
        match self.first.as_ref().map(|(sighting, _)| &sighting.fate) {
            Some(Fate::Gone | Fate::Exited) => u64::MAX,
            _ => self.standing(peer).map_or(0, |standing| standing.generation),
        }
    }

    fn ceiling(&self) -> u64 {
        self.reports.values().map(|report| report.ceiling).max().unwrap_or(0)
    }

    /// Whether its witnesses are too few, with some closed and the rest having given it up.
    fn is_deserted(&self, standing: &Standing, peers: &Peers, now: Instant) -> bool {
        let Standing { witnesses, generation, .. } = standing;
        let is_closed = |seed: &Seed| is_closed(*seed, peers, now);
        let has_refused = |seed: &Seed| self.reports.get(seed).is_some_and(|it| it.refused >= *generation);
        witnesses.iter().any(is_closed)
            && witnesses.iter().filter(|it| is_closed(it) || has_refused(it)).count()
                >= refusals_needed(witnesses)
    }

    /// Returns whether it waits for a read of our own pod.
    fn step(
        &mut self,
        member: Seed,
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
        let (through, waited) = (self.generation(peer), now - *since);
        let has_refused =
            |seed: &Seed| self.reports.get(seed).is_some_and(|report| report.refused >= through);
        let is_given_up_by_all = || {
            let reachable = |(seed, it): &(Seed, &Peer)| {
                *seed != member && (it.outside.is_none() || it.unlinked.is_none()) && it.may_reply(now)
            };
            peer.promised <= now && peers.iter().filter(reachable).all(|(seed, _)| has_refused(&seed))
        };
        let stopped = match &first.fate {
            Fate::Exited => {
                let witnesses = first.standing.as_ref().map_or(&[][..], |standing| &standing.witnesses);
                let knows_ceiling = |seed: &&Seed| {
                    self.reports.get(seed).is_some_and(|it| it.through == through && it.ceiling > 0)
                };
                if witnesses.iter().filter(knows_ceiling).count() >= refusals_needed(witnesses) {
                    peers.stop(member, u64::MAX, self.ceiling(), tokens);
                    return false;
                }
                waited >= NEXT_DATE
            }
            Fate::Gone | Fate::Unfit { member: false, .. } => waited >= ANY_LEASE && is_given_up_by_all(),
            Fate::Unfit { .. } | Fate::Fit => {
                let voters = self.standing(peer).map_or(&[][..], |standing| &standing.voters);
                let given_up = voters.iter().filter(|it| has_refused(it) || is_closed(**it, peers, now));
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
