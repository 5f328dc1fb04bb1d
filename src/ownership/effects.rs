//! All that the machine can do to the world.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    clearance::Clearance,
    control::{Control, PodName},
    timing::REREAD,
};
use crate::membership::Standing;

pub(super) trait Effects {
    /// Sends a message to those of these members that are linked.
    fn send<'a>(&mut self, to: impl Iterator<Item = &'a str>, message: &Control);

    /// Begins a consistent read of a member's pod, and returns a number for it. Its result comes to
    /// `Ownership::read` within a lease's time.
    fn read(&mut self, id: &str, pod: &PodName) -> u64;

    /// Writes our standing, again and again if need be. Success comes to `Ownership::written`.
    fn write(&mut self, standing: &Standing);

    /// Makes the view list all pods again.
    fn relist(&mut self);

    /// Lets the actors of the present run go on until then. It may be earlier than the last time given.
    fn lease(&mut self, until: Instant);

    /// Kills the actors of the present run. Later ones belong to the next.
    fn revoke(&mut self);

    /// Replaces a kind's clearance. If an epoch has `ended`, stops the activations that are no longer
    /// owned, and returns whether there are any. If so, `Ownership::released` follows the last one.
    fn clear(&mut self, kind: usize, clearance: &Arc<Clearance>, ended: Option<u64>) -> bool;
}

/// Reads one pod for one purpose: one read at a time, with a delay between them.
#[derive(Default)]
pub(super) struct Reader {
    /// The number of the read that is under way, and when it was asked for.
    awaited: Option<(u64, Instant)>,
    not_before: Option<Instant>,
}

impl Reader {
    /// Begins a read, unless one is under way or it is too soon. Returns whether it did.
    pub fn read(&mut self, id: &str, pod: &PodName, now: Instant, effects: &mut impl Effects) -> bool {
        let due = self.awaited.is_none() && self.not_before.is_none_or(|time| time <= now);
        if due {
            self.awaited = Some((effects.read(id, pod), now));
        }
        due
    }

    /// If this is the read that is awaited, ends it and returns when it was asked for.
    pub fn finish(&mut self, number: u64) -> Option<Instant> {
        self.awaited.take_if(|(awaited, _)| *awaited == number).map(|(_, asked)| asked)
    }

    /// Delays the next read, because the last one failed or showed nothing of use.
    pub fn rest(&mut self, now: Instant) {
        self.not_before = Some(now + REREAD);
    }

    /// Ignores the result of the read that is under way.
    pub fn abandon(&mut self) {
        self.awaited = None;
    }
}
