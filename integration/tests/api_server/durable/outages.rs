//! A PostgreSQL that dies, goes back in time, or loses its synchronous standby.

use std::{cell::Cell, time::Duration};

use futures::future::join_all;
use integration::*;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::Branch;

#[tokio::test]
async fn postgres_is_killed_under_load_and_every_transfer_counts_once() {
    let server = PostgresServer::start("").await;
    let branch = Branch::start(&server).await;
    let banks = [&branch.a, &branch.b, &branch.c];
    let is_done = Cell::new(false);
    let answered: [Cell<Option<Instant>>; 12] = Default::default();
    let customers = answered.iter().enumerate().map(async |(customer, answered)| {
        let account = format!("account-{customer}");
        let opening = 1_000_000;
        assert_eq!(branch.b.deposit(&account, opening).await.unwrap(), Ok(opening));
        let mut sent = 0;
        while !is_done.get() {
            sent += 1;
            // A call that reaches its deadline has run, and is stored once the server is back.
            let transfer = json!({"to": format!("heir-{customer}"), "cents": 1});
            match banks[sent as usize % 3].post(&format!("{account}/transfer"), transfer).await.unwrap() {
                Ok(funds) => {
                    assert_eq!(funds["cents"], opening - sent);
                    answered.set(Some(Instant::now()));
                }
                Err(error) => crate::assert_says(error, &["503", "deadline"]),
            }
            sleep(Duration::from_millis(5)).await;
        }
        [(account, opening - sent), (format!("heir-{customer}"), sent)]
    });
    let until_all_are_served = async || {
        let since = Some(Instant::now());
        eventually(PATIENCE, async || ensure(answered.iter().all(|it| it.get() > since), &answered)).await;
    };
    let faults = async {
        for _ in 0..3 {
            until_all_are_served().await;
            server.kill().await;
            for bank in banks {
                eventually(PATIENCE, async || ensure(bank.metric(&["store_up"]).await == 0.0, "still up"))
                    .await;
                assert_eq!(bank.get("/readyz").await.0, 200);
            }
            server.launch().await;
            let back = Instant::now();
            until_all_are_served().await;
            println!("measured: every account was served {:.2?} after PostgreSQL was back", back.elapsed());
        }
        is_done.set(true);
    };
    let balances = tokio::join!(join_all(customers), faults).0;
    branch.until_delivered().await;
    for (account, cents) in balances.into_iter().flatten() {
        branch.assert_balance(&account, cents, &banks).await;
    }
    for bank in banks {
        assert_eq!(bank.metric(&["store_rollbacks_total"]).await, 0.0);
        assert!(bank.metric(&["store_errors_total"]).await > 0.0);
    }
}

#[tokio::test]
async fn after_a_restore_running_entities_load_again_and_the_alerts_metric_rises() {
    let server = PostgresServer::start("").await;
    let branch = Branch::start(&server).await;
    let account = branch.account_of_a().await;
    assert_eq!(branch.b.deposit(&account, 1).await.unwrap(), Ok(1));
    server.kill().await;
    server.back_up().await;
    server.launch().await;
    assert_eq!(branch.b.deposit(&account, 10).await.unwrap(), Ok(11));

    server.kill().await;
    server.restore();
    server.launch().await;
    eventually(PATIENCE, async || {
        ensure(branch.a.metric(&["store_rollbacks_total"]).await > 0.0, "no alert")
    })
    .await;
    branch.a.process.logs("the store has lost writes").await;
    branch.assert_balance(&account, 1, &[&branch.a, &branch.b]).await;
    assert_eq!(branch.b.deposit(&account, 100).await.unwrap(), Ok(101));
}

#[tokio::test]
async fn a_commit_that_stopped_waiting_for_its_standby_is_written_again_before_it_is_acknowledged() {
    // The server reports such a commit only by a warning, which this setting would hide.
    let server = PostgresServer::start("client_min_messages = error").await;
    let bed = Bed::real().await;
    let database = server.database().await;
    let bank = Bank::start(&bed, "a", &database.url()).await;
    assert_eq!(bank.deposit("ann", 1).await.unwrap(), Ok(1));
    let sql = database.sql().await;
    let set_standby = async |name: &str| {
        sql.run(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'")).await;
        sql.run("SELECT pg_reload_conf()").await;
    };
    set_standby("absent").await;
    // Another session's commit shows when the setting is in force.
    let other = database.sql().await;
    let probe = async {
        loop {
            other.run("CREATE TABLE probe (); DROP TABLE probe").await;
        }
    };
    tokio::select! {
        () = sql.until("SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'SyncRep'", "t") => {}
        () = probe => {}
    }

    let row = "FROM ractor_kube_entities WHERE identity = 'ann'";
    let waiting = format!(
        "FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND strpos(query, (SELECT encode(key, 'base64') {row})) > 0"
    );
    let call = bank.deposit("ann", 10);
    sql.until(&format!("SELECT bool_or(pg_cancel_backend(pid)) {waiting}"), "t").await;
    sql.until(&format!("SELECT summary->'cents' {row}"), "11").await;
    sql.until(&format!("SELECT count(*) {waiting}"), "1").await;
    assert!(!call.is_finished());
    set_standby("").await;
    assert_eq!(call.await.unwrap(), Ok(11));
}
