//! The store's slow chores: clearing what has expired, and counting the messages. A failure only leaves work for a later round.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

use super::{Storage, batches::BATCH_ROWS};
use crate::store::{Inspection, Write};

const PERIOD: Duration = Duration::from_secs(10);
const DEADLINE: Duration = Duration::from_secs(10);

/// One host does the chores that concern the whole store. `is_first_host` says whether this member is that host.
pub(super) async fn run(storage: &Storage, cluster: Arc<str>, is_first_host: impl Fn() -> bool) {
    show(&cluster, &Inspection::default());
    loop {
        sleep(PERIOD).await;
        if storage.is_admitted() {
            release_empty_rows(storage).await;
        }
        let counts: Inspection = if storage.is_admitted() && is_first_host() {
            let Ok(counts) = storage.requests.count_messages(DEADLINE).await else { continue };
            counts
        } else {
            Inspection::default()
        };
        show(&cluster, &counts);
        // Even a long queue of expired rows must not keep the counts from being renewed.
        let until: Instant = Instant::now() + PERIOD * 6;
        while storage.is_admitted()
            && is_first_host()
            && storage.requests.remove_expired(BATCH_ROWS, DEADLINE).await == Ok(BATCH_ROWS)
            && Instant::now() < until
        {}
    }
}

fn show(cluster: &Arc<str>, counts: &Inspection) {
    for (stage, count) in [("ready", counts.ready), ("parked", counts.parked)] {
        metrics::gauge!("ractor_kube_stored_messages", "cluster" => cluster.clone(), "stage" => stage)
            .set(count as f64);
    }
}

/// Lets the store remove the empty rows of actors that have stopped.
async fn release_empty_rows(storage: &Storage) {
    while storage.releases.len() > 0 {
        let mut writes: Vec<Write> = storage.releases.next(|write| Some((write, 0))).await;
        // Only an identity's last activation can still have its fence on the row.
        writes.reverse();
        writes.sort_by_key(|write| write.key);
        writes.dedup_by_key(|write| write.key);
        if storage.requests.write(&writes, DEADLINE).await.is_err() {
            return;
        }
    }
}
