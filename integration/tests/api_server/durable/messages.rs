//! Transfers, reminders and idempotency keys, and the operator's view of messages that fail.

use std::{cell::Cell, time::Duration};

use futures::future::join_all;
use integration::*;
use ractor::ActorProcessingErr;
use ractor_kube::{Cluster, Durable, Kind, Request, Schedule, Turn, store::Postgres};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Branch;
use crate::{assert_says, plugin::plugin};

#[tokio::test]
async fn a_key_gives_the_same_answer_through_any_member_even_after_a_refusal_and_a_crash() {
    let mut branch = Branch::start(PostgresServer::shared().await).await;
    let account = branch.account_of_a().await;
    let path = format!("{account}/transfer");
    let transfer = |cents: u64| json!({"to": "heir", "cents": cents});
    let refused = branch.b.post_with_key(&path, "first", transfer(5)).await;
    assert_eq!(refused, (409, json!({"error": "the account has too little"})));
    assert_eq!(branch.b.deposit(&account, 20).await.unwrap(), Ok(20));
    let paid = (200, json!({"cents": 15}));
    let banks = [&branch.a, &branch.b, &branch.c];
    assert_eq!(
        join_all(banks.map(|bank| bank.post_with_key(&path, "second", transfer(5)))).await,
        vec![paid.clone(); 3]
    );

    branch.a.process.kill().await;
    assert_eq!(branch.c.post_with_key(&path, "first", transfer(5)).await, refused);
    assert_eq!(branch.c.post_with_key(&path, "\"second\"", transfer(5)).await, paid);
    for (key, words) in [("second", "another message"), ("", "empty")] {
        let (status, body) = branch.c.post_with_key(&path, key, transfer(6)).await;
        assert_says(format!("{status} {body}"), &["422", words]);
    }
    for _ in 0..2 {
        let later = json!({"cents": 100, "after_ms": 300});
        assert_eq!(branch.c.post_with_key("heir/later", "third", later).await, (200, json!({})));
    }
    branch.until_delivered().await;
    branch.assert_balance("heir", 105, &[&branch.b]).await;
    branch.assert_balance(&account, 15, &[&branch.b]).await;
}

#[tokio::test]
async fn a_rolling_update_fails_no_transfer() {
    let mut branch = Branch::start(PostgresServer::shared().await).await;
    let accounts: Vec<String> = (0..10).map(|number| format!("account-{number}")).collect();
    for account in &accounts {
        assert_eq!(branch.c.deposit(account, 1_000_000).await.unwrap(), Ok(1_000_000));
    }
    let is_done = Cell::new(false);
    let customers = join_all((0..accounts.len()).map(async |index| {
        let mut paid = 0;
        while !is_done.get() {
            let transfer = json!({"to": accounts[(index + 1) % accounts.len()], "cents": index + 1});
            branch.c.post(&format!("{}/transfer", accounts[index]), transfer).await.unwrap().unwrap();
            paid += index as u64 + 1;
            sleep(Duration::from_millis(20)).await;
        }
        paid
    }));
    let update = async {
        let mut new = Vec::new();
        for (old, pod) in [(&mut branch.a, "d"), (&mut branch.b, "e")] {
            new.push(Bank::start(&branch.bed, pod, &branch.database.url()).await);
            old.process.signal("TERM");
            assert!(old.process.exit().await.success());
        }
        is_done.set(true);
        new
    };
    let (paid, new) = tokio::join!(customers, update);
    branch.until_delivered().await;
    for (index, account) in accounts.iter().enumerate() {
        let received = paid[(index + accounts.len() - 1) % accounts.len()];
        branch.assert_balance(account, 1_000_000 + received - paid[index], &[&new[0]]).await;
    }
}

