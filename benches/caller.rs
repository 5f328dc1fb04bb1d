//! Both ends of the benchmark of calls: through entities, or through bare ractor_cluster.
//!
//! It takes a role and a port. It then takes one command a line, and answers with a number:
//!
//! - `one TASKS EACH SIZE`: the seconds for each call, when so many tasks each call one identity so often
//! - `new TASKS EACH SIZE`: the same, with a new identity for each call
//! - `slowest`: the 99th percentile of the last of those
//! - `frozen`: how many of a million hasty calls fail
//! - `spawn COUNT`: starts so many bare actors

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures::future::join_all;
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use ractor_cluster::{NodeServer, RactorClusterMessage};
use ractor_kube::{Cluster, Kind, Request};
use tokio::io::{AsyncBufReadExt, BufReader};

const ECHO: Kind<String, String> = Kind::new("echo");
const TIMEOUT: Duration = Duration::from_secs(5);

struct Echo;

impl Actor for Echo {
    type Msg = Request<String, String>;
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
        reply.send(text);
        Ok(())
    }
}

#[derive(RactorClusterMessage)]
enum Bare {
    #[rpc]
    Echo(String, RpcReplyPort<String>),
}

struct BareEcho;

impl Actor for BareEcho {
    type Msg = Bare;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Bare>, (): ()) -> Result<(), ActorProcessingErr> {
        ractor::pg::join("echo".to_owned(), vec![myself.get_cell()]);
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Bare>,
        Bare::Echo(text, reply): Bare,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        Ok(reply.send(text)?)
    }
}

#[derive(Clone)]
enum Way {
    Entity(Cluster),
    Bare(ActorRef<Bare>),
}

impl Way {
    async fn call(&self, identity: &str, text: &str, timeout: Duration) -> bool {
        match self {
            Self::Entity(cluster) => cluster
                .entity(ECHO, identity)
                .timeout(timeout)
                .call(text.into())
                .await
                .is_ok_and(|it| it == text),
            Self::Bare(actor) => {
                let reply = actor.call(|reply| Bare::Echo(text.into(), reply), Some(timeout)).await;
                reply.is_ok_and(|reply| reply.is_success() && reply.unwrap() == text)
            }
        }
    }

    /// Returns the seconds that each call took, for those that succeeded.
    async fn flood(&self, [tasks, each, size]: [usize; 3], distinct: bool, timeout: Duration) -> Vec<f64> {
        static PREFIX: AtomicUsize = AtomicUsize::new(0);
        let calls = (0..tasks).map(|_| {
            let way = self.clone();
            let prefix = PREFIX.fetch_add(1, Relaxed);
            let text = "x".repeat(size);
            tokio::spawn(async move {
                let mut times: Vec<f64> = Vec::new();
                for call in 0..each {
                    let identity = if distinct { &format!("{prefix}-{call}") } else { "one" };
                    let began = Instant::now();
                    times.extend(
                        way.call(identity, &text, timeout).await.then(|| began.elapsed().as_secs_f64()),
                    );
                }
                times
            })
        });
        join_all(calls).await.into_iter().flat_map(Result::unwrap).collect()
    }

    /// `times` are those of the last flood.
    async fn obey(&self, command: &str, times: &mut Vec<f64>) -> f64 {
        let began = Instant::now();
        let mut words = command.split(' ');
        let verb: &str = words.next().unwrap();
        let numbers: Vec<usize> = words.map(|it| it.parse().unwrap()).collect();
        match (verb, &numbers[..]) {
            ("one" | "new", &[tasks, each, size]) => {
                *times = self.flood([tasks, each, size], verb == "new", TIMEOUT).await;
                assert_eq!(times.len(), tasks * each);
                began.elapsed().as_secs_f64() / times.len() as f64
            }
            ("slowest", []) => {
                times.sort_by(f64::total_cmp);
                times[times.len() * 99 / 100]
            }
            ("frozen", []) => {
                1e6 - self.flood([1000, 1000, 8], false, Duration::from_millis(10)).await.len() as f64
            }
            ("spawn", &[count]) => {
                for _ in 0..count {
                    Actor::spawn(None, Echo, ()).await.unwrap();
                }
                began.elapsed().as_secs_f64() / count as f64
            }
            _ => panic!("no such command: {command}"),
        }
    }
}

async fn bare_node(name: &str, port: u16) -> ActorRef<ractor_cluster::NodeServerMessage> {
    let server = NodeServer::new(port, "secret".into(), name.into(), name.into(), None, None);
    Actor::spawn(None, server.with_listen_addr([127, 0, 0, 1].into()), ()).await.unwrap().0
}

#[tokio::main]
async fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let port = arguments[2].parse().unwrap();
    let member = Cluster::builder("shop").port(0).mesh("the secret of the benchmark");
    let way = match arguments[1].as_str() {
        "entity-host" => Way::Entity(member.entity(ECHO, |_| (Echo, ())).join().await.unwrap()),
        "entity-caller" => Way::Entity(member.join().await.unwrap()),
        "bare-host" => {
            bare_node("host", port).await;
            Way::Bare(Actor::spawn(None, BareEcho, ()).await.unwrap().0)
        }
        _ => {
            ractor_cluster::client_connect(&bare_node("caller", 0).await, ("127.0.0.1", port)).await.unwrap();
            let found = async || ractor::pg::get_members(&"echo".to_owned()).pop().ok_or("no echo".into());
            Way::Bare(integration::eventually(integration::PATIENCE, found).await.into())
        }
    };
    assert!(way.call("one", "", TIMEOUT).await);
    println!("0");
    let mut commands = BufReader::new(tokio::io::stdin()).lines();
    let mut times = Vec::new();
    while let Some(command) = commands.next_line().await.unwrap() {
        println!("{}", way.obey(&command, &mut times).await);
    }
}
