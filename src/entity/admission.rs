//! Bounds the calls and casts that a member has under way, so that stuck ones leave room for the others.

use std::collections::{HashMap, hash_map::Entry};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Past this many in all, a call is admitted only if its target has few.
const CROWDED: usize = 8192;
const FEW: usize = 8;
const OWNER_LIMIT: usize = 16_384;
const LIMIT: usize = 65_536;

#[derive(Default)]
pub(super) struct Admission {
    counts: Mutex<Counts>,
    emptied: Notify,
}

#[derive(Default)]
struct Counts {
    total: usize,
    /// By the hash of each target, and of each owner.
    by_key: HashMap<u64, usize>,
    is_closed: bool,
}

/// The place of one call.
pub(super) struct Place<'a>(&'a Admission, [u64; 2]);

impl Admission {
    /// An error says which bound is reached.
    pub fn admit(&self, target: u64, owner: u64) -> Result<Place<'_>, &'static str> {
        let Counts { total, by_key, is_closed } = &mut *self.counts.lock();
        let count = |key: u64| by_key.get(&key).copied().unwrap_or(0);
        if *is_closed || *total >= LIMIT {
            return Err("this member has too many calls under way");
        } else if *total >= CROWDED && count(owner) >= OWNER_LIMIT {
            return Err("this member has too many calls under way to its owner");
        } else if *total >= CROWDED && count(target) >= FEW {
            return Err("this member has too many calls under way, and several are to it");
        }
        *total += 1;
        [target, owner].into_iter().for_each(|key| *by_key.entry(key).or_default() += 1);
        Ok(Place(self, [target, owner]))
    }

    /// Admits no more, and waits for those under way.
    pub async fn close(&self) {
        let emptied = self.emptied.notified();
        let total = {
            let mut counts = self.counts.lock();
            counts.is_closed = true;
            counts.total
        };
        if total > 0 {
            emptied.await;
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let counts = &mut *self.0.counts.lock();
        for key in self.1 {
            if let Entry::Occupied(entry) = counts.by_key.entry(key).and_modify(|count| *count -= 1)
                && *entry.get() == 0
            {
                entry.remove();
            }
        }
        counts.total -= 1;
        if counts.is_closed && counts.total == 0 {
            self.0.emptied.notify_waiters();
        }
    }
}
