//! A host for the benchmark of a handover, and of the bounds on its queues.
//!
//! It takes one command a line, and answers with a number.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{CallErrorKind, Cluster, Kind, Request};
use tokio::io::{AsyncBufReadExt, BufReader};

/// It takes a second over any text but the empty one.
const SINK: Kind<String> = Kind::new("sink");
/// Its entities go idle soon.
const BRIEF: Kind<String> = Kind::new("brief").idle_timeout(Duration::from_secs(8));
const CROWD: usize = 200_000;
static STOPS: AtomicUsize = AtomicUsize::new(0);

struct Sink;

impl Actor for Sink {
    type Msg = Request<String>;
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
        let (text, reply) = request.into_parts();
        if !text.is_empty() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        reply.send(());
        Ok(())
    }

    /// As long as a write to a store.
    async fn post_stop(&self, _: ActorRef<Self::Msg>, (): &mut ()) -> Result<(), ActorProcessingErr> {
        tokio::time::sleep(Duration::from_millis(10)).await;
        STOPS.fetch_add(1, Relaxed);
        Ok(())
    }
}

/// The identities that this member owns, or else those that it does not.
fn identities(cluster: &Cluster, kind: Kind<String>, own: bool) -> impl Iterator<Item = String> + use<> {
    let topology = cluster.topology();
    let me = cluster.id().unwrap().to_owned();
    let is_wanted = move |it: &String| (topology.owner(kind.name(), it).unwrap().id() == me) == own;
    (0_u64..).map(|number| number.to_string()).filter(is_wanted)
}

/// Returns how many entities have answered.
async fn call_crowd(cluster: &Cluster, kind: Kind<String>) -> usize {
    let calls = stream::iter(identities(cluster, kind, true).take(CROWD)).map(|identity| {
        let entity = cluster.entity(kind, identity);
        async move { entity.call(String::new()).await.unwrap() }
    });
    calls.buffer_unordered(100).count().await
}

async fn obey(cluster: Cluster, command: String) -> f64 {
    let began = Instant::now();
    match command.as_str() {
        "fill" => call_crowd(&cluster, SINK).await as f64,
        // The slowest call to another entity, while a crowd goes idle. The second round of calls is much quicker
        // than the first, so the crowd's idle timeouts end close together.
        "idle" => {
            call_crowd(&cluster, BRIEF).await;
            call_crowd(&cluster, BRIEF).await;
            let other = cluster.entity(SINK, identities(&cluster, SINK, true).next().unwrap());
            let mut slowest = Duration::ZERO;
            while STOPS.load(Relaxed) < CROWD && began.elapsed() < Duration::from_secs(60) {
                let due = tokio::time::Instant::now() + Duration::from_millis(10);
                tokio::time::sleep_until(due).await;
                other.call(String::new()).await.unwrap();
                slowest = slowest.max(due.elapsed());
            }
            slowest.as_secs_f64()
        }
        "leave" => cluster.leave().await.map(|()| began.elapsed().as_secs_f64()).unwrap(),
        "stops" => STOPS.load(Relaxed) as f64,
        "killed" => cluster.entities_killed() as f64,
        // The slowest call to the other host's identities, until that has left.
        "probe" => {
            let mut slowest = Duration::ZERO;
            for identity in identities(&cluster, SINK, false).take_while(|_| cluster.topology().len() > 1) {
                let began = Instant::now();
                cluster.entity(SINK, identity).call(String::new()).await.unwrap();
                slowest = slowest.max(began.elapsed());
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            slowest.as_secs_f64()
        }
        // How many of 4,000 casts of 4 MiB the other host accepts.
        _ => {
            let entity = cluster.entity(SINK, identities(&cluster, SINK, false).next().unwrap());
            let mut accepted = 0.0;
            for _ in 0..4000 {
                match entity.cast("x".repeat((4 << 20) - 64)).await {
                    Ok(()) => accepted += 1.0,
                    Err(error) => assert_eq!(error.kind(), CallErrorKind::Overloaded, "{error}"),
                }
            }
            accepted
        }
    }
}

#[tokio::main]
async fn main() {
    tracing_subscriber::fmt().with_env_filter("ractor_kube=warn").with_writer(std::io::stderr).init();
    let builder =
        Cluster::builder("shop").port(0).mesh("the secret of the benchmark").entity(SINK, |_| (Sink, ()));
    let cluster = builder.entity(BRIEF, |_| (Sink, ())).join().await.unwrap();
    cluster.wait_for(|it| it.hosts(SINK.name()).count() == 2, integration::PATIENCE).await.unwrap();
    println!("0");
    let mut commands = BufReader::new(tokio::io::stdin()).lines();
    while let Some(command) = commands.next_line().await.unwrap() {
        println!("{}", tokio::spawn(obey(cluster.clone(), command)).await.unwrap());
    }
}
