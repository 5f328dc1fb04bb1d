//! Deletion, expiry, summaries, and the rows that reads leave behind.

use std::time::Duration;

use futures::future::join_all;
use ractor::ActorProcessingErr;
use ractor_kube::{Durable, Kind, Request, Turn};

use crate::*;

/// The library's own row.
const HEADER: usize = 1;

#[tokio::test(start_paused = true)]
async fn reads_and_deleted_entities_leave_no_rows_even_after_a_crash() {
    let bank = Bank::default();
    let host = bank.host("a").await;
    let ann = host.cluster.entity(ACCOUNT, "ann");
    assert_eq!((ann.call(Exists).await, ann.call(Deposit(5)).await), (Ok(false), Ok(5)));
    assert_eq!((ann.call(Exists).await, ann.call(Close).await), (Ok(true), Ok(5)));
    assert_eq!((ann.call(Exists).await, ann.call(Balance).await), (Ok(false), Ok(0)));
    assert_eq!(bank.store.summary("account", "ann"), None);
    let read_many =
        async || join_all((0..50).map(async |it| balance(&host.cluster, &it.to_string()).await)).await;
    read_many().await;
    deposit(&host.cluster, "bob", 1).await.unwrap();
    assert_eq!(bank.store.rows(), HEADER + 52);
    sleep(seconds(80)).await;
    assert_eq!(bank.store.rows(), HEADER + 2, "the deleted entity's receipt may still be needed");

    read_many().await;
    host.pod.crash().await;
    let next = bank.host("b").await;
    sleep(seconds(3620)).await;
    assert_eq!((bank.store.rows(), balance(&next.cluster, "bob").await), (HEADER + 1, 1));
}

#[tokio::test(start_paused = true)]
async fn an_entity_that_has_only_read_for_hours_can_still_write() {
    let host = Bank::default().host_with("a", |builder| builder.keep_running(ACCOUNT, ["ann"])).await;
    sleep(seconds(3700)).await;
    assert_eq!(deposit(&host.cluster, "ann", 1).await, Ok(1));
}

const VISITS: Kind<u64, u64> = Kind::new("visits").idle_timeout(Duration::from_secs(1000));

struct Visits;

impl Durable for Visits {
    type Msg = Request<u64, u64>;
    type State = u64;
    const EXPIRES_AFTER: Option<Duration> = Some(Duration::from_secs(100));

    async fn handle(
        &mut self,
        _: &mut Turn<Self::Msg>,
        request: Self::Msg,
        total: &mut u64,
    ) -> Result<(), ActorProcessingErr> {
        request.respond(|count| {
            *total += count;
            *total
        });
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn state_expires_after_its_last_change_whether_or_not_its_entity_runs() {
    let bank = Bank::default();
    let register = |builder: Builder| builder.durable(VISITS, |_| Visits);
    let host = bank.host_with("a", register).await;
    let visit = async |cluster: &Cluster, count| cluster.entity(VISITS, "page").call(count).await.unwrap();
    for (wait, count, total) in [(0, 1, 1), (90, 1, 2), (90, 0, 2), (11, 0, 0), (0, 3, 3), (200, 1, 1)] {
        sleep(seconds(wait)).await;
        assert_eq!(visit(&host.cluster, count).await, total);
    }

    host.pod.crash().await;
    let next = bank.host_with("b", register).await;
    assert_eq!(visit(&next.cluster, 0).await, 1);
    bank.store.skip(seconds(100)).await;
    sleep(seconds(11)).await;
    assert_eq!(bank.store.rows(), HEADER + 1, "the row keeps its receipts for an hour");
    bank.store.skip(seconds(3600)).await;
    sleep(seconds(11)).await;
    assert_eq!((bank.store.rows(), visit(&next.cluster, 0).await), (HEADER, 0));
}

#[tokio::test(start_paused = true)]
async fn any_identity_has_a_row_of_its_own_and_a_summary_has_no_zero_byte() {
    let bank = Bank::default();
    let host = bank.host("a").await;
    let longest = "é".repeat(32 << 10);
    let identities = ["", "a\0", "a\u{fffd}", "header", &longest];
    for (cents, identity) in (1..).zip(identities) {
        deposit(&host.cluster, identity, cents).await.unwrap();
    }
    host.cluster.entity(ACCOUNT, "").call(Note("a\0b \\u0000".into())).await.unwrap();
    assert_eq!(bank.store.summary("account", "").unwrap(), "{\"cents\":1,\"note\":\"a\u{fffd}b \\\\u0000\"}");
    host.pod.crash().await;
    let next = bank.host("b").await;
    assert_eq!(join_all(identities.map(|identity| balance(&next.cluster, identity))).await, [1, 2, 3, 4, 5]);
}
