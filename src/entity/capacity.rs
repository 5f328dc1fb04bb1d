//! Enforces a kind's cap on running entities. To make room, it stops the idle entity that was least recently used.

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
/// How long an entity waits for room if another entity is waiting for its reply. Then it runs beyond the cap.
const PATIENCE: Duration = Duration::from_millis(100);

/// The running entities, by their last use at the time of insertion. Messages do not update this map; `stop_one`
/// corrects the entries that are out of date.
type ByUse = BTreeMap<u64, (Arc<Mailbox>, Arc<AtomicU64>)>;

pub(super) struct Capacity {
    slots: Arc<Semaphore>,
    running: Arc<Mutex<ByUse>>,
    /// Of the entities that wait for room, only one at a time looks for an entity to stop.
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

    /// Waits for room. `None` means that the entity should run beyond the cap, because the entities that fill the
    /// cap may all be waiting for this entity.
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
        let mut running = self.running.lock();
        let mut from = 0;
        while let Some((&listed, (mailbox, key))) = running.range(from..).next() {
            if mailbox.pause_if(|state| {
                state.used.1 == listed && state.is_unused() && !state.actor.is_handling && !state.paused
            }) {
                return true;
            }
            let used = mailbox.read(|state| state.used.1);
            let entry = (mailbox.clone(), key.clone());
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
