//! `examples/devices`, on the stand-in and as processes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use integration::*;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::RwLock, task::JoinSet};

use crate::assert_says;

#[tokio::test]
async fn with_no_arguments_it_kills_a_member_and_loses_nothing_acknowledged() {
    let mut demo = Process::start(tokio::process::Command::new(program("examples/devices")).env_clear());
    assert!(demo.exit().await.success(), "{}\n{}", demo.stdout(), demo.stderr());
    assert_says(
        demo.stdout(),
        &["Killed host-", "none of those was lost", "started again by itself", "too hot now"],
    );
}

async fn start(bed: &Bed, pod: &str) -> (Process, kube::Client) {
    bed.pod(pod).await;
    let port = free_port().to_string();
    let store = format!("sqlite:{}.sqlite", bed.kubeconfig.with_file_name(&bed.namespace).display());
    let arguments = ["serve", "--cluster", "shop", "--port", "0", "--http", &port, "--store", &store];
    let process = bed.run("examples/devices", pod, &arguments);
    let client = http::client(&format!("http://127.0.0.1:{port}"));
    eventually(PATIENCE, async || {
        ensure(http::send(&client, "GET", "/readyz", "").await.0 == 200, process.stderr())
    })
    .await;
    (process, client)
}

type Outcome = Result<Value, String>;

/// The members that take requests, and each device's outcomes so far.
#[derive(Clone, Default)]
struct Traffic {
    gateways: Arc<RwLock<Vec<kube::Client>>>,
    rounds: Arc<Mutex<BTreeMap<usize, Vec<Outcome>>>>,
}

impl Traffic {
    /// Each round is a report, and a diagnosis through the next member. Analysts are hardly ever idle.
    async fn device(self, device: usize) {
        for round in 1_usize.. {
            // It is held, so that a member is taken out only between requests.
            let gateways = self.gateways.read().await;
            let through = |turn: usize| &gateways[(device + round + turn) % gateways.len()];
            let outcome = async {
                let path = format!("/devices/{device}");
                let count = http::json(through(0), "POST", &path, &json!({"temperature": round})).await?;
                ensure(count == round, format!("report {round} was counted as {count}"))?;
                http::json(through(1), "POST", &format!("{path}/diagnosis"), &Value::Null).await
            };
            let outcome = outcome.await;
            self.rounds.lock().entry(device).or_default().push(outcome);
        }
    }

    async fn run_for(&self, rounds: usize) {
        let done = || self.rounds.lock().values().map(Vec::len).sum::<usize>();
        let before = done();
        eventually(PATIENCE, async || ensure(done() >= before + rounds, done())).await;
    }
}

#[tokio::test]
async fn a_rolling_update_fails_no_call_interrupts_no_job_and_a_trace_covers_three_members() {
    let bed = Bed::real().await;
    let traffic = Traffic::default();
    let mut members = Vec::new();
    let pods = ["old", "new"].map(|set| [0, 1, 2].map(|index| format!("{set}-{index}"))).concat();
    let mut devices = JoinSet::new();
    for (index, pod) in pods.iter().enumerate() {
        let (process, client) = start(&bed, pod).await;
        members.push(process);
        traffic.gateways.write().await.push(client);
        if index == 2 {
            (0..8).for_each(|device| _ = devices.spawn(traffic.clone().device(device)));
        }
        if index >= 2 {
            traffic.run_for(16).await;
        }
        if let Some(old) = index.checked_sub(3) {
            traffic.gateways.write().await.remove(0);
            traffic.run_for(3).await;
            members[old].signal("TERM");
            assert!(members[old].exit().await.success(), "{}", members[old].stderr());
            bed.delete(&pods[old], 0).await;
        }
    }
    traffic.run_for(16).await;
    let gateways = traffic.gateways.write().await;
    devices.shutdown().await;
    let jobs: Vec<Value> = traffic.rounds.lock().values().flatten().cloned().map(Result::unwrap).collect();
    assert!(jobs.iter().all(|job| job["operator"] == "unknown"), "the header must pass the twin");
    let analysts: BTreeSet<&str> = jobs.iter().map(|job| job["pod"].as_str().unwrap()).collect();
    assert_eq!(analysts.len(), pods.len(), "{analysts:?}");
    assert!(
        members.iter().all(|it| !it.stderr().contains("WARN")),
        "{:?}",
        members.iter().map(Process::stderr).collect::<Vec<_>>()
    );

    // The pollers, the topic and the singleton have all moved, and still work.
    let read = async |path: &str| http::json(&gateways[0], "GET", path, &Value::Null).await.unwrap();
    for site in ["north", "south", "west"] {
        let path = format!("/devices/thermostat-{site}");
        let before = read(&path).await;
        eventually(PATIENCE, async || ensure(read(&path).await != before, site)).await;
    }
    http::json(&gateways[1], "POST", "/devices/oven", &json!({"temperature": 220})).await.unwrap();
    eventually(PATIENCE, async || ensure(read("/too-hot").await == json!(["oven"]), "no update came")).await;

    let spans = spans(&members);
    let lines = spans.values().filter(|(_, span)| span["name"] == "handle devices.v1/Analyst").map(|last| {
        let parent = |(_, span): &&(usize, Value)| {
            spans.get(span["parent"].as_str()?).filter(|it| it.1["trace"] == span["trace"])
        };
        let line: Vec<_> = std::iter::successors(Some(last), parent).collect();
        assert_eq!((line.len(), line.last().unwrap().1["name"].as_str()), (5, Some("diagnose")), "{line:?}");
        line.iter().map(|(member, _)| member).collect::<BTreeSet<_>>().len()
    });
    let widths: Vec<usize> = lines.collect();
    let wide = widths.iter().filter(|members| **members == 3).count();
    println!(
        "measured: {} reports and jobs in a rolling update; {wide} of their traces cover three members",
        jobs.len()
    );
    assert!(widths.len() == jobs.len() && wide > 0, "each job must have run once: {widths:?}");
}

/// Each span by its id, with the number of the member that made it.
fn spans(members: &[Process]) -> BTreeMap<String, (usize, Value)> {
    let mut spans = BTreeMap::new();
    for (member, process) in members.iter().enumerate() {
        for span in process.stdout().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
            spans.insert(span["span"].as_str().unwrap().to_owned(), (member, span));
        }
    }
    spans
}
