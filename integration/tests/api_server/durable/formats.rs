//! Every release has to open what release 3 has stored. `examples/bank` of that release wrote both files, and was then killed.
//! The files must never change.
//!
//! Ann has 42 cents, of which the last 2 came with the idempotency key "k". The key's expiry was then moved to the year 5000. One of
//! her reminders adds 200 cents and is overdue, and another is due in a thousand years. A credit of 1 cent keeps failing, because
//! its account is full.

use integration::*;
use serde_json::json;

async fn assert_whole(bank: &Bank) {
    bank.until_balance("ann", 242).await;
    assert_eq!(
        bank.post_with_key("ann/deposit", "k", json!({"cents": 2})).await,
        (200, json!({"cents": 42}))
    );
    bank.post("full/transfer", json!({"cents": 10, "to": "ann"})).await.unwrap().unwrap();
    bank.until_balance("full", u64::MAX - 9).await;
    bank.until_balance("ann", 252).await;
}

#[tokio::test]
async fn postgres_opens_its_version_1_vector() {
    let bed = Bed::named(Server::shared().await, "vector-postgres").await;
    let database = PostgresServer::shared().await.database().await;
    database.sql().await.run(&format!("SET ROLE {};\n{}", database.name, include_str!("format-1.sql"))).await;
    assert_whole(&Bank::start(&bed, "a", &database.url()).await).await;
    let waiting = "SELECT string_agg(coalesce(reminder, '?'), ', ') FROM ractor_kube_messages";
    database.sql().await.until(waiting, "deposit 2").await;
}

#[tokio::test]
async fn sqlite_opens_its_version_1_vector() {
    let bed = Bed::named(Server::shared().await, "vector-sqlite").await;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bank.db");
    std::fs::write(&path, include_bytes!("format-1.sqlite")).unwrap();
    assert_whole(&Bank::start(&bed, "a", &format!("sqlite:{}", path.display())).await).await;
    let waiting = "SELECT group_concat(coalesce(reminder, '?')) FROM ractor_kube_messages";
    let found =
        rusqlite::Connection::open(&path).unwrap().query_one(waiting, [], |row| row.get::<_, String>(0));
    assert_eq!(found.unwrap(), "deposit 2");
}
