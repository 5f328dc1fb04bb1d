//! The state that all durable actors of a member share.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot, watch},
    time::{Instant, sleep},
};

use super::{
    Placement,
    batches::{Batches, Questions},
    load::{Answer, Load, Loaded, Step},
    requests::Requests,
    session::Session,
};
use crate::{
    message::Role,
    store::{AnyStore, Claim, Key, KeyAnswer, KeyQuery, Move, Name, Page, StoreError, Write},
    time::Backoff,
};

/// The delays before a row that was locked is tried again.
const LOCKED: Backoff = Backoff { first: Duration::from_millis(2), longest: Duration::from_millis(250) };
/// How many empty rows may wait to be released. A row that does not fit expires by itself.
const MOST_RELEASES: usize = 100_000;

pub(crate) struct Storage {
    pub(super) requests: Requests,
    pub(super) loads: Batches<(Claim, oneshot::Sender<Result<Answer, StoreError>>)>,
    pub(super) writes: Batches<Weak<Session>>,
    pub(super) releases: Batches<Write>,
    pub(super) pages: Questions<Key, Page>,
    pub(super) keys: Questions<KeyQuery, KeyAnswer>,
    /// The moves of messages that belong to no turn.
    pub(super) moves: Questions<Move, bool>,
    /// After this many attempts a message is parked.
    pub(super) attempt_limit: u32,
    /// The bytes of the replies and casts that wait for the store.
    pub(super) held: AtomicUsize,
    /// When the last check began which showed that this member is in its cluster and may use the store.
    pub(super) confirmed: watch::Sender<Option<Instant>>,
    /// Asks the monitor for such a check.
    pub(super) needs_confirmation: Notify,
    /// Whether this member may use the store. It changes only under the lock of `sessions`.
    is_admitted: AtomicBool,
    /// The sessions of the running actors, by their addresses.
    sessions: Mutex<BTreeMap<usize, Arc<Session>>>,
    /// The session of the last load or write that the store has confirmed.
    pub(super) newest: Mutex<Weak<Session>>,
    random: Mutex<fastrand::Rng>,
}

impl Storage {
    /// The fences and the ids of messages follow from `seed`.
    pub fn new(store: Box<dyn AnyStore>, cluster: Arc<str>, attempt_limit: u32, seed: u64) -> Arc<Self> {
        Arc::new(Self {
            pages: Batches::default(),
            keys: Batches::default(),
            moves: Batches::default(),
            attempt_limit,
            requests: Requests::new(store, cluster),
            loads: Batches::default(),
            writes: Batches::default(),
            releases: Batches::default(),
            held: AtomicUsize::new(0),
            confirmed: watch::Sender::new(None),
            needs_confirmation: Notify::new(),
            is_admitted: AtomicBool::new(false),
            sessions: Mutex::default(),
            newest: Mutex::default(),
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
        })
    }

    /// The time by the store's clock.
    pub(super) fn now(&self) -> SystemTime {
        self.requests.now()
    }

    pub(super) fn is_admitted(&self) -> bool {
        self.is_admitted.load(Relaxed)
    }

    pub fn held_bytes(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub(super) fn new_fence(&self) -> u64 {
        self.random.lock().u64(..1 << 63)
    }

    /// An activation counts its messages' ids up from this number.
    pub(super) fn first_message_id(&self) -> u128 {
        self.random.lock().u128(..1 << 127)
    }

    /// Waits for as long as the store is out. Call this in an actor's hook, which is polled only under its lease.
    pub(super) async fn load(&self, placement: &Placement) -> Result<Loaded, StoreError> {
        let Placement { mailbox, lease, .. } = placement;
        let identity: Option<&str> = (mailbox.context.role == Role::Entity).then_some(&mailbox.identity);
        let name = Arc::new(Name::new(mailbox.context.settings.name, identity));
        let mut load = Load::new(name, lease.token, self.new_fence());
        for attempt in 1.. {
            if !self.is_admitted() {
                break;
            }
            let (sender, answer) = oneshot::channel();
            self.loads.push((load.claim(), sender));
            match answer.await.ok().transpose()?.map_or(Step::Retry, |answer| load.judge(answer)) {
                Step::Loaded(loaded) => return Ok(loaded),
                Step::Retry => sleep(LOCKED.delay(attempt)).await,
                Step::Confirm(token) => {
                    self.confirm().await;
                    if lease.is_current() {
                        load.replace(token);
                    }
                }
            }
        }
        Err(not_admitted())
    }

    /// Waits for a check that begins after now.
    async fn confirm(&self) {
        let now = Instant::now();
        let mut confirmed = self.confirmed.subscribe();
        confirmed.mark_unchanged();
        loop {
            self.needs_confirmation.notify_one();
            if confirmed.changed().await.is_err() || *confirmed.borrow() > Some(now) {
                return;
            }
        }
    }

    pub(super) fn release(&self, write: Write) {
        if self.releases.len() < MOST_RELEASES {
            self.releases.push(write);
        }
    }

    pub(super) fn register(&self, session: &Arc<Session>) -> Result<(), StoreError> {
        let mut sessions = self.sessions.lock();
        if !self.is_admitted() {
            return Err(not_admitted());
        }
        sessions.insert(Arc::as_ptr(session).addr(), session.clone());
        *self.newest.lock() = Arc::downgrade(session);
        Ok(())
    }

    pub(super) fn unregister(&self, session: &Arc<Session>) {
        self.sessions.lock().remove(&Arc::as_ptr(session).addr());
    }

    /// The running session whose row the store has confirmed last.
    pub(super) fn newest_session(&self) -> Option<Arc<Session>> {
        let newest: Option<Arc<Session>> = self.newest.lock().upgrade();
        newest.filter(|session| !session.is_lost()).or_else(|| {
            let sessions: Vec<Arc<Session>> = self.sessions.lock().values().cloned().collect();
            let newest =
                sessions.into_iter().filter(|it| !it.is_lost()).max_by_key(|it| it.confirmed_at())?;
            *self.newest.lock() = Arc::downgrade(&newest);
            Some(newest)
        })
    }

    pub(super) fn set_admitted(&self, is_admitted: bool) {
        let sessions = self.sessions.lock();
        let was_admitted: bool = self.is_admitted.swap(is_admitted, Relaxed);
        drop(sessions);
        if was_admitted && !is_admitted {
            self.end_all("this member may no longer use its store");
        }
    }

    /// The store has lost something that it had confirmed, so no running actor's state can be trusted.
    pub(super) fn went_back(&self) {
        tracing::error!(
            "the store has lost writes that it had confirmed, as after a restore or the failover to an asynchronous \
             standby; all durable entities of this member load their state again"
        );
        self.requests.rollbacks().increment(1);
        self.end_all("the store has lost writes");
    }

    fn end_all(&self, why: &str) {
        let sessions: Vec<Arc<Session>> = self.sessions.lock().values().cloned().collect();
        sessions.iter().for_each(|session| session.end(why));
    }
}

fn not_admitted() -> StoreError {
    StoreError::unavailable("this member may not use its store now")
}
