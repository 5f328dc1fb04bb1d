//! Uses remote actors as a test commands. Each line of the input gets one line that begins with `= `.
//! A line can hold several commands with `;` between them, and then gets the answer of the last command.

use std::{collections::HashMap, time::Duration};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use ractor::{Actor, ActorCell, ActorProcessingErr, ActorRef, RpcReplyPort, pg, rpc::CallResult};
use ractor_cluster::RactorClusterMessage;
use ractor_kube::{Builder, Cluster, Kind, Request};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    sync::Semaphore,
};

/// What waits for this goes on at the command `open`.
static GATE: Semaphore = Semaphore::const_new(0);

const WAITER: Kind<(), ()> = Kind::new("waiter");
const PATIENCE: Duration = Duration::from_secs(50);

#[derive(RactorClusterMessage)]
enum Job {
    /// A rising number, and ballast.
    Count(u64, String),
    /// Blocks the actor until the gate is open.
    Block,
    #[rpc]
    Tally(RpcReplyPort<String>),
    #[rpc]
    Echo(String, RpcReplyPort<String>),
    /// Is answered from another task, once the gate is open.
    #[rpc]
    Later(RpcReplyPort<String>),
    #[rpc]
    Ignore(RpcReplyPort<String>),
    #[rpc]
    Quit(RpcReplyPort<String>),
}

struct Worker;

#[derive(Default)]
struct Tally {
    count: u64,
    last: u64,
    is_disordered: bool,
}

impl Actor for Worker {
    type Msg = Job;
    type State = Tally;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Job>, (): ()) -> Result<Tally, ActorProcessingErr> {
        Ok(Tally::default())
    }

    async fn handle(
        &self,
        myself: ActorRef<Job>,
        job: Job,
        tally: &mut Tally,
    ) -> Result<(), ActorProcessingErr> {
        match job {
            Job::Count(number, _) => {
                tally.is_disordered |= number <= tally.last;
                tally.last = number;
                tally.count += 1;
            }
            Job::Block => drop(GATE.acquire().await),
            Job::Tally(reply) => {
                let order = if tally.is_disordered { "out of order" } else { "in order" };
                let _ = reply.send(format!("{} {order}", tally.count));
            }
            Job::Echo(text, reply) => drop(reply.send(text)),
            Job::Later(reply) => {
                println!("a call waits");
                tokio::spawn(async {
                    let _ = GATE.acquire().await;
                    let _ = reply.send("late".into());
                });
            }
            Job::Ignore(_) => {}
            Job::Quit(reply) => {
                let _ = reply.send("bye".into());
                myself.stop(None);
            }
        }
        Ok(())
    }

    async fn post_stop(&self, myself: ActorRef<Job>, tally: &mut Tally) -> Result<(), ActorProcessingErr> {
        println!("{} stopped after {} casts.", myself.get_name().unwrap(), tally.count);
        Ok(())
    }
}

/// An entity that answers once the gate is open.
struct Waiter;

impl Actor for Waiter {
    type Msg = Request<(), ()>;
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
        println!("an entity waits");
        let _ = GATE.acquire().await;
        request.into_parts().1.send(());
        Ok(())
    }
}

/// A group is written `name` or `scope/name`.
fn scope_and_name(group: &str) -> (String, String) {
    let (scope, name) = group.split_once('/').unwrap_or((pg::DEFAULT_SCOPE, group));
    (scope.into(), name.into())
}

fn members(group: &str) -> Vec<ActorCell> {
    let (scope, name) = scope_and_name(group);
    pg::get_scoped_members(&scope, &name)
}

fn outcome<E>(result: Result<CallResult<String>, E>) -> String {
    match result {
        Ok(CallResult::Success(reply)) => reply,
        Ok(CallResult::Timeout) => "timeout".into(),
        Ok(CallResult::SenderError) => "failed".into(),
        Err(_) => "refused".into(),
    }
}

struct Script {
    clusters: Vec<Cluster>,
    metrics: PrometheusHandle,
    /// The remote actor that `find` found in each group.
    found: HashMap<String, ActorRef<Job>>,
    casts: u64,
}

pub async fn run(builder: Builder) {
    let metrics = PrometheusBuilder::new().install_recorder().unwrap();
    let cluster = builder.entity(WAITER, |_| (Waiter, ())).join().await.unwrap();
    let mut script = Script { clusters: vec![cluster], metrics, found: HashMap::new(), casts: 0 };
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await.unwrap() {
        let mut answer: Option<String> = None;
        for command in line.split(';') {
            answer = script.follow(&Vec::from_iter(command.split_whitespace())).await;
        }
        println!("= {}", answer.as_deref().unwrap_or("done"));
    }
}

