//! The casts of one queue that are not due yet.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::time::Instant;

use super::{BYTE_LIMIT, Budget, cost};
use crate::message::{
    Envelope, Refused,
    protocol::{Code, Stamp},
};

pub(super) struct Delayed {
    /// By due time, and then in the order of their arrival.
    casts: BTreeMap<(Instant, u64), Envelope>,
    arrivals: u64,
    /// The stamps of the casts, by which a cast that is forwarded twice is recognised.
    stamps: BTreeSet<Stamp>,
    bytes: usize,
    budget: Arc<Budget>,
}

impl Delayed {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self { casts: BTreeMap::new(), arrivals: 0, stamps: BTreeSet::new(), bytes: 0, budget }
    }

    pub fn len(&self) -> usize {
        self.casts.len()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Envelope> {
        self.casts.values_mut()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.casts.first_key_value().map(|((due, _), _)| *due)
    }

    /// A cast with a stamp was already accepted by an earlier owner, so only the member's bound can refuse it.
    pub fn push(&mut self, due: Instant, cast: Envelope) -> Result<(), Refused> {
        let free: usize = self.budget.free();
        let has_room: bool = match cast.metadata.stamp {
            Some(stamp) if self.stamps.contains(&stamp) => return Err(Refused(Code::Done, cast)),
            Some(_) => cost(&cast) <= free,
            None => self.bytes + cost(&cast) <= BYTE_LIMIT.min(free / 4),
        };
        if !has_room {
            return Err(Refused(Code::Overloaded, cast));
        }
        self.insert(due, cast);
        Ok(())
    }

    pub fn insert(&mut self, due: Instant, cast: Envelope) {
        self.bytes += cost(&cast);
        self.budget.charge(cost(&cast));
        self.stamps.extend(cast.metadata.stamp);
        self.arrivals += 1;
        self.casts.insert((due, self.arrivals), cast);
    }

    /// Takes out the cast that is due first.
    pub fn pop(&mut self) -> Option<Envelope> {
        let (_, cast) = self.casts.pop_first()?;
        self.bytes -= cost(&cast);
        self.budget.refund(cost(&cast));
        cast.metadata.stamp.inspect(|stamp| _ = self.stamps.remove(stamp));
        Some(cast)
    }
}

impl Drop for Delayed {
    fn drop(&mut self) {
        self.budget.refund(self.bytes);
    }
}
