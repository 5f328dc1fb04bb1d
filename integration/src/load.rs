//! Calls to counters through several members, and the checks on their answers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::{sync::RwLock, task::JoinSet, time::sleep};

use crate::{Counter, PATIENCE, ensure, eventually, http};

const IDENTITIES: usize = 24;
const PAUSE: Duration = Duration::from_millis(40);

/// The members that take calls. A call holds the lock, so a member is removed only between calls.
type Gateways = Arc<RwLock<BTreeMap<String, kube::Client>>>;
/// The outcomes of the calls to each path, in order.
type History = BTreeMap<String, Vec<Result<Value, String>>>;

/// One caller for each identity and one for the coordinator. Each goes through the members in turn.
pub struct Load {
    gateways: Gateways,
    history: Arc<Mutex<History>>,
    callers: JoinSet<()>,
}

impl Load {
    /// Starts calling through these members.
    pub fn start<'a>(counters: impl IntoIterator<Item = &'a Counter>) -> Self {
        let clients = counters.into_iter().map(|counter| (counter.pod.clone(), counter.client.clone()));
        let (gateways, history) = (Arc::new(RwLock::new(clients.collect())), Arc::default());
        let mut load = Self { gateways, history, callers: JoinSet::new() };
        let paths = (0..IDENTITIES).map(|identity| ("POST", format!("/counters/{identity}")));
        for (method, path) in paths.chain([("GET", "/coordinator".into())]) {
            load.callers.spawn(call(method, path, load.gateways.clone(), load.history.clone()));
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
        eventually(PATIENCE, async || ensure(done(), made())).await;
    }

    /// Ends the load. Asserts that no call failed and that no two activations or terms overlapped.
    /// Returns how many calls there were, and how many found their counter on another pod.
    pub async fn finish(mut self) -> (usize, usize) {
        let _idle = self.gateways.write().await;
        self.callers.shutdown().await;
        let (mut calls, mut moves): (usize, usize) = (0, 0);
        for (path, outcomes) in self.history.lock().iter() {
            let answers: Vec<&Value> = outcomes.iter().map(|outcome| outcome.as_ref().unwrap()).collect();
            for [last, next] in answers.array_windows() {
                assert!(may_follow(last, next), "{path} answered {next} after {last}");
                moves += usize::from(last["pod"] != next["pod"]);
            }
            calls += answers.len();
        }
        (calls, moves)
    }
}

/// An answer comes from the same activation or term as the last one, or else from a new one. If two
/// ran at once, calls through different members would go back and forth between them.
fn may_follow(last: &Value, next: &Value) -> bool {
    let number = |answer: &Value, field: &str| answer[field].as_u64().unwrap();
    match (last["pod"] == next["pod"], next.get("count").is_some()) {
        (same_pod, true) => next["count"] == 1 || (same_pod && next["count"] == number(last, "count") + 1),
        (same_pod, false) => number(next, "token") >= number(last, "token") + u64::from(!same_pod),
    }
}

async fn call(method: &'static str, path: String, gateways: Gateways, history: Arc<Mutex<History>>) {
    for turn in 0_usize.. {
        let gateways = gateways.read().await;
        let client = gateways.values().nth(turn % gateways.len()).unwrap();
        let outcome = http::json(client, method, &path, &Value::Null).await;
        history.lock().entry(path.clone()).or_default().push(outcome);
        drop(gateways);
        sleep(PAUSE).await;
    }
}
