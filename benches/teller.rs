//! A host of the bank's accounts that is its own client, for the benchmark of stored calls.
//!
//! It takes one command a line, and answers with the calls a second:
//!
//! - `deposit CLIENTS ACCOUNTS SECONDS` and `read CLIENTS ACCOUNTS SECONDS` call accounts at random.
//! - `visit CLIENTS ACCOUNTS CENTS` deposits once into each account. With no cents, it checks each balance instead.

#[path = "../examples/bank/account.rs"]
mod account;

use std::time::{Duration, Instant};

use account::{ACCOUNT, Balance, Deposit, Teller};
use ractor_kube::{Cluster, store::Postgres};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    task::JoinSet,
};

/// Returns the balance.
async fn call(cluster: &Cluster, account: u64, cents: u64) -> u64 {
    let entity = cluster.entity(ACCOUNT, account.to_string());
    if cents == 0 {
        entity.call(Balance {}).await.unwrap().cents
    } else {
        entity.call(Deposit { cents }).await.unwrap().unwrap().cents
    }
}

/// Returns how many calls one of the clients has made.
async fn client(cluster: Cluster, verb: String, index: u64, [clients, accounts, amount]: [u64; 3]) -> u64 {
    let mut calls: u64 = 0;
    if verb == "visit" {
        for account in (index..accounts).step_by(clients as usize) {
            assert!(call(&cluster, account, amount).await > 0, "a balance is lost");
            calls += 1;
        }
        return calls;
    }
    let end: Instant = Instant::now() + Duration::from_secs(amount);
    while Instant::now() < end {
        call(&cluster, fastrand::u64(..accounts), u64::from(verb == "deposit")).await;
        calls += 1;
    }
    calls
}

#[tokio::main]
async fn main() {
    tracing_subscriber::fmt().with_env_filter("ractor_kube=warn").with_writer(std::io::stderr).init();
    let store = Postgres::new(std::env::args().nth(1).unwrap()).unwrap();
    let builder = Cluster::builder("shop").port(0).mesh("the secret of the benchmark").store(store);
    let cluster: Cluster = builder.durable(ACCOUNT, |_| Teller).join().await.unwrap();
    integration::eventually(integration::PATIENCE, async || {
        integration::ensure(cluster.health().is_ready(), "")
    })
    .await;
    println!("0");
    let mut commands = BufReader::new(tokio::io::stdin()).lines();
    while let Some(command) = commands.next_line().await.unwrap() {
        let words: Vec<&str> = command.split(' ').collect();
        let numbers: [u64; 3] = [1, 2, 3].map(|index| words[index].parse().unwrap());
        let began = Instant::now();
        let clients: JoinSet<u64> =
            (0..numbers[0]).map(|index| client(cluster.clone(), words[0].into(), index, numbers)).collect();
        let calls: u64 = clients.join_all().await.into_iter().sum();
        println!("{}", calls as f64 / began.elapsed().as_secs_f64());
    }
}
