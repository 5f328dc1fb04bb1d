//! Both ends of the benchmark of calls: through entities, or through bare ractor_cluster.
//!
//! It takes a role and a port. A caller then takes one command a line, and answers with a number.

use std::time::{Duration, Instant};

use futures::future::join_all;
use ractor::{Actor, ActorProcessingErr, ActorRef, RpcReplyPort};
use ractor_cluster::{NodeServer, RactorClusterMessage};
use ractor_kube::{Cluster, Kind, Request};
use tokio::io::{AsyncBufReadExt, BufReader};

const ECHO: Kind<u64, u64> = Kind::new("echo");
const TIMEOUT: Duration = Duration::from_secs(5);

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

#[derive(RactorClusterMessage)]
enum Bare {
    #[rpc]
    Echo(u64, RpcReplyPort<u64>),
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
        Bare::Echo(number, reply): Bare,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        Ok(reply.send(number)?)
    }
}

#[derive(Clone)]
enum Way {
    Entity(Cluster),
    Bare(ActorRef<Bare>),
}

impl Way {
    async fn call(&self, identity: &str, timeout: Duration) -> bool {
        match self {
            Self::Entity(cluster) => cluster.entity(ECHO, identity).timeout(timeout).call(7).await == Ok(7),
            Self::Bare(actor) => {
                let reply = actor.call(|reply| Bare::Echo(7, reply), Some(timeout)).await;
                reply.is_ok_and(|reply| reply.is_success())
            }
        }
    }

    /// Makes `each` calls from each of `tasks`, and returns the seconds taken and the failures.
    async fn flood(&self, tasks: usize, each: usize, distinct: bool, timeout: Duration) -> (f64, usize) {
        let began = Instant::now();
        let calls = (0..tasks).map(|task| {
            let way = self.clone();
            tokio::spawn(async move {
                let mut failed: usize = 0;
                for call in 0..each {
                    let identity = if distinct { &format!("{task}-{call}") } else { "one" };
                    failed += usize::from(!way.call(identity, timeout).await);
                }
                failed
            })
        });
        let failed = join_all(calls).await.into_iter().map(Result::unwrap).sum();
        (began.elapsed().as_secs_f64(), failed)
    }

    async fn obey(self, command: String) -> f64 {
        let (tasks, each, distinct) = match command.as_str() {
            "latency" => (1, 10_000, false),
            "throughput" => (256, 400, false),
            "activate" => (100, 1000, true),
            _ => return self.flood(1000, 1000, false, Duration::from_millis(10)).await.1 as f64,
        };
        let (seconds, failed) = self.flood(tasks, each, distinct, TIMEOUT).await;
        assert_eq!(failed, 0);
        seconds / (tasks * each) as f64
    }
}

async fn bare_node(name: &str, port: u16) -> ActorRef<ractor_cluster::NodeServerMessage> {
    let server = NodeServer::new(port, "secret".into(), name.into(), name.into(), None, None);
    Actor::spawn(None, server.with_listen_addr([127, 0, 0, 1].into()), ()).await.unwrap().0
}

#[tokio::main]
async fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (port, member) = (arguments[2].parse().unwrap(), Cluster::builder("shop").port(0).mesh("secret"));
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
    assert!(way.call("one", TIMEOUT).await);
    println!("0");
    let mut commands = BufReader::new(tokio::io::stdin()).lines();
    while let Some(command) = commands.next_line().await.unwrap() {
        println!("{}", tokio::spawn(way.clone().obey(command)).await.unwrap());
    }
}
