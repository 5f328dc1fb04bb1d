//! Everything that the machine can ask its surroundings to do.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    control::{Control, PodName},
    snapshot::ClaimsSnapshot,
    timing::REREAD,
};
use crate::membership::Standing;

pub(crate) trait Effects {
    /// Sends a message to each member in `to` that is linked.
    fn send<'a>(&mut self, to: impl Iterator<Item = &'a str>, message: &Control);

    /// Begins a consistent read of a member's pod, and returns a number for the read. The result comes to
    /// `Ownership::read` within the length of a lease.
    fn read(&mut self, id: &str, pod: &PodName) -> u64;

    /// Begins a consistent list of the other namespaces, on behalf of our `run`. The members there that have a run come
    /// to `Ownership::listed_runners`.
    fn list_runners(&mut self, run: u64);

    /// Writes our standing, and retries until the write succeeds. `Ownership::written` is called then.
    fn write(&mut self, standing: &Standing);

    /// Makes the view list all pods again.
    fn relist(&mut self);

    /// Lets the actors of the current run go on until `until`, which may be earlier than the last time given.
    fn lease(&mut self, until: Instant);

    /// Kills the actors of the current run. Actors that start later belong to the next run.
    fn revoke(&mut self);

    /// Replaces a kind's claims snapshot. If an epoch has `ended`, stops the activations that this member no longer
    /// owns, and returns whether there are such activations. If so, `Ownership::released` is called when the last of
    /// them has stopped.
    fn clear(&mut self, kind: usize, snapshot: &Arc<ClaimsSnapshot>, ended: Option<u64>) -> bool;
}

/// Reads one pod for one purpose. Only one read is under way at a time, and `rest` puts a delay before the next.
#[derive(Default)]
pub(super) struct Reader {
    /// The number of the read that is under way, and when it was sent.
    awaited: Option<(u64, Instant)>,
    not_before: Option<Instant>,
}

impl Reader {
    /// Begins a read, unless a read is under way or the delay is not over. Returns whether a read was begun.
    pub fn read(&mut self, id: &str, pod: &PodName, now: Instant, effects: &mut impl Effects) -> bool {
        let due = self.awaited.is_none() && self.not_before.is_none_or(|time| time <= now);
        if due {
            self.awaited = Some((effects.read(id, pod), now));
        }
        due
    }

    /// If `number` is the read that is under way, ends that read and returns when it was sent.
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
