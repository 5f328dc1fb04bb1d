//! A hundred members with a mesh: they link up, ten are replaced under load, and one freezes.

use std::time::{Duration, Instant};

use integration::{Server, http};
use tokio::time::sleep;

use crate::{fleet::Fleet, subject};

const MEMBERS: usize = 100;
const REPLACED: usize = 10;
/// So many of the members make calls, each from ten tasks.
const CALLERS: usize = 4;
/// Longer than the time between two watches, and between two probes.
const STEADY: Duration = Duration::from_secs(60);

/// Totals so far.
struct Load {
    at: Instant,
    /// Requests about pods, by these verbs.
    requests: [f64; 4],
    events: f64,
    /// All that the API server has written, to its clients and to etcd.
    bytes: f64,
    server_cpu: f64,
}

const VERBS: [&str; 4] = ["GET", "LIST", "WATCH", "PATCH"];

impl Load {
    async fn of(server: &Server, fleet: &Fleet) -> Self {
        let metrics = http::send(&fleet.bed.admin, "GET", "/metrics", "").await.1;
        let sum = |name: &str, label: &str| -> f64 {
            let is_wanted = |line: &&str| {
                let is_of_pods = line.contains("resource=\"pods\"") || line.contains("kind=\"Pod\"");
                line.starts_with(name)
                    && line.contains(label)
                    && is_of_pods
                    && !line.contains("subresource=\"status")
            };
            metrics
                .lines()
                .filter(is_wanted)
                .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
                .sum()
        };
        Self {
            at: Instant::now(),
            requests: VERBS.map(|verb| sum("apiserver_request_total{", &format!("verb=\"{verb}\""))),
            events: sum("apiserver_watch_events_total{", ""),
            bytes: subject::written(server.pids()[0]),
            server_cpu: server.pids().into_iter().map(subject::cpu).sum(),
        }
    }

    fn print(&self, what: &str, since: &Self) {
        let requests = self.requests.iter().zip(since.requests).map(|(now, then)| (now - then).to_string());
        println!(
            "| {what} | {:.1} | {} | {} | {:.1} | {:.1} |",
            (self.at - since.at).as_secs_f64(),
            requests.collect::<Vec<String>>().join(", "),
            self.events - since.events,
            (self.bytes - since.bytes) / 1e6,
            self.server_cpu - since.server_cpu,
        );
    }
}

pub async fn measure() {
    let server = Server::start("").await;
    let mut fleet = Fleet::new(&server, "mesh-node").await;
    println!(
        "\n| | Seconds | Gets, lists, watches, patches | Events | MB that the API server wrote | CPU of the API server and etcd, s |"
    );
    println!("|---|---|---|---|---|---|");
    let empty = Load::of(&server, &fleet).await;
    fleet.grow(MEMBERS, 10).await;
    Load::of(&server, &fleet).await.print("They join, ten at a time, and link up", &empty);

    fleet.members[0].1.ask("all").await;
    let linked = Load::of(&server, &fleet).await;
    let cpu = fleet.cpu();
    sleep(STEADY).await;
    let cores = (fleet.cpu() - cpu) / STEADY.as_secs_f64();
    let steady = Load::of(&server, &fleet).await;
    steady.print("They are idle", &linked);
    let memory = crate::percentile(fleet.members.iter().map(|(_, it)| it.peak_memory()).collect(), 50);

    for (_, caller) in &mut fleet.members[..CALLERS] {
        caller.ask("load 10").await;
    }
    for _ in 0..REPLACED {
        fleet.grow(MEMBERS + 1, 1).await;
        let (pod, mut old) = fleet.members.remove(CALLERS);
        fleet.bed.delete(&pod, 30).await;
        old.ask("leave").await;
        drop(old);
        fleet.bed.delete(&pod, 0).await;
    }
    fleet.agree(MEMBERS).await;
    let rolled = Load::of(&server, &fleet).await;
    rolled.print("Ten are replaced, one at a time, under load", &steady);
    let mut calls: f64 = 0.0;
    let mut failures: f64 = 0.0;
    for (_, caller) in &mut fleet.members[..CALLERS] {
        (calls, failures) = (calls + caller.ask("calls").await, failures + caller.ask("failures").await);
    }

    let began = Instant::now();
    integration::freeze(fleet.members[MEMBERS / 2].1.id()).await;
    fleet.members[0].1.ask("all").await;
    let failover = began.elapsed();
    Load::of(&server, &fleet).await.print("One freezes, until its identities answer again", &rolled);
    println!("\nidle, all together use {cores:.2} cores, and each has {memory:.0} MiB at its peak");
    println!("{failures} of {calls} calls failed in the rolling update; failover took {failover:.2?}");
    assert!(failures == 0.0 && calls > 0.0 && failover < Duration::from_secs(5));
}