/// The sender's member is dead by then, so only a sweep can find the message.
#[tokio::test]
async fn a_message_that_commits_after_later_messages_have_been_handled_is_found() {
    let mut branch = Branch::start(PostgresServer::shared().await).await;
    let account = branch.account_of_a().await;
    for payer in [&account, "other"] {
        assert_eq!(branch.b.deposit(payer, 11).await.unwrap(), Ok(11));
    }
    let obstacle = branch.database.sql().await;
    obstacle
        .run(
            "CREATE FUNCTION obstruct() RETURNS trigger LANGUAGE plpgsql SET lock_timeout = 0
                 AS 'BEGIN IF NOT pg_try_advisory_xact_lock(2) THEN RETURN NEW; END IF; PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
             CREATE TRIGGER obstruct AFTER INSERT ON ractor_kube_messages FOR EACH ROW EXECUTE FUNCTION obstruct();
             SELECT pg_advisory_lock(1)",
        )
        .await;
    let _call = branch.a.post(&format!("{account}/transfer"), json!({"to": "heir", "cents": 1}));
    obstacle.until("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'", "1").await;
    branch.a.process.kill().await;
    branch.b.balance("other").await;
    branch.b.post("other/transfer", json!({"to": "heir", "cents": 10})).await.unwrap().unwrap();
    branch.b.until_balance("heir", 10).await;
    drop(obstacle);
    branch.b.until_balance("heir", 11).await;
}

const ALARM: Kind<Order, Vec<String>> = Kind::new("alarm");

#[derive(Serialize, Deserialize)]
enum Order {
    Set(String, u64),
    /// Waits until the store shows that the reminder is ready, and then cancels or replaces the reminder.
    Race(Option<String>),
    Ring(String),
    /// Sends the entity a message that fails, and then a message that rings.
    Poison,
    Fail,
    /// Deletes the entity after it has sent this other entity a message.
    PayOut(String),
    Show,
}

struct Alarm(Database);

impl Durable for Alarm {
    type Msg = Request<Order, Vec<String>>;
    type State = Vec<String>;

    async fn handle(
        &mut self,
        turn: &mut Turn<Self::Msg>,
        request: Self::Msg,
        rung: &mut Vec<String>,
    ) -> Result<(), ActorProcessingErr> {
        let me = turn.identity().to_owned();
        let (order, reply) = request.into_parts();
        match order {
            Order::Set(text, millis) => {
                turn.remind("r", Schedule::after(Duration::from_millis(millis)), Order::Ring(text))?
            }
            Order::Race(replacement) => {
                let sql = self.0.sql().await;
                while sql.run("SELECT count(*) FROM ractor_kube_messages WHERE stage = 1").await == "0" {
                    sleep(Duration::from_millis(20)).await;
                }
                // The firing reaches the mailbox within milliseconds.
                sleep(Duration::from_millis(300)).await;
                match replacement {
                    Some(text) => turn.remind("r", Schedule::after(Duration::ZERO), Order::Ring(text))?,
                    None => turn.cancel_reminder("r"),
                }
            }
            Order::Ring(text) => rung.push(text),
            Order::Poison => {
                turn.send(ALARM, &me, Order::Fail)?;
                turn.send(ALARM, &me, Order::Ring("behind".into()))?;
            }
            Order::Fail if self.0.sql().await.run("SELECT to_regclass('mended')").await.is_empty() => {
                return Err("it is \u{1b}[31mbroken".into());
            }
            Order::Fail => rung.push("mended".into()),
            Order::PayOut(heir) => {
                turn.send(ALARM, heir, Order::Ring("paid".into()))?;
                turn.delete();
            }
            Order::Show => {}
        }
        reply.send(rung.clone());
        Ok(())
    }
}

async fn alarm_host(bed: &Bed, pod: &str, database: &Database, url: &str) -> Cluster {
    bed.pod(pod).await;
    let database = database.clone();
    let builder = bed.builder(pod).port(0).mesh("the secret of this test").store(Postgres::new(url).unwrap());
    let cluster =
        builder.park_after(2).durable(ALARM, move |_| Alarm(database.clone())).join().await.unwrap();
    eventually(PATIENCE, async || ensure(cluster.health().is_ready(), cluster.health())).await;
    cluster
}

