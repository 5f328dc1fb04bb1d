//! Which cluster a database serves, and newcomers that may not use their store.

use integration::*;
use ractor_kube::store::Postgres;
use serde_json::json;

use crate::{assert_says, plugin::plugin};

#[tokio::test]
async fn a_new_cluster_on_another_kubernetes_finds_every_deposit_under_higher_tokens() {
    let bed = Bed::real().await;
    let database = PostgresServer::shared().await.database().await;
    let url = database.url();
    let (mut a, mut b) = tokio::join!(Bank::start(&bed, "a", &url), Bank::start(&bed, "b", &url));
    for account in 1..=20 {
        assert_eq!(a.deposit(&account.to_string(), account).await.unwrap(), Ok(account));
    }
    for account in 21..=30 {
        a.post(&format!("{account}/later"), json!({"cents": account, "after_ms": 3_600_000}))
            .await
            .unwrap()
            .unwrap();
    }
    tokio::join!(a.process.kill(), b.process.kill());
    let sql = database.sql().await;
    sql.run("UPDATE ractor_kube_messages SET not_before = not_before - 3600000000, due = due - 3600000000")
        .await;
    sql.run("UPDATE ractor_kube_entities SET token = token + (1::bigint << 60) WHERE identity LIKE '1%'")
        .await;

    let server = Server::start("").await;
    let moved = Bed::named(&server, &bed.namespace).await;
    let (c, d) = tokio::join!(Bank::start(&moved, "c", &url), Bank::start(&moved, "d", &url));
    for account in 1..=20 {
        assert_eq!(c.deposit(&account.to_string(), 100).await.unwrap(), Ok(account + 100));
        assert_eq!(d.balance(&account.to_string()).await, account + 100);
    }

    sql.until("SELECT count(*) FROM ractor_kube_messages", "0").await;
    for account in 21..=30 {
        assert_eq!(d.balance(&account.to_string()).await, account, "an overdue reminder has fired once");
    }

    // The first Kubernetes gets a member again, so two live clusters of one name want the store.
    bed.delete("a", 0).await;
    bed.delete("b", 0).await;
    refused(&bed, "returned", &url, "another live cluster").await;
    assert_eq!(c.deposit("1", 1).await.unwrap(), Ok(102));
}

/// Starts a member that has to stay unready, and to say why without showing its password.
async fn refused(bed: &Bed, pod: &str, url: &str, why: &str) {
    let bank = Bank::spawn(bed, pod, url).await;
    bank.process.logs(why).await;
    let doctor = eventually(PATIENCE, async || {
        let (has_passed, doctor) = plugin(bed, &["doctor"]).await;
        let is_shown = doctor.lines().any(|line| line.contains(pod) && line.contains(why));
        ensure(!has_passed && is_shown, &doctor).map(|()| doctor)
    })
    .await;
    let (status, readiness) = bank.get("/readyz").await;
    assert_eq!(status, 503);
    assert_says(&readiness, &["store"]);
    let report = bank.get("/status").await.1;
    let all = [doctor, readiness, report, bank.process.stderr(), bed.get(pod).await.to_string()].concat();
    assert!(!all.contains(PASSWORD), "{all}");
}

#[tokio::test]
async fn a_newcomer_with_another_store_or_with_none_is_never_ready_and_says_why() {
    let bed = Bed::real().await;
    let server = PostgresServer::shared().await;
    let database = server.database().await;
    let a = Bank::start(&bed, "a", &database.url()).await;
    let other_namespace = Bed::real().await;
    let other_database = server.database().await.url();
    let file = format!("sqlite:{}", server.directory.join(&database.name).display());
    let unreachable = database.url_through(free_port());
    let wrong_password = database.url().replace('@', "x@");
    let url = database.url();
    tokio::join!(
        refused(&bed, "other-database", &other_database, "pod a has another store"),
        refused(&bed, "own-file", &file, "pod a has another store"),
        refused(&bed, "unreachable", &unreachable, "Connection refused"),
        refused(&bed, "wrong-password", &wrong_password, "password authentication failed"),
        refused(&other_namespace, "stranger", &url, "the store serves the cluster \"shop\""),
    );
    for account in 0..10 {
        assert_eq!(a.deposit(&account.to_string(), 1).await.unwrap(), Ok(1));
    }
}

#[tokio::test]
async fn a_role_needs_no_right_to_create_and_a_state_is_stored_as_its_version_1_vector() {
    let bed = Bed::real().await;
    let server = PostgresServer::shared().await;
    let database = server.database().await;
    let sql = database.sql().await;
    sql.run(Postgres::SCHEMA).await;
    let name = &database.name;
    sql.run(&format!(
        "ALTER DATABASE {name} OWNER TO admin; REVOKE CREATE ON SCHEMA public FROM PUBLIC;
         GRANT SELECT, INSERT, UPDATE, DELETE 
             ON ractor_kube_entities, ractor_kube_messages, ractor_kube_keys, ractor_kube_format TO {name}"
    ))
    .await;
    let pgbouncer = server.pgbouncer(&database).await;
    let bank = Bank::start(&bed, "a", &database.url_through(pgbouncer.port)).await;
    let keyed_deposit = async || bank.post_with_key("ann/deposit", "k", json!({"cents": 42})).await;
    assert_eq!(keyed_deposit().await, (200, json!({"cents": 42})));
    bank.post("bob/later", json!({"cents": 300, "after_ms": 100})).await.unwrap().unwrap();
    bank.until_balance("bob", 300).await;
    bank.post("bob/transfer", json!({"cents": 300, "to": "ann"})).await.unwrap().unwrap();
    bank.until_balance("ann", 342).await;
    assert_eq!(keyed_deposit().await, (200, json!({"cents": 42})));
    assert_eq!(bank.deposit("ann", 1).await.unwrap(), Ok(343));
    let state = sql.run("SELECT state FROM ractor_kube_entities WHERE identity = 'ann'").await;
    assert_eq!(state, r"\xbf6563656e74731901576972656d696e6465727300ff");
}
