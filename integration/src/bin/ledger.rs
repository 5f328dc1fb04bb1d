//! An entity that saves to SQLite under its token, as `docs/actors/state.md` shows.
//!
//! Its argument is a directory. Each line of its input is an amount to add, and it prints each outcome.
//! For an amount of 1000 or more, the handler blocks before its write until the file `go` exists.

use std::{path::PathBuf, time::Duration};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{Activation, Cluster, Kind, Request};
use rusqlite::{Connection, params};
use tokio::io::{AsyncBufReadExt, BufReader};

const ACCOUNT: Kind<i64, i64> = Kind::new("account");

struct Account(Activation, PathBuf);

impl Actor for Account {
    type Msg = Request<i64, i64>;
    type State = (Connection, i64);
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<Self::State, ActorProcessingErr> {
        let store = Connection::open(self.1.join("ledger.db"))?;
        let claim = "INSERT INTO accounts VALUES (?1, ?2, 0)
                     ON CONFLICT (id) DO UPDATE SET token = ?2 WHERE token < ?2 RETURNING balance";
        let balance =
            store.query_row(claim, params![self.0.identity(), self.0.token() as i64], |row| row.get(0))?;
        Ok((store, balance))
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        request: Self::Msg,
        (store, balance): &mut Self::State,
    ) -> Result<(), ActorProcessingErr> {
        let (amount, reply) = request.into_parts();
        if amount >= 1000 {
            println!("about to write");
            tokio::task::block_in_place(|| {
                while !self.1.join("go").exists() {
                    std::thread::sleep(Duration::from_millis(10));
                }
            });
        }
        let save = "UPDATE accounts SET balance = ?3 WHERE id = ?1 AND token = ?2";
        if store.execute(save, params![self.0.identity(), self.0.token() as i64, *balance + amount])? == 0 {
            println!("the write was refused; is_current: {}", self.0.is_current());
            return Err("a later activation has taken over".into());
        }
        *balance += amount;
        reply.send(*balance);
        Ok(())
    }
}

#[tokio::main]
async fn main() {
    tracing_subscriber::fmt().with_env_filter("ractor_kube=info").with_writer(std::io::stderr).init();
    let directory = PathBuf::from(std::env::args().nth(1).unwrap());
    let table = "CREATE TABLE IF NOT EXISTS accounts (id TEXT PRIMARY KEY, token INTEGER, balance INTEGER)";
    Connection::open(directory.join("ledger.db")).unwrap().execute(table, []).unwrap();
    let builder = Cluster::builder("shop").port(0).mesh("a-secret-for-tests-only");
    let cluster = builder
        .entity(ACCOUNT, move |activation| (Account(activation, directory.clone()), ()))
        .join()
        .await
        .unwrap();
    println!("joined as {}", cluster.id().unwrap());
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(amount) = lines.next_line().await.unwrap() {
        let outcome = cluster
            .entity(ACCOUNT, "ada")
            .timeout(Duration::from_secs(30))
            .call(amount.parse().unwrap())
            .await;
        println!("outcome: {:?}", outcome.map_err(|error| error.kind()));
    }
}
