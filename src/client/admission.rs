//! Bounds the calls and casts that a member has under way, so that stuck calls leave room for other calls.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The first calls, up to this many, are not counted by target. So a member with few calls avoids that cost.
const UNCOUNTED: usize = 1024;
/// With this many calls under way, a call is admitted only if its target has under `FEW` calls, and the target's
/// owner has under `OWNER_LIMIT`.
const CROWDED: usize = 8192;
const FEW: usize = 8;
const OWNER_LIMIT: usize = 16_384;
const LIMIT: usize = 65_536;

#[derive(Default)]
pub(super) struct Admission {
    total: AtomicUsize,
    /// The number of calls under way, by the hash of each target and of each owner.
    counts: Mutex<HashMap<u64, usize>>,
    is_closed: AtomicBool,
    emptied: Notify,
}

/// Counts one call as under way until it is dropped. It holds the keys under which the call is counted.
pub(super) struct Place<'a>(&'a Admission, Option<[u64; 2]>);

impl Admission {
    /// `keys` gives the hashes of the target and of its owner. An error says which bound is reached.
    pub fn admit(&self, keys: impl FnOnce() -> [u64; 2]) -> Result<Place<'_>, &'static str> {
        let others = self.total.fetch_add(1, SeqCst);
        let mut place = Place(self, None);
        if self.is_closed.load(SeqCst) || others >= LIMIT {
            return Err("this member has too many calls under way");
        } else if others < UNCOUNTED {
            return Ok(place);
        }
        let [target, owner] = keys();
        let mut counts = self.counts.lock();
        let has = |key: u64, limit: usize| others >= CROWDED && counts.get(&key) >= Some(&limit);
        if has(owner, OWNER_LIMIT) {
            return Err("this member has too many calls under way to its owner");
        } else if has(target, FEW) {
            return Err("this member has too many calls under way, and several are to it");
        }
        for key in place.1.insert([target, owner]) {
            *counts.entry(*key).or_default() += 1;
        }
        Ok(place)
    }

    /// Refuses further calls, and waits for the calls that are under way.
    pub async fn close(&self) {
        let emptied = self.emptied.notified();
        self.is_closed.store(true, SeqCst);
        if self.total.load(SeqCst) > 0 {
            emptied.await;
        }
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Self(admission, keys) = self;
        for key in keys.iter().flatten() {
            if let Entry::Occupied(entry) =
                admission.counts.lock().entry(*key).and_modify(|count| *count -= 1)
                && *entry.get() == 0
            {
                entry.remove();
            }
        }
        if admission.total.fetch_sub(1, SeqCst) == 1 && admission.is_closed.load(SeqCst) {
            admission.emptied.notify_waiters();
        }
    }
}