#[tokio::test]
async fn a_firing_that_waits_while_its_reminder_is_cancelled_or_replaced_does_not_fire() {
    let bed = Bed::real().await;
    let database = PostgresServer::shared().await.database().await;
    let cluster = alarm_host(&bed, "a", &database, &database.url()).await;
    let alarm = cluster.entity(ALARM, "ann");
    for replacement in [None, Some("new".into())] {
        let (set, race) = tokio::join!(biased; alarm.call(Order::Set("old".into(), 200)), alarm.call(Order::Race(replacement)));
        assert_eq!([set, race], [Ok(vec![]), Ok(vec![])]);
        database.sql().await.until("SELECT count(*) FROM ractor_kube_messages", "0").await;
    }
    assert_eq!(alarm.call(Order::Show).await.unwrap(), ["new"]);
}

/// The owner does not hear of its commit until its actor has been killed, as in a crash.
#[tokio::test]
async fn a_turn_that_pays_out_and_deletes_its_entity_pays_once() {
    let bed = Bed::real().await;
    let database = PostgresServer::shared().await.database().await;
    let tap = Tap::start(database.port).await;
    let a = alarm_host(&bed, "a", &database, &database.url_through(tap.port)).await;
    let b = alarm_host(&bed, "b", &database, &database.url()).await;
    let topology = b.wait_for(|topology| topology.hosts(ALARM.name()).count() == 2, PATIENCE).await.unwrap();
    let owned_by = |pod: &str| {
        (0..)
            .map(|it| format!("{it}"))
            .find(|it| topology.owner(ALARM.name(), it).unwrap().pod() == pod)
            .unwrap()
    };
    let payer = b.entity(ALARM, owned_by("a")).timeout(PATIENCE);
    payer.call(Order::Ring("rich".into())).await.unwrap();
    let caught = tap.catch(&["ractor_kube_send"], Stop::Answered);
    let strike = async {
        let caught = caught.await;
        drop(tap);
        bed.delete("a", 0).await;
        caught
    };
    let (reply, _caught) = tokio::join!(payer.call(Order::PayOut(owned_by("b"))), strike);
    assert_eq!(reply.unwrap(), ["rich"], "the reply is that of the first attempt");
    database.sql().await.until("SELECT count(*) FROM ractor_kube_messages", "0").await;
    assert_eq!(b.entity(ALARM, owned_by("b")).call(Order::Show).await.unwrap(), ["paid"]);
    assert!(!a.health().is_ready());
}

#[tokio::test]
async fn an_operator_lists_retries_and_deletes_parked_messages() {
    let bed = Bed::real().await;
    let database = PostgresServer::shared().await.database().await;
    let url = database.url();
    let cluster = alarm_host(&bed, "a", &database, &url).await;
    let messages =
        async |words: &[&str]| plugin(&bed, &[&["messages", "--store", &url], words].concat()).await;
    let sql = database.sql().await;
    for identity in ["ann", "bob"] {
        cluster.entity(ALARM, identity).call(Order::Poison).await.unwrap();
    }
    sql.until("SELECT string_agg(stage::text, '') FROM ractor_kube_messages", "22").await;
    assert_says(
        messages(&["list"]).await.1,
        &["ATTEMPTS", "parked", "alarm", "bob", r"it is \u{1b}[31mbroken"],
    );
    assert_eq!(messages(&["list", "-o", "name", "--kind", "other"]).await, (true, String::new()));
    let listed: Vec<Value> =
        messages(&["list", "-o", "json"]).await.1.lines().map(|it| it.parse().unwrap()).collect();
    let id = listed.iter().find(|message| message["identity"] == "bob").unwrap()["id"].as_str().unwrap();

    assert_eq!(
        messages(&["delete", &format!("{}\r", id.to_uppercase())]).await,
        (true, format!("{id} deleted"))
    );
    assert!(!messages(&["delete", id]).await.0 && !messages(&["delete"]).await.0);
    sql.run("CREATE TABLE mended ()").await;
    assert_says(messages(&["retry", "--parked"]).await.1, &["retried"]);
    sql.until("SELECT count(*) FROM ractor_kube_messages", "0").await;
    assert_eq!(cluster.entity(ALARM, "ann").call(Order::Show).await.unwrap(), ["behind", "mended"]);
    assert_eq!(cluster.entity(ALARM, "bob").call(Order::Show).await.unwrap(), ["behind"]);
}