impl Script {
    async fn follow(&mut self, command: &[&str]) -> Option<String> {
        let local = |name: &str| ractor::registry::where_is(name);
        match *command {
            ["spawn", name] => drop(Actor::spawn(Some(name.into()), Worker, ()).await.unwrap()),
            ["join", name, group] => {
                let (scope, group) = scope_and_name(group);
                pg::join_scoped(scope, group, vec![local(name).unwrap()]);
            }
            ["leave", name, group] => {
                let (scope, group) = scope_and_name(group);
                pg::leave_scoped(scope, group, vec![local(name).unwrap()]);
            }
            ["is-registered", name] => return Some(local(name).is_some().to_string()),
            ["members", group] => {
                let members: Vec<ActorCell> = members(group);
                let local: usize = members.iter().filter(|actor| actor.get_id().is_local()).count();
                return Some(format!("{local} local, {} remote", members.len() - local));
            }
            ["find", group] => {
                let Some(actor) = members(group).into_iter().find(|actor| !actor.get_id().is_local()) else {
                    return Some("none".into());
                };
                self.found.insert(group.into(), actor.into());
            }
            ["on", group, ref action @ ..] => return self.act(self.found[group].clone(), action).await,
            ["open"] => GATE.close(),
            ["call-entity-of", pod] => {
                let cluster: Cluster = self.clusters[0].clone();
                let topology = cluster.topology();
                let is_there =
                    |id: &String| topology.owner("waiter", id).is_some_and(|owner| owner.pod() == pod);
                let Some(identity) = (0..100).map(|number| number.to_string()).find(is_there) else {
                    return Some("none".into());
                };
                tokio::spawn(async move {
                    let outcome = cluster.entity(WAITER, identity).timeout(PATIENCE).call(()).await;
                    println!("entity call: {:?}", outcome.map_err(|error| error.kind()));
                });
            }
            ["metric", name, label] => {
                let text: String = self.metrics.render();
                let line = text.lines().find(|line| line.contains(name) && line.contains(label));
                return Some(line.map_or("none", |line| line.rsplit(' ').next().unwrap()).into());
            }
            ["join-cluster", cluster, pod] => {
                let secret: String = std::env::var("RACTOR_KUBE_COOKIE").unwrap();
                let builder = Cluster::builder(cluster).pod_name(pod).port(0).mesh(secret);
                self.clusters.push(builder.join().await.unwrap());
            }
            ["leave-cluster"] => self.clusters.remove(0).leave().await.unwrap(),
            _ => panic!("unknown command {command:?}"),
        }
        None
    }

    async fn act(&mut self, actor: ActorRef<Job>, action: &[&str]) -> Option<String> {
        match *action {
            ["cast", count, size] => {
                let ballast: String = "x".repeat(size.parse().unwrap());
                let first: u64 = self.casts + 1;
                self.casts += count.parse::<u64>().unwrap();
                let numbers = first..=self.casts;
                // On the runtime's only thread, a long loop would keep the member from sending heartbeats.
                let cast = move |number: u64| actor.cast(Job::Count(number, ballast.clone())).unwrap();
                tokio::task::spawn_blocking(move || numbers.for_each(cast)).await.unwrap();
            }
            ["echo", size] => {
                let text: String = "0123456".repeat(size.parse::<usize>().unwrap().div_ceil(7));
                let reply = outcome(actor.call(|reply| Job::Echo(text.clone(), reply), Some(PATIENCE)).await);
                return Some(if reply == text { "same".into() } else { reply.chars().take(20).collect() });
            }
            ["block"] => actor.cast(Job::Block).unwrap(),
            ["tally"] => return Some(outcome(actor.call(Job::Tally, None).await)),
            ["ignore"] => return Some(outcome(actor.call(Job::Ignore, None).await)),
            ["quit"] => return Some(outcome(actor.call(Job::Quit, None).await)),
            ["later", milliseconds] => {
                let timeout = Duration::from_millis(milliseconds.parse().unwrap());
                tokio::spawn(async move {
                    println!("later call: {}", outcome(actor.call(Job::Later, Some(timeout)).await));
                });
            }
            ["stop"] => actor.stop(None),
            ["kill"] => actor.kill(),
            ["drain"] => actor.drain().unwrap(),
            _ => panic!("unknown action {action:?}"),
        }
        None
    }
}
