//! All of ownership's decisions, with no I/O and no clock.

use std::collections::BTreeSet;

use tokio::time::Instant;

use super::{claims::Claims, isolation::Isolation, timing::PAUSE_LIMIT};
use crate::{Topology, ownership::control::Control};

/// What the decisions lead to.
pub trait Effects {
    fn broadcast(&mut self, message: &Control);

    /// Asks for proof that the API server can be reached.
    fn probe(&mut self);

    /// Extends the local lease. If it had already run out, begins a new one and returns false.
    fn extend_lease(&mut self, until: Instant) -> bool;

    /// Makes the present activations stop in haste.
    fn hurry(&mut self);

    /// As `clear` of the present machine.
    fn permit(&mut self, kind: usize, claims: &Claims, ended: Option<u64>) -> bool;
}

/// How things stand outside the machine.
pub struct Situation<'a> {
    pub topology: &'a Topology,
    /// The view has everything from before this instant.
    pub confirmed: Instant,
    pub leaving: bool,
    pub evicted: bool,
}

pub struct Ownership {
    me: String,
    kinds: Vec<Claims>,
    linked: BTreeSet<String>,
    /// When a peer last said that this member has left.
    disowned: Option<Instant>,
    isolation: Isolation,
    isolated: bool,
}

impl Ownership {
    pub fn new(me: &str, kinds: impl Iterator<Item = &'static str>) -> Self {
        let (linked, disowned, isolation, isolated) = Default::default();
        let kinds = kinds.map(|kind| Claims::new(kind, me.into())).collect();
        Self { me: me.into(), kinds, linked, disowned, isolation, isolated }
    }

    /// Returns the messages that have to come first on the new link.
    pub fn linked(&mut self, peer: &str, now: Instant) -> Vec<Control> {
        self.linked.insert(peer.into());
        self.kinds.iter_mut().for_each(|claims| claims.linked(peer, now));
        self.kinds.iter().map(claim).collect()
    }

    pub fn unlinked(&mut self, peer: &str, farewell: bool, now: Instant) {
        self.linked.remove(peer);
        self.kinds.iter_mut().for_each(|claims| claims.unlinked(peer, farewell, now));
    }

    pub fn disowned(&mut self, now: Instant) {
        self.disowned = Some(now);
    }

    /// Kubernetes has shown that the peer runs nothing any more.
    pub fn ended(&mut self, peer: &str) {
        self.kinds.iter_mut().for_each(|claims| claims.ended(peer));
    }

    /// The last activation of an ended epoch has stopped.
    pub fn released(&mut self, kind: &str, epoch: u64) {
        if let Some(claims) = self.claims(kind) {
            claims.release(epoch);
        }
    }

    /// Returns the answer, which belongs on the same link.
    pub fn receive(&mut self, peer: &str, message: Control, now: Instant) -> Option<Control> {
        match message {
            Control::Claim { kind, number, claim, .. } => {
                if let Some(claims) = self.claims(&kind) {
                    claims.claimed_by(peer, claim, now);
                }
                Some(Control::Heard { kind, number })
            }
            Control::Heard { kind, number } => {
                self.claims(&kind)?.heard_by(peer, number, now);
                None
            }
            _ => None,
        }
    }

    /// Applies the rules. Call it after each input, and at every tick.
    pub fn advance(&mut self, situation: &Situation<'_>, now: Instant, effects: &mut impl Effects) {
        if self.kinds.is_empty() {
            return;
        }
        self.judge_isolation(situation, now, effects);
        let paused = !effects.extend_lease(now + PAUSE_LIMIT);
        let fenced = paused || self.isolated || situation.evicted;
        if fenced {
            effects.hurry();
        }
        for (index, claims) in self.kinds.iter_mut().enumerate() {
            let ended = claims.observe(situation.topology, !fenced && !situation.leaving, now);
            // The region stays claimed until the host has stopped starting identities in it.
            if let Some(epoch) = ended.filter(|_| effects.permit(index, claims, ended)) {
                claims.hold(epoch);
            }
            if claims.review(now) {
                effects.broadcast(&claim(claims));
            }
            effects.permit(index, claims, None);
        }
    }

    fn judge_isolation(&mut self, situation: &Situation<'_>, now: Instant, effects: &mut impl Effects) {
        let others = || situation.topology.members().filter(|member| member.id() != self.me);
        let mut peers = others().count();
        let mut lost = others().filter(|member| !self.linked.contains(member.id())).count();
        // Peers whose views lag keep their links. So once one peer says that we have left, all count
        // as lost until the API server has confirmed our view.
        if self.disowned.is_some_and(|at| situation.confirmed <= at) {
            (peers, lost) = (peers.max(1), peers.max(1));
        }
        let verdict = self.isolation.judge(peers, lost, situation.confirmed, now);
        if verdict.probe && !situation.leaving && !situation.evicted {
            effects.probe();
        }
        self.isolated = verdict.isolated;
    }

    fn claims(&mut self, kind: &str) -> Option<&mut Claims> {
        self.kinds.iter_mut().find(|claims| claims.kind == kind)
    }
}

fn claim(claims: &Claims) -> Control {
    let (number, claim) = claims.claim();
    Control::Claim { kind: claims.kind.into(), number, claim, stamp: None }
}
