//! A store for tests.

mod clock;

use std::{
    fmt,
    future::pending,
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::time::sleep;

use self::clock::Clock;
use super::{
    Claim, Dated, Inspection, Key, KeyAnswer, KeyQuery, Move, Name, Page, Place, Row, Scan, Scanned, Store,
    StoreError, Write, table::Table,
};

/// A store in memory, for tests on the [stand-in](crate::local). It works in paused time.
///
/// Clones share their rows and their faults. Give each member a clone, or a
/// [`connection`](Self::connection) to give one member faults of its own.
///
/// ```
/// use std::time::Duration;
///
/// let store = ractor_kube::store::Memory::new();
/// store.slow_down(Duration::from_millis(200));
/// store.lose_answers(1);
/// store.repair();
/// ```
#[derive(Clone, Default)]
pub struct Memory {
    table: Arc<Mutex<Table>>,
    clock: Arc<Mutex<Clock>>,
    faults: Arc<Mutex<Faults>>,
}

#[derive(Default)]
struct Faults {
    delay: Duration,
    is_failing: bool,
    answers_to_lose: usize,
}

/// The rows of a [`Memory`] at one moment.
#[derive(Clone)]
pub struct Backup(Table);

impl Memory {
    /// An empty store that works.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty store whose clock starts at `time`, for tests of schedules that depend on the date.
    pub fn starting_at(time: SystemTime) -> Self {
        Self { clock: Arc::new(Mutex::new(Clock::showing(time))), ..Self::default() }
    }

    /// A store with the same rows and the same clock, and with faults of its own.
    pub fn connection(&self) -> Self {
        Self { faults: Arc::default(), ..self.clone() }
    }

    /// Makes each request take effect only after `delay`. As with a real server, a request takes effect even if its
    /// member has given up or has crashed meanwhile.
    pub fn slow_down(&self, delay: Duration) {
        self.faults.lock().delay = delay;
    }

    /// Refuses every request, as a server does that is down.
    pub fn fail(&self) {
        self.faults.lock().is_failing = true;
    }

    /// Applies the next `count` writes of entities, and never answers them.
    pub fn lose_answers(&self, count: usize) {
        self.faults.lock().answers_to_lose = count;
    }

    /// Ends the effects of [`slow_down`](Self::slow_down), [`fail`](Self::fail) and
    /// [`lose_answers`](Self::lose_answers).
    pub fn repair(&self) {
        *self.faults.lock() = Faults::default();
    }

    /// Copies all rows.
    pub fn back_up(&self) -> Backup {
        Backup(self.table.lock().clone())
    }

    /// Replaces all rows by those of a backup.
    pub fn restore(&self, backup: &Backup) {
        self.table.lock().clone_from(&backup.0);
    }

    /// The number of rows, with the empty rows and the library's own row.
    pub fn rows(&self) -> usize {
        self.table.lock().row_count()
    }

    /// The number of stored messages and reminders, with the parked messages.
    pub fn messages(&self) -> usize {
        self.table.lock().messages.len()
    }

    /// The number of idempotency keys that are kept.
    pub fn keys(&self) -> usize {
        self.table.lock().key_count()
    }

    /// The stored [summary](crate::Durable::summary) of an entity, as JSON. For a singleton, give an empty identity.
    pub fn summary(&self, kind: &str, identity: &str) -> Option<String> {
        let table = self.table.lock();
        let find =
            |identity: Option<&str>| table.summary(&Name::new(kind, identity).key).map(|it| it.to_string());
        find(Some(identity)).or_else(|| find(None).filter(|_| identity.is_empty()))
    }

    async fn request<T: Send + 'static>(
        &self,
        apply: impl FnOnce(&mut Table, SystemTime) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let Faults { delay, is_failing, .. } = *self.faults.lock();
        if is_failing {
            return Err(StoreError::unavailable("the store in memory has been told to fail"));
        }
        let store: Self = self.clone();
        let apply = move || apply(&mut store.table.lock(), store.now());
        if delay.is_zero() {
            return Ok(apply());
        }
        let delayed = tokio::spawn(async move {
            sleep(delay).await;
            apply()
        });
        delayed.await.map_err(StoreError::unavailable)
    }

    fn loses_answer(&self) -> bool {
        let left: &mut usize = &mut self.faults.lock().answers_to_lose;
        left.checked_sub(1).map(|fewer| *left = fewer).is_some()
    }
}

impl Store for Memory {
    async fn open(&self) -> Result<(), StoreError> {
        self.request(|_, _| ()).await
    }

    async fn claim(&self, claims: &[Claim]) -> Result<Vec<bool>, StoreError> {
        let claims: Vec<Claim> = claims.to_vec();
        self.request(move |table, now| claims.iter().map(|claim| table.claim(claim, now)).collect()).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Dated<Vec<Option<Row>>>, StoreError> {
        let keys: Vec<Key> = keys.to_vec();
        self.request(move |table, now| Dated { now, value: keys.iter().map(|key| table.read(key)).collect() })
            .await
    }

    async fn write(&self, writes: &[Write]) -> Result<Vec<bool>, StoreError> {
        let is_of_entities: bool = writes.iter().any(|write| write.key != Name::of_header().key);
        let writes: Vec<Write> = writes.to_vec();
        let applied: Vec<bool> = self.request(move |table, now| table.write(&writes, now)).await??;
        if is_of_entities && self.loses_answer() {
            return pending().await;
        }
        Ok(applied)
    }

    async fn read_messages(&self, receivers: &[Key], limit: usize) -> Result<Dated<Vec<Page>>, StoreError> {
        let receivers: Vec<Key> = receivers.to_vec();
        self.request(move |table, now| Dated { now, value: table.messages.read(&receivers, limit) }).await
    }

    async fn move_messages(&self, moves: &[Move]) -> Result<Vec<bool>, StoreError> {
        let moves: Vec<Move> = moves.to_vec();
        self.request(move |table, _| moves.iter().map(|change| table.messages.apply_move(change)).collect())
            .await
    }

    async fn scan(&self, scan: &Scan) -> Result<Dated<Scanned>, StoreError> {
        let scan: Scan = scan.clone();
        self.request(move |table, now| Dated { now, value: table.scan(&scan, now) }).await
    }

    async fn inspect(&self, after: Option<Place>, limit: usize) -> Result<Inspection, StoreError> {
        self.request(move |table, _| table.messages.inspect(after, limit)).await
    }

    async fn read_keys(&self, queries: &[KeyQuery]) -> Result<Vec<KeyAnswer>, StoreError> {
        let queries: Vec<KeyQuery> = queries.to_vec();
        self.request(move |table, now| queries.iter().map(|query| table.read_key(query, now)).collect()).await
    }

    async fn remove_expired(&self, limit: usize) -> Result<usize, StoreError> {
        self.request(move |table, now| table.remove_expired(limit, now)).await
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").field("rows", &self.rows()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Backup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backup").field("rows", &self.0.row_count()).finish_non_exhaustive()
    }
}
