//! A host of the bank's accounts that is its own client, for the benchmarks of stored calls and stored messages.
//!
//! It takes one command a line, and answers with one number:
//!
//! - `deposit CLIENTS ACCOUNTS SECONDS` calls accounts at random, and gives the calls a second. So do `read`, `keyed` and
//!   `transfer`.
//! - `visit CLIENTS ACCOUNTS CENTS` deposits once into each account. With no cents, it checks each balance instead.
//! - `later CLIENTS ACCOUNTS SECONDS` sets a reminder on each account.
//! - `delay 1 ACCOUNTS COUNT` gives the mean microseconds from the reply to a transfer until the receiver's turn begins.

#[path = "../examples/bank/account.rs"]
mod account;

use std::time::{Duration, Instant};

use account::{ACCOUNT, Account, AccountMessage, Balance, Deposit, Later, Teller, Transfer};
use ractor::ActorProcessingErr;
use ractor_kube::{Cluster, Durable, Turn, store::Postgres};
use serde::Serialize;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    sync::Notify,
    task::JoinSet,
};

static CREDITED: Notify = Notify::const_new();

/// The bank's teller, which also says when a credit's turn begins.
struct WatchedTeller;

impl Durable for WatchedTeller {
    type Msg = AccountMessage;
    type State = Account;

    async fn handle(
        &mut self,
        turn: &mut Turn<AccountMessage>,
        message: AccountMessage,
        account: &mut Account,
    ) -> Result<(), ActorProcessingErr> {
        if matches!(message, AccountMessage::Credit(_)) {
            CREDITED.notify_waiters();
        }
        Teller.handle(turn, message, account).await
    }

    fn summary(account: &Account) -> Option<impl Serialize> {
        Teller::summary(account)
    }
}

async fn call(cluster: &Cluster, verb: &str, account: u64, accounts: u64, amount: u64) {
    let entity = cluster.entity(ACCOUNT, account.to_string());
    match verb {
        "read" => _ = entity.call(Balance {}).await.unwrap(),
        "visit" if amount == 0 => {
            assert!(entity.call(Balance {}).await.unwrap().cents > 0, "a balance is lost")
        }
        "visit" | "deposit" => _ = entity.call(Deposit { cents: amount }).await.unwrap().unwrap(),
        "keyed" => {
            let key: String = format!("{:032x}", fastrand::u128(..));
            entity.idempotency_key(key).call(Deposit { cents: amount }).await.unwrap().unwrap();
        }
        "transfer" => {
            let to: String = fastrand::u64(..accounts).to_string();
            entity.call(Transfer { to, cents: 1 }).await.unwrap().unwrap();
        }
        "later" => entity.call(Later { cents: 1, after_ms: amount * 1000 }).await.unwrap(),
        _ => panic!("there is no command {verb}"),
    }
}

/// Returns how many calls one of the clients has made.
async fn client(cluster: Cluster, verb: String, index: u64, [clients, accounts, amount]: [u64; 3]) -> u64 {
    let mut calls: u64 = 0;
    if ["visit", "later"].contains(&&*verb) {
        for account in (index..accounts).step_by(clients as usize) {
            call(&cluster, &verb, account, accounts, amount).await;
            calls += 1;
        }
        return calls;
    }
    let end: Instant = Instant::now() + Duration::from_secs(amount);
    while Instant::now() < end {
        call(&cluster, &verb, fastrand::u64(..accounts), accounts, 1).await;
        calls += 1;
    }
    calls
}

async fn delay_of_credits(cluster: Cluster, [_, accounts, count]: [u64; 3]) -> f64 {
    let mut total = Duration::ZERO;
    for _ in 0..count {
        let credited = CREDITED.notified();
        call(&cluster, "transfer", fastrand::u64(..accounts), accounts, 1).await;
        let committed = Instant::now();
        credited.await;
        total += committed.elapsed();
        // The credit's own commit should not overlap with the next transfer.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    total.as_secs_f64() * 1e6 / count as f64
}

#[tokio::main]
async fn main() {
    tracing_subscriber::fmt().with_env_filter("ractor_kube=warn").with_writer(std::io::stderr).init();
    let store = Postgres::new(std::env::args().nth(1).unwrap()).unwrap();
    let builder = Cluster::builder("shop").port(0).mesh("the secret of the benchmark").store(store);
    let cluster: Cluster = builder.durable(ACCOUNT, |_| WatchedTeller).join().await.unwrap();
    integration::eventually(integration::PATIENCE, async || {
        integration::ensure(cluster.health().is_ready(), "")
    })
    .await;
    println!("0");
    let mut commands = BufReader::new(tokio::io::stdin()).lines();
    while let Some(command) = commands.next_line().await.unwrap() {
        let words: Vec<&str> = command.split(' ').collect();
        let numbers: [u64; 3] = [1, 2, 3].map(|index| words[index].parse().unwrap());
        if words[0] == "delay" {
            println!("{}", tokio::spawn(delay_of_credits(cluster.clone(), numbers)).await.unwrap());
            continue;
        }
        let began = Instant::now();
        let clients: JoinSet<u64> =
            (0..numbers[0]).map(|index| client(cluster.clone(), words[0].into(), index, numbers)).collect();
        let calls: u64 = clients.join_all().await.into_iter().sum();
        println!("{}", calls as f64 / began.elapsed().as_secs_f64());
    }
}