#[tokio::test]
async fn the_metrics_show_a_backlog_that_delays_no_other_account() {
    let bed = Bed::real().await;
    let database = PostgresServer::shared().await.database().await;
    let bank = Bank::start(&bed, "a", &database.url()).await;
    for (account, cents) in [("full", u64::MAX), ("payer", 100)] {
        assert_eq!(bank.deposit(account, cents).await.unwrap(), Ok(cents));
    }
    for to in ["full", "full", "full", "heir"] {
        bank.post("payer/transfer", json!({"to": to, "cents": 1})).await.unwrap().unwrap();
    }
    bank.until_balance("heir", 1).await;
    eventually(PATIENCE, async || {
        let shown = [
            bank.metric(&["stored_messages", "ready"]).await,
            bank.metric(&["oldest_overdue_seconds"]).await,
        ];
        ensure(shown[0] == 3.0 && shown[1] > 1.0, shown)
    })
    .await;
}

/// A connection keeps the plans that it has made while the tables were empty.
#[tokio::test]
async fn no_request_reads_a_whole_table_that_has_grown_since_it_was_analyzed() {
    let bed = Bed::real().await;
    let server = PostgresServer::start("autovacuum = off").await;
    let database = server.database().await;
    let mut bank = Bank::start(&bed, "a", &database.url()).await;
    let sql = database.sql().await;
    let use_all = async |bank: &Bank, round: u64| {
        let account = format!("account-{round}");
        assert_eq!(bank.post_with_key(&format!("{account}/deposit"), "k", json!({"cents": 5})).await.0, 200);
        bank.post(&format!("{account}/later"), json!({"cents": 1, "after_ms": 1})).await.unwrap().unwrap();
        bank.post(&format!("{account}/transfer"), json!({"to": account, "cents": 1})).await.unwrap().unwrap();
        bank.until_balance(&account, 6).await;
    };
    sql.run("VACUUM ANALYZE").await;
    for round in 0..5 {
        use_all(&bank, round).await;
    }
    // A scan would step over the timers that the next transaction has inserted and not yet committed.
    bank.process.freeze().await;
    sql.until("SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'SELECT%ractor_kube%' AND pid <> pg_backend_pid()", "0").await;
    sql.run(
        "INSERT INTO ractor_kube_entities (key, kind, identity, token, fence) SELECT sha256(n::text::bytea), 'k', n, 1, 1 FROM generate_series(1, 20000) n;
         INSERT INTO ractor_kube_keys SELECT 'infinity', sha256(n::text::bytea), '' FROM generate_series(1, 20000) n;
         INSERT INTO ractor_kube_messages (stage, receiver, due, id, not_before, attempts, address, body, reminder)
         SELECT 0, sha256(n::text::bytea), n, '', 4e15, 0, '', '', 'r' FROM generate_series(1, 20000) n",
    )
    .await;
    bank.process.signal("CONT");
    for round in 5..10 {
        use_all(&bank, round).await;
    }
    // A session reports its counts when it ends.
    bank.process.kill().await;
    sql.until(&format!("SELECT count(*) FROM pg_stat_activity WHERE usename = '{}'", database.name), "0")
        .await;
    let rows_read = "SELECT (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes) + (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)";
    let rows_read: u64 = sql.run(rows_read).await.parse().unwrap();
    assert!((20..10_000).contains(&rows_read), "{rows_read}");
}
