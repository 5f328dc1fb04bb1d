//! Makes the requests to the store, with deadlines, delays after failures, metrics and spans.

use std::{
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};
use tracing::{Instrument, Span};

use super::clock::StoreClock;
use crate::{
    runtime::describe_panic,
    store::{
        AnyStore, Claim, Dated, Inspection, Key, KeyAnswer, KeyQuery, Move, Page, Row, Scan, Scanned,
        StoreError, Write,
    },
    time::Backoff,
};

/// The deadline of a request doubles each time that it passes, so that even a slow store gets a large batch done.
const DEADLINES: Backoff = Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(60) };
/// The longest delay is short, because a member has only a few lanes, and service has to be back soon after the store.
const DELAYS: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_millis(400) };

/// The most messages that are read for one receiver at a time.
const PAGE: usize = 128;

pub(super) struct Requests {
    clock: StoreClock,
    store: Box<dyn AnyStore>,
    cluster: Arc<str>,
    /// How many requests have failed so far.
    pub failures: AtomicU64,
    /// For each [`Operation`], how many milliseconds its last successful request took.
    last_millis: [AtomicU64; Operation::ALL.len()],
    /// The last request has failed.
    is_out: AtomicBool,
    /// Notified when the monitor gets an answer again after it got none.
    pub is_back: Notify,
}

/// A series of attempts. After a failure, each method waits before it returns.
pub(super) struct Retries<'a> {
    requests: &'a Requests,
    failures: u32,
    timeouts: u32,
}

#[derive(Clone, Copy)]
enum Operation {
    Open,
    Claim,
    Read,
    Write,
    ReadMessages,
    MoveMessages,
    Scan,
    Inspect,
    ReadKeys,
    RemoveExpired,
}

impl Operation {
    const ALL: [Self; 10] = [
        Self::Open,
        Self::Claim,
        Self::Read,
        Self::Write,
        Self::ReadMessages,
        Self::MoveMessages,
        Self::Scan,
        Self::Inspect,
        Self::ReadKeys,
        Self::RemoveExpired,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Claim => "claim",
            Self::Read => "read",
            Self::Write => "write",
            Self::ReadMessages => "read_messages",
            Self::MoveMessages => "move_messages",
            Self::Scan => "scan",
            Self::Inspect => "inspect",
            Self::ReadKeys => "read_keys",
            Self::RemoveExpired => "remove_expired",
        }
    }
}

impl Requests {
    pub fn new(store: Box<dyn AnyStore>, cluster: Arc<str>) -> Self {
        let requests = Self {
            clock: StoreClock::new(Instant::now()),
            store,
            cluster,
            failures: AtomicU64::new(0),
            last_millis: Default::default(),
            is_out: AtomicBool::new(false),
            is_back: Notify::new(),
        };
        // Export the counters from the start, so that an alert sees the first event.
        for operation in Operation::ALL {
            requests.errors(operation).increment(0);
            requests.rows(operation).increment(0);
        }
        requests.rollbacks().increment(0);
        requests
    }

    /// The time by the store's clock.
    pub fn now(&self) -> SystemTime {
        self.clock.at(Instant::now())
    }

    pub fn retries(&self) -> Retries<'_> {
        Retries { requests: self, failures: 0, timeouts: 0 }
    }

    pub fn rollbacks(&self) -> metrics::Counter {
        metrics::counter!("ractor_kube_store_rollbacks_total", "cluster" => self.cluster.clone())
    }

    fn rows(&self, operation: Operation) -> metrics::Counter {
        let cluster: Arc<str> = self.cluster.clone();
        metrics::counter!("ractor_kube_store_rows_total", "cluster" => cluster, "operation" => operation.name())
    }

    fn errors(&self, operation: Operation) -> metrics::Counter {
        let cluster: Arc<str> = self.cluster.clone();
        metrics::counter!("ractor_kube_store_errors_total", "cluster" => cluster, "operation" => operation.name())
    }

    pub async fn open(&self, limit: Duration) -> Result<(), StoreError> {
        self.send(Operation::Open, limit, self.store.open()).await
    }

    pub async fn claim(&self, claims: &[Claim], limit: Duration) -> Result<Vec<bool>, StoreError> {
        self.send(Operation::Claim, limit, one_each(claims, self.store.claim(claims))).await
    }

    pub async fn read(&self, keys: &[Key], limit: Duration) -> Result<Vec<Option<Row>>, StoreError> {
        self.send(Operation::Read, limit, one_each(keys, self.dated(self.store.read(keys)))).await
    }

    pub async fn write(&self, writes: &[Write], limit: Duration) -> Result<Vec<bool>, StoreError> {
        self.send(Operation::Write, limit, one_each(writes, self.store.write(writes))).await
    }

    pub async fn scan(&self, scan: &Scan, limit: Duration) -> Result<Scanned, StoreError> {
        self.send(Operation::Scan, limit, self.dated(self.store.scan(scan))).await
    }

    pub async fn count_messages(&self, limit: Duration) -> Result<Inspection, StoreError> {
        self.send(Operation::Inspect, limit, self.store.inspect(None, 0)).await
    }

    /// Sets the clock by the answer.
    async fn dated<T>(&self, request: BoxFuture<'_, Result<Dated<T>, StoreError>>) -> Result<T, StoreError> {
        let sent = Instant::now();
        let Dated { now, value } = request.await?;
        self.clock.observe(now, sent, Instant::now());
        Ok(value)
    }

    pub async fn remove_expired(&self, count: usize, limit: Duration) -> Result<usize, StoreError> {
        self.send(Operation::RemoveExpired, limit, self.store.remove_expired(count)).await
    }

    async fn send<T>(
        &self,
        operation: Operation,
        limit: Duration,
        request: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let began = Instant::now();
        let last_millis: &AtomicU64 = &self.last_millis[operation as usize];
        // A store that stays slow should not have each request fail first.
        let limit: Duration =
            limit.max(2 * Duration::from_millis(last_millis.load(Relaxed))).min(DEADLINES.longest);
        let outcome: Result<T, StoreError> =
            match timeout(limit, AssertUnwindSafe(request).catch_unwind()).await {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(panic)) => Err(StoreError::unavailable(describe_panic(panic))),
                Err(_) => Err(StoreError::unavailable(format_args!(
                    "the store gave no answer within {limit:?}; check its address, the network and its load"
                ))),
            };
        let cluster: Arc<str> = self.cluster.clone();
        metrics::histogram!("ractor_kube_store_seconds", "cluster" => cluster, "operation" => operation.name())
            .record(began.elapsed());
        if let Err(error) = &outcome {
            self.errors(operation).increment(1);
            self.failures.fetch_add(1, Relaxed);
            tracing::debug!(%error, operation = operation.name(), "a request to the store has failed");
        } else {
            last_millis.store(began.elapsed().as_millis() as u64, Relaxed);
        }
        outcome
    }

    /// Logs the beginning and the end of an outage of the entities' requests.
    fn note(&self, error: Option<&StoreError>) {
        match (self.is_out.swap(error.is_some(), Relaxed), error) {
            (false, Some(error)) => tracing::warn!(%error, "the store fails; durable entities wait for it"),
            (true, None) => tracing::info!("the store works again"),
            _ => {}
        }
    }
}

