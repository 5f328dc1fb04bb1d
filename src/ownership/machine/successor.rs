//! The machine that takes over after a panic.
//!
//! The successor starts as the machine of a new member does: with no view, links, claims or run, and blind. It keeps
//! only what other members rely on, which is our promises and refusals, and the numbers that must never repeat. A panic
//! cannot leave those half changed. Each is a single value that only grows, and that is set before any peer is told
//! of it.

use std::mem::{swap, take};

use tokio::time::Instant;

use super::Ownership;
use crate::ownership::{effects::Effects, peer::Peer};

impl Ownership {
    /// Call this once the lease is revoked and every request to the API server is dropped. The caller must then cut all
    /// links, and give the successor the view.
    pub fn successor(&mut self, now: Instant, effects: &mut impl Effects) -> Self {
        let mut next = Self::new(self.role.clone(), now);
        next.tokens = self.tokens.clone();
        next.runs = self.runs.ended(self.role.timing, now);
        next.date = self.date;
        next.is_removed = self.is_removed;
        next.reads.disowned = self.reads.disowned;
        for (member_key, peer) in self.peers.iter().chain(self.peers.former()) {
            *next.peers.entry(member_key, &peer.id, now) = lasting_facts(peer, now);
        }
        next.peers.stops = self.peers.stops;
        // A peer's answer to an earlier claim must not count for a new claim.
        for (new, old) in next.claims.iter_mut().zip(&self.claims) {
            new.number = old.number + 1;
        }
        // The write in doubt may or may not have been sent. It is sent again, so that its generation has one meaning.
        if let Some(standing) = &next.runs.writing {
            effects.write(standing);
        }

        // These move last, so that they are still here if this function panics.
        next.witness = take(&mut self.witness);
        next.departed = take(&mut self.departed);
        // The pinger knows when each ping was sent. Without it, a late answer could count for a later ping.
        swap(&mut self.pinger, &mut next.pinger);
        next
    }
}

/// Who the peer is, what is known of its runs, and what we have told it.
fn lasting_facts(peer: &Peer, now: Instant) -> Peer {
    Peer {
        member: peer.member.clone(),
        profile: peer.profile.clone(),
        pod: peer.pod.clone(),
        closed: peer.closed,
        run: peer.run,
        shown_run: peer.shown_run,
        stopped: peer.stopped,
        promised: peer.promised,
        refused: peer.refused,
        ceiling: peer.ceiling,
        ..Peer::new(&peer.id, now)
    }
}

#[cfg(test)]
mod tests;
