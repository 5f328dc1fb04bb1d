//! The harness for tests and benchmarks that need a real API server. `integration/run` starts them.

mod bank;
mod bed;
mod counter;
pub mod http;
mod load;
pub mod network;
mod postgres;
mod process;
pub mod proxy;
mod server;
mod tap;
pub mod tls;
pub mod tunnel;

use std::time::Duration;

pub use bank::{Bank, deposit};
pub use bed::{Bed, LEASE_VERBS, POD_VERBS, SECRET};
pub use counter::Counter;
pub use load::{Call, History, Load, count_clean_moves};
pub use postgres::{Database, PASSWORD, PgBouncer, PostgresServer, Sql, postgres_program};
pub use process::{Process, freeze, program, signal, wrapped};
use ractor_kube::{Event, Events};
pub use server::{Server, asset, free_port};
pub use tap::{Caught, Stop, Tap};
use tokio::time::{Instant, sleep, timeout};

/// How long any condition is waited for. It only bounds a failing test.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value. Its last error is shown if it never does.
pub async fn eventually<T>(patience: Duration, mut probe: impl AsyncFnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    loop {
        match probe().await {
            Ok(value) => return value,
            Err(why) => assert!(began.elapsed() < patience, "still, after {patience:?}: {why}"),
        }
        sleep((began.elapsed() / 20).clamp(Duration::from_millis(10), Duration::from_millis(500))).await;
    }
}

/// Makes a condition the result of a probe.
pub fn ensure(holds: bool, otherwise: impl std::fmt::Debug) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("{otherwise:?}")) }
}

/// The next event in short, such as `joined a up`, `left a crashed` or `stale 503`.
pub async fn next(events: &mut Events) -> String {
    match timeout(PATIENCE, events.recv()).await.expect("no event came").expect("the stream ended") {
        Event::Joined(member) => format!("joined {} {}", member.pod(), member.status()),
        Event::Changed(member) => format!("changed {} {}", member.pod(), member.status()),
        Event::Left(member, reason) => format!("left {} {reason}", member.pod()),
        Event::Stale(error) => error.status().map_or("stale".into(), |status| format!("stale {status}")),
        other => other.to_string(),
    }
}

/// Asserts that exactly these events come next.
pub async fn expect(events: &mut Events, expected: &[&str]) {
    for (index, wanted) in expected.iter().enumerate() {
        assert_eq!(next(events).await, *wanted, "event {index} of {expected:?}");
    }
}

/// The changes from now on, without the replay of the present members.
pub async fn changes(cluster: &ractor_kube::Cluster) -> Events {
    let mut events = cluster.events();
    while next(&mut events).await != "synced" {}
    events
}
