//! The bound on the memory that messages take on one member, and each actor's share of that memory.
//!
//! An account gets more room only while it holds less than a third of what is free. So one slow actor takes a
//! quarter of the budget, the next slow actor a quarter of the rest, and room is left for the healthy actors.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use metrics::Gauge;
use parking_lot::Mutex;

use super::message::Stream;

const TOTAL: usize = 512 << 20;
/// A message counts for at most this much against its account's share. Otherwise one huge message would shut
/// out the small messages that follow it.
const LARGEST_CHARGE: usize = 64 << 20;

/// One stream of one link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Account {
    pub session: u64,
    pub stream: Stream,
}

pub(super) struct Budget {
    usage: Mutex<Usage>,
    /// Shows the bytes that are in use.
    gauge: Gauge,
}

#[derive(Default)]
struct Usage {
    total: usize,
    charges: HashMap<Account, usize>,
}

/// Room in a budget. Dropping the reservation frees the room.
pub(super) struct Reservation {
    budget: Arc<Budget>,
    account: Account,
    bytes: usize,
}

impl Budget {
    pub fn new(gauge: Gauge) -> Arc<Self> {
        gauge.increment(0);
        Arc::new(Self { usage: Mutex::default(), gauge })
    }

    /// `None` if there is no room.
    pub fn reserve(self: &Arc<Self>, account: Account, bytes: usize) -> Option<Reservation> {
        let mut usage = self.usage.lock();
        let free: usize = TOTAL - usage.total;
        let charged: usize = usage.charges.get(&account).copied().unwrap_or(0);
        if bytes > free || charged >= free / 3 {
            return None;
        }
        usage.total += bytes;
        usage.charges.insert(account, charged + bytes.min(LARGEST_CHARGE));
        self.gauge.increment(bytes as f64);
        Some(Reservation { budget: self.clone(), account, bytes })
    }

    #[cfg(test)]
    pub fn in_use(&self) -> usize {
        self.usage.lock().total
    }
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut usage = self.budget.usage.lock();
        usage.total -= self.bytes;
        if let Entry::Occupied(mut charged) = usage.charges.entry(self.account) {
            *charged.get_mut() -= self.bytes.min(LARGEST_CHARGE);
            if *charged.get() == 0 {
                charged.remove();
            }
        }
        self.budget.gauge.decrement(self.bytes as f64);
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use super::*;
    use crate::remote::message::{MESSAGE_LIMIT, cost};

    const MIB: usize = 1 << 20;

    fn account(actor: u64) -> Account {
        Account { session: 1, stream: Stream::To(actor) }
    }

    #[test]
    fn each_slow_actor_takes_a_quarter_of_the_rest_and_leaves_room_for_a_healthy_actor() {
        let budget = Budget::new(Gauge::noop());
        let fill = |actor: u64| Vec::from_iter(from_fn(|| budget.reserve(account(actor), MIB)));
        let slow: Vec<Vec<Reservation>> = (0..8).map(fill).collect();
        assert_eq!(Vec::from_iter(slow.iter().map(Vec::len)), [128, 96, 72, 54, 41, 31, 23, 17]);
        assert!(budget.reserve(account(9), 16 * MIB).is_some());
        drop(slow);
        assert_eq!((budget.in_use(), budget.usage.lock().charges.len()), (0, 0));
    }

    #[test]
    fn the_longest_message_leaves_room_for_small_messages_and_the_total_is_never_passed() {
        let budget = Budget::new(Gauge::noop());
        let _longest: Reservation = budget.reserve(account(1), cost(MESSAGE_LIMIT)).unwrap();
        assert!(budget.reserve(account(1), MIB).is_some());
        assert!(budget.reserve(account(2), cost(MESSAGE_LIMIT)).is_none());
    }
}
