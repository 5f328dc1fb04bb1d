//! A kind's cap on its running entities. The idle one that was least recently used makes room.

use std::{
    collections::BTreeMap,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::sleep,
};

use super::mailbox::Mailbox;

/// How often to look for an idle entity while all are busy.
const RECHECK: Duration = Duration::from_millis(5);
/// How long an entity waits for room, if another entity waits for it.
const PATIENCE: Duration = Duration::from_millis(100);

/// By the last use of each, as of when it was put in. A message does not touch this.
type ByUse = BTreeMap<u64, (Arc<Mailbox>, Arc<AtomicU64>)>;

pub(super) struct Capacity {
    slots: Arc<Semaphore>,
    running: Arc<Mutex<ByUse>>,
    /// Of those that wait for room, one at a time looks for an entity to stop.
    search: tokio::sync::Mutex<()>,
}

/// The room for one activation.
pub(super) struct Slot {
    running: Arc<Mutex<ByUse>>,
    key: Arc<AtomicU64>,
    _permit: OwnedSemaphorePermit,
}

impl Capacity {
    pub fn new(cap: usize) -> Self {
        let slots = Arc::new(Semaphore::new(cap.min(Semaphore::MAX_PERMITS)));
        Self { slots, running: Arc::default(), search: tokio::sync::Mutex::default() }
    }

    /// `None` means to run beyond the cap, because those that fill it may all be waiting for this one.
    pub async fn reserve(&self, mailbox: &Arc<Mailbox>) -> Option<Slot> {
        let make_room = async {
            let search = self.search.lock().await;
            while !self.stop_one() {
                sleep(RECHECK).await;
            }
            drop(search);
            pending().await
        };
        let give_up = async {
            sleep(PATIENCE).await;
            while mailbox.last_chain().is_none() {
                sleep(PATIENCE).await;
            }
        };
        let _permit = tokio::select! {
            biased;
            permit = self.slots.clone().acquire_owned() => permit.ok()?,
            () = make_room => return None,
            () = give_up => return None,
        };
        let used = mailbox.read(|state| state.used.1);
        let key = Arc::new(AtomicU64::new(used));
        self.running.lock().insert(used, (mailbox.clone(), key.clone()));
        Some(Slot { running: self.running.clone(), key, _permit })
    }

    fn stop_one(&self) -> bool {
        let (mut running, mut from) = (self.running.lock(), 0);
        while let Some((&listed, (mailbox, key))) = running.range(from..).next() {
            if mailbox.pause_if(|state| {
                state.used.1 == listed && state.is_unused() && !state.actor.is_handling && !state.paused
            }) {
                return true;
            }
            let (used, entry) = (mailbox.read(|state| state.used.1), (mailbox.clone(), key.clone()));
            if used != listed {
                entry.1.store(used, Relaxed);
                running.remove(&listed);
                running.insert(used, entry);
            }
            from = listed + 1;
        }
        false
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut running = self.running.lock();
        running.remove(&self.key.load(Relaxed));
    }
}
