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

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, sleep_until},
};

use super::{Mailbox, mailbox::Eviction};

/// How long an entity waits for room if another entity is waiting for its reply. Then it runs beyond the cap.
const PATIENCE: Duration = Duration::from_millis(100);

/// The running entities, by their last use at the time of insertion. Messages do not update this map; `stop_one`
/// corrects the entries that are out of date.
type ByUse = BTreeMap<u64, (Arc<Mailbox>, Arc<AtomicU64>)>;

pub(super) struct Capacity {
    rooms: Arc<Semaphore>,
    running: Arc<Mutex<ByUse>>,
    /// Of the entities that wait for room, only one at a time looks for an entity to stop.
    search: tokio::sync::Mutex<()>,
    became_idle: Notify,
}

/// The room for one activation.
pub(super) struct Room {
    running: Arc<Mutex<ByUse>>,
    key: Arc<AtomicU64>,
    _permit: OwnedSemaphorePermit,
}

impl Capacity {
    pub fn new(cap: usize) -> Self {
        let rooms = Arc::new(Semaphore::new(cap.min(Semaphore::MAX_PERMITS)));
        Self {
            rooms,
            running: Arc::default(),
            search: tokio::sync::Mutex::default(),
            became_idle: Notify::new(),
        }
    }

    /// One of the running entities has become idle.
    pub fn note_idle(&self) {
        self.became_idle.notify_one();
    }

    /// Waits for room. `None` means that the entity should run beyond the cap, because the entities that fill the
    /// cap may all be waiting for this entity.
    pub async fn reserve(&self, mailbox: &Arc<Mailbox>) -> Option<Room> {
        let make_room = async {
            let search = self.search.lock().await;
            while let Err(unused_at) = self.stop_one() {
                tokio::select! {
                    biased;
                    () = self.became_idle.notified() => {}
                    Some(()) = OptionFuture::from(unused_at.map(sleep_until)) => {}
                }
            }
            drop(search);
            pending().await
        };
        let give_up = async {
            loop {
                mailbox.until_awaited().await;
                sleep(PATIENCE).await;
                if mailbox.last_chain().is_some() {
                    return;
                }
            }
        };
        let _permit = tokio::select! {
            biased;
            permit = self.rooms.clone().acquire_owned() => permit.ok()?,
            () = make_room => return None,
            () = give_up => return None,
        };
        let used: u64 = mailbox.last_use_number();
        let key = Arc::new(AtomicU64::new(used));
        self.running.lock().insert(used, (mailbox.clone(), key.clone()));
        Some(Room { running: self.running.clone(), key, _permit })
    }

    /// If every entity is in use, the error has the first time at which nobody waits for an idle entity any more.
    fn stop_one(&self) -> Result<(), Option<Instant>> {
        let mut running = self.running.lock();
        let mut unused_at: Option<Instant> = None;
        let mut from: u64 = 0;
        while let Some((&listed, (mailbox, key))) = running.range(from..).next() {
            match mailbox.evict(listed) {
                Eviction::Begun => return Ok(()),
                Eviction::UsedAgain(used) => {
                    key.store(used, Relaxed);
                    let entry = (mailbox.clone(), key.clone());
                    running.remove(&listed);
                    running.insert(used, entry);
                }
                Eviction::AwaitedUntil(time) => {
                    unused_at = Some(unused_at.map_or(time, |first| first.min(time)))
                }
                Eviction::Busy => {}
            }
            from = listed + 1;
        }
        Err(unused_at)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let mut running = self.running.lock();
        running.remove(&self.key.load(Relaxed));
    }
}
