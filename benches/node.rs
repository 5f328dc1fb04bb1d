//! A member with a mesh and a kind of entity. It uses only what release 2 has, so that it builds with both.
//!
//! It takes one command a line, and answers with a number.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::{StreamExt, future::join_all, stream};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{Cluster, Kind, Request};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::sleep,
};

const ECHO: Kind<u64, u64> = Kind::new("shop.v1/Echo").idle_timeout(Duration::MAX);
/// The identities that `all` and `load` call.
const IDENTITIES: u64 = 1000;

static CALLS: AtomicU64 = AtomicU64::new(0);
static FAILURES: AtomicU64 = AtomicU64::new(0);
static FRESH: AtomicU64 = AtomicU64::new(IDENTITIES);

struct Echo;

impl Actor for Echo {
    type Msg = Request<u64, u64>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        request: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let (number, reply) = request.into_parts();
        reply.send(number);
        Ok(())
    }
}

/// Calls one identity after another, every 10 ms, for good.
async fn load(cluster: Cluster, first: u64) {
    for number in first.. {
        if let Err(error) = cluster.entity(ECHO, (number % IDENTITIES).to_string()).call(number).await {
            FAILURES.fetch_add(1, Relaxed);
            eprintln!("{error}");
        }
        CALLS.fetch_add(1, Relaxed);
        sleep(Duration::from_millis(10)).await;
    }
}

async fn obey(cluster: Cluster, command: String, chosen: &mut Vec<String>) -> f64 {
    let began = Instant::now();
    let (verb, number) = command.split_once(' ').unwrap_or((&command, "0"));
    let number: usize = number.parse().unwrap();
    match verb {
        "hosts" => {
            cluster
                .wait_for(|it| it.hosts(ECHO.name()).count() == number, Duration::from_secs(60))
                .await
                .unwrap();
        }
        // Until each identity has answered.
        "all" => {
            let entities = (0..IDENTITIES).map(|identity| cluster.entity(ECHO, identity.to_string()));
            join_all(entities.map(|entity| async move { while entity.call(0).await.is_err() {} })).await;
        }
        // Finds so many new identities of this member's, which `start` then calls.
        "choose" => {
            let topology = cluster.topology();
            let fresh = std::iter::repeat_with(|| FRESH.fetch_add(1, Relaxed).to_string());
            let is_own = |it: &String| topology.owner(ECHO.name(), it).map(|it| it.id()) == cluster.id();
            *chosen = fresh.filter(is_own).take(number).collect();
        }
        "start" => {
            let entities =
                stream::iter(std::mem::take(chosen)).map(move |identity| cluster.entity(ECHO, identity));
            let calls =
                entities.for_each_concurrent(100, |it| async move { assert_eq!(it.call(7).await, Ok(7)) });
            tokio::spawn(calls).await.unwrap();
        }
        "load" => (0..number as u64).for_each(|task| drop(tokio::spawn(load(cluster.clone(), task * 97)))),
        "calls" => return CALLS.load(Relaxed) as f64,
        "failures" => return FAILURES.load(Relaxed) as f64,
        "stand-aside" => cluster.stand_aside().await.unwrap(),
        "come-back" => cluster.come_back().await.unwrap(),
        "leave" => cluster.leave().await.unwrap(),
        _ => panic!("no such command: {command}"),
    }
    began.elapsed().as_secs_f64()
}

#[tokio::main]
async fn main() {
    let filter = std::env::var("RUST_LOG").unwrap_or_else(|_| "ractor_kube=error".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
    let builder =
        Cluster::builder("shop").port(0).mesh("the secret of the benchmark").entity(ECHO, |_| (Echo, ()));
    let cluster = builder.join().await.unwrap();
    println!("0");
    let mut commands = BufReader::new(tokio::io::stdin()).lines();
    let mut chosen = Vec::new();
    while let Some(command) = commands.next_line().await.unwrap() {
        println!("{}", obey(cluster.clone(), command, &mut chosen).await);
    }
}
