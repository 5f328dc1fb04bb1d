//! Calls to counters through several members, and a record of their answers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{
    sync::RwLock,
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{Counter, PATIENCE, ensure, eventually, http};

/// The members that take calls. A call holds the lock, so a member is removed only between calls.
type Gateways = Arc<RwLock<BTreeMap<String, kube::Client>>>;

/// One call that has ended.
#[derive(Clone, Debug)]
pub struct Call {
    /// When it was sent.
    pub sent: Instant,
    /// When its outcome came.
    pub ended: Instant,
    /// The answer, or the error.
    pub outcome: Result<Value, String>,
}

/// The calls to each path, in the order in which they ended.
pub type History = BTreeMap<String, Vec<Call>>;

/// Asserts that no call has failed and that no two activations or terms have overlapped, and returns how often an
/// answer came from another pod than the answer before it.
pub fn count_clean_moves(history: &History) -> usize {
    let mut moves = 0;
    for (path, calls) in history {
        let answers: Vec<&Value> = calls.iter().map(|call| call.outcome.as_ref().expect(path)).collect();
        for [last, next] in answers.array_windows() {
            assert!(may_follow(last, next), "{path} answered {next} after {last}");
            moves += usize::from(last["pod"] != next["pod"]);
        }
    }
    moves
}

/// An answer comes from the same activation or term as the last answer, or else from a new one with a higher token.
/// If two ran at once, calls through different members would go back and forth between them.
fn may_follow(last: &Value, next: &Value) -> bool {
    let last_count = last["count"].as_u64();
    let next_count = next["count"].as_u64();
    if last["token"] == next["token"] {
        last["pod"] == next["pod"] && next_count == last_count.map(|count| count + 1)
    } else {
        next["token"].as_u64() > last["token"].as_u64() && next_count.is_none_or(|count| count == 1)
    }
}

/// One caller for each path. Each goes through the members in turn, and waits for its last call.
pub struct Load {
    gateways: Gateways,
    history: Arc<Mutex<History>>,
    callers: JoinSet<()>,
}

impl Load {
    /// Starts calling the coordinator and these identities through these members, with a pause after each call.
    pub fn start<'a>(
        counters: impl IntoIterator<Item = &'a Counter>,
        identities: &[String],
        pause: Duration,
    ) -> Self {
        let clients = counters.into_iter().map(|counter| (counter.pod.clone(), counter.client.clone()));
        let gateways = Arc::new(RwLock::new(clients.collect()));
        let history = Arc::default();
        let mut load = Self { gateways, history, callers: JoinSet::new() };
        let paths = identities.iter().map(|identity| ("POST", format!("/counters/{identity}")));
        for (method, path) in paths.chain([("GET", "/coordinator".into())]) {
            load.callers.spawn(call(method, path, pause, load.gateways.clone(), load.history.clone()));
        }
        load
    }

    /// Calls through this member too.
    pub async fn add(&self, counter: &Counter) {
        self.gateways.write().await.insert(counter.pod.clone(), counter.client.clone());
    }

    /// Stops calling through this member, as a Service does before a pod gets SIGTERM.
    pub async fn remove(&self, counter: &Counter) {
        self.gateways.write().await.remove(&counter.pod);
    }

    /// Waits until every caller has made `count` more calls.
    pub async fn run_for(&self, count: usize) {
        let made = || self.history.lock().values().map(Vec::len).collect::<Vec<usize>>();
        eventually(PATIENCE, async || ensure(made().len() == self.callers.len(), made())).await;
        let before = made();
        let done = || made().iter().zip(&before).all(|(now, before)| *now >= before + count);
        eventually(2 * PATIENCE, async || ensure(done(), made())).await;
    }

    /// The calls so far.
    pub fn history(&self) -> History {
        self.history.lock().clone()
    }

    /// Ends the load once the calls under way have ended.
    pub async fn finish(mut self) -> History {
        let _idle = self.gateways.write().await;
        self.callers.shutdown().await;
        self.history()
    }
}

async fn call(
    method: &'static str,
    path: String,
    pause: Duration,
    gateways: Gateways,
    history: Arc<Mutex<History>>,
) {
    for turn in 0_usize.. {
        let gateways = gateways.read().await;
        let sent = Instant::now();
        let client = gateways.values().nth(turn % gateways.len()).unwrap();
        let outcome = http::json(client, method, &path, &Value::Null).await;
        history.lock().entry(path.clone()).or_default().push(Call { sent, ended: Instant::now(), outcome });
        drop(gateways);
        sleep(pause).await;
    }
}