async fn one_each<T, R>(
    rows: &[T],
    request: impl Future<Output = Result<Vec<R>, StoreError>>,
) -> Result<Vec<R>, StoreError> {
    let results: Vec<R> = request.await?;
    if results.len() != rows.len() {
        return Err(StoreError::unavailable("the store does not give one result for each row"));
    }
    Ok(results)
}

impl Retries<'_> {
    pub async fn claim(&mut self, claims: &[Claim]) -> Result<Vec<bool>, StoreError> {
        let span: Span = tracing::info_span!(parent: None, "store claim", rows = claims.len());
        self.attempt(Operation::Claim, claims, self.requests.store.claim(claims).instrument(span)).await
    }

    /// A read changes nothing, so no error counts as a rejection.
    pub async fn read(&mut self, keys: &[Key]) -> Result<Vec<Option<Row>>, StoreError> {
        let span: Span = tracing::info_span!(parent: None, "store read", rows = keys.len());
        let read = self.requests.dated(self.requests.store.read(keys)).instrument(span);
        self.attempt(Operation::Read, keys, read.map_err(StoreError::unavailable)).await
    }

    pub async fn write(&mut self, writes: &[Write]) -> Result<Vec<bool>, StoreError> {
        let span: Span = tracing::info_span!(parent: None, "store write", rows = writes.len());
        self.attempt(Operation::Write, writes, self.requests.store.write(writes).instrument(span)).await
    }

    pub async fn read_messages(&mut self, receivers: &[Key]) -> Result<Vec<Page>, StoreError> {
        let read = self.requests.dated(self.requests.store.read_messages(receivers, PAGE));
        self.attempt(Operation::ReadMessages, receivers, read.map_err(StoreError::unavailable)).await
    }

    pub async fn move_messages(&mut self, moves: &[Move]) -> Result<Vec<bool>, StoreError> {
        let request = self.requests.store.move_messages(moves);
        self.attempt(Operation::MoveMessages, moves, request.map_err(StoreError::unavailable)).await
    }

    pub async fn read_keys(&mut self, queries: &[KeyQuery]) -> Result<Vec<KeyAnswer>, StoreError> {
        self.attempt(
            Operation::ReadKeys,
            queries,
            self.requests.store.read_keys(queries).map_err(StoreError::unavailable),
        )
        .await
    }

    fn limit(&self) -> Duration {
        DEADLINES.delay(self.timeouts + 1)
    }

    async fn attempt<R, T>(
        &mut self,
        operation: Operation,
        rows: &[R],
        request: impl Future<Output = Result<Vec<T>, StoreError>>,
    ) -> Result<Vec<T>, StoreError> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let began = Instant::now();
        let outcome: Result<Vec<T>, StoreError> = tokio::select! {
            biased;
            outcome = self.requests.send(operation, self.limit(), one_each(rows, request)) => outcome,
            // This attempt may be waiting out a long deadline on a dead connection.
            () = self.requests.is_back.notified(), if self.timeouts > 0 => {
                return Err(StoreError::unavailable("the request began during an outage"));
            }
        };
        let outage: Option<&StoreError> = outcome.as_ref().err().filter(|error| !error.is_rejection());
        self.requests.note(outage);
        if outage.is_some() {
            self.timeouts += u32::from(began.elapsed() >= self.limit());
            self.failures = self.failures.saturating_add(1);
            sleep(DELAYS.delay(self.failures)).await;
        } else if outcome.is_ok() {
            self.requests.rows(operation).increment(rows.len() as u64);
        }
        outcome
    }
}
