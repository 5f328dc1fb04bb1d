//! The upgrade from release 2 and the rollback to it, with a real build of that release.

use std::{collections::BTreeMap, time::Duration};

use integration::*;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{assert_says, plugin::plugin, seconds};

/// How long newcomers are watched. This is over twice the failover time, and longer than a Lease lasts.
const WATCHED: Duration = Duration::from_secs(12);
const IDENTITIES: usize = 12;

#[derive(Clone, Copy, PartialEq)]
enum Build {
    Release2,
    Present,
}

impl Build {
    fn protocol(self) -> u32 {
        match self {
            Self::Release2 => 2,
            Self::Present => 3,
        }
    }

    /// Creates a pod whose programs are of this build.
    async fn create_pod(self, bed: &mut Bed, pod: &str) {
        if self == Self::Release2 {
            bed.release_2_pods.push(pod.into());
        }
        bed.pod(pod).await;
    }
}

/// A process of the program `candidate`.
struct Candidate {
    pod: String,
    process: Process,
}

impl Candidate {
    async fn start(bed: &Bed, pod: &str, arguments: &[&str]) -> Self {
        let locks = Server::shared().await.directory.join(format!("{}-locks", bed.namespace));
        std::fs::create_dir_all(&locks).unwrap();
        let process = Process::start(bed.command("candidate", pod).arg(locks).args(arguments));
        Self { pod: pod.into(), process }
    }

    /// The lines so far that have this field.
    fn lines_with(&self, field: &str) -> Vec<Value> {
        let output = self.process.stdout();
        let lines = output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        lines.filter(|line| line.get(field).is_some()).collect()
    }

    /// The tokens with which a role has begun here. Asserts that no other member had the role at those times.
    fn tokens(&self, role: &str) -> Vec<u64> {
        let starts = self.lines_with("began").into_iter().filter(|start| start["began"] == role);
        let token = |start: Value| {
            assert_eq!(start["overlaps"], false, "{} began too early: {start}", self.pod);
            start["token"].as_u64().unwrap()
        };
        starts.map(token).collect()
    }

    /// Waits until the entity, the singleton and the worker have all begun.
    async fn runs_everything(&self) {
        eventually(PATIENCE, async || ensure(self.lines_with("began").len() >= 3, self.process.stdout()))
            .await;
    }
}

/// Waits until every counter has this many members that are up.
async fn until_up(counters: &[Counter], count: usize) {
    for counter in counters {
        eventually(PATIENCE, async || {
            let report = counter.report().await?;
            let members = report["members"].as_array().unwrap();
            ensure(members.iter().filter(|member| member["status"] == "up").count() == count, &report)
        })
        .await;
    }
}

fn start_load(counters: &[Counter]) -> Load {
    let identities: Vec<String> = (0..IDENTITIES).map(|number| number.to_string()).collect();
    Load::start(counters, &identities, Duration::from_millis(100))
}

/// The last token of each identity, and of the coordinator.
type Tokens = BTreeMap<String, u64>;

fn last_tokens(history: &History) -> Tokens {
    let token = |calls: &[Call]| calls.last().unwrap().outcome.as_ref().unwrap()["token"].as_u64().unwrap();
    history.iter().map(|(path, calls)| (path.clone(), token(calls))).collect()
}

/// Calls each identity and the coordinator, asserts that their tokens have grown, and returns the new tokens.
async fn grown_tokens(counters: &[Counter], earlier: &Tokens) -> Tokens {
    counters[0].term_after(0).await;
    let load = start_load(counters);
    load.run_for(1).await;
    let history = load.finish().await;
    count_clean_moves(&history);
    for (path, before) in earlier {
        let first = history[path][0].outcome.as_ref().unwrap();
        assert!(first["token"].as_u64().unwrap() > *before, "{path} answered {first} after token {before}");
    }
    last_tokens(&history)
}

/// The pods that a rolling update has added. Their names begin with `next`, and those of the others with `first`.
struct Newcomers {
    build: Build,
    /// Its pod has a readiness probe.
    counter: Counter,
    /// Its pod has no probe, so Kubernetes takes it as Ready.
    candidate: Candidate,
}

impl Newcomers {
    /// Returns once both have joined.
    async fn start(bed: &mut Bed, build: Build) -> Self {
        build.create_pod(bed, "next-0").await;
        bed.set_ready("next-0", false).await;
        build.create_pod(bed, "next-1").await;
        let counter = Counter::spawn(bed, "next-0", &[], &[]);
        let mut candidate = Candidate::start(bed, "next-1", &["mesh"]).await;
        candidate.process.line(&["pods"]).await;
        eventually(PATIENCE, async || counter.report().await).await;
        Self { build, counter, candidate }
    }

    /// Asserts that they are not ready, run no actor, and have no link to the first pods.
    async fn assert_left_out(&self) {
        assert_eq!(self.counter.get("/readyz").await.0, 503);
        assert_eq!(self.counter.get("/livez").await.0, 200);
        let metrics = self.counter.get("/metrics").await.1;
        assert_zero(&metrics, &["activations_total", "singleton_held", "declarations_total"]);
        assert_apart(&self.counter.report().await.unwrap(), "first");

        let mut starts = self.candidate.lines_with("began");
        if self.build == Build::Release2 {
            // That release starts its workers whatever it finds. They get no job, because their member is not up.
            starts.retain(|start| start["began"] != "worker");
        }
        assert_eq!(starts, [] as [Value; 0]);
    }
}

fn assert_zero(metrics: &str, names: &[&str]) {
    assert_says(metrics, &["ractor_kube_members"]);
    for name in names {
        let mut series = metrics.lines().filter(|line| line.starts_with(&format!("ractor_kube_{name}")));
        assert!(series.all(|line| line.ends_with(" 0")), "{name} is not 0 in:\n{metrics}");
    }
}

/// Asserts that in this member's report the newcomers stand aside, nobody is down, and no link is up to the pods
/// whose names begin with `others`.
fn assert_apart(report: &Value, others: &str) {
    let is_in = |set: &str, entry: &Value| entry["pod"].as_str().unwrap().starts_with(set);
    for member in report["members"].as_array().unwrap() {
        let expected = if is_in("next", member) { "aside" } else { "up" };
        assert_eq!(member["status"], expected, "{report}");
    }
    let links = report["links"].as_array().unwrap();
    assert!(!links.iter().any(|link| is_in(others, link) && link["up"] == true), "{report}");
}

/// Asserts that the doctor names the pods, their protocols and the remedy, and blames nothing else.
async fn assert_diagnosed(bed: &Bed, first: Build, next: Build) {
    let (is_well, report) = plugin(bed, &["doctor"]).await;
    assert!(!is_well, "{report}");
    let first_pods = format!("protocol {} (first-0, first-1, first-2)", first.protocol());
    let next_pods = format!("protocol {} (next-0, next-1)", next.protocol());
    assert_says(&report, &[&first_pods, &next_pods, "Recreate"]);
    assert!(!["secret", "port", "TLS", "frozen"].iter().any(|word| report.contains(word)), "{report}");
}

async fn roll(first: Build, next: Build) {
    let mut bed = Bed::real().await;
    for pod in ["first-0", "first-1", "first-2"] {
        first.create_pod(&mut bed, pod).await;
    }
    let mut counters = ["first-0", "first-1"].map(|pod| Counter::spawn(&bed, pod, &[], &[]));
    let mut candidate = Candidate::start(&bed, "first-2", &["mesh"]).await;
    until_up(&counters, 3).await;
    candidate.runs_everything().await;
    counters[0].term_after(0).await;
    let load = start_load(&counters);
    load.run_for(2).await;

    // The newcomers change nothing for the first pods, however long they stay.
    let newcomers = Newcomers::start(&mut bed, next).await;
    let joined = Instant::now();
    while joined.elapsed() < WATCHED {
        newcomers.assert_left_out().await;
        for counter in &counters {
            assert_eq!(counter.get("/readyz").await.0, 200);
            assert_apart(&counter.report().await.unwrap(), "next");
        }
        sleep(seconds(1) / 4).await;
    }
    for counter in &counters {
        assert_zero(&counter.get("/metrics").await.1, &["declarations_total", "lease_lapses_total"]);
    }
    for (path, calls) in load.history() {
        let token = |call: &Call| call.outcome.as_ref().expect(&path)["token"].clone();
        assert!(calls.iter().all(|call| token(call) == token(&calls[0])), "{path} was started again");
    }
    assert_eq!(candidate.lines_with("began").len(), 3, "{}", candidate.process.stdout());

    // Whoever looks is told the cause and the remedy.
    assert_diagnosed(&bed, first, next).await;
    newcomers.counter.process.logs("Recreate").await;
    if next == Build::Present {
        assert_says(newcomers.counter.get("/readyz").await.1, &["protocol", "Recreate"]);
    } else {
        for counter in &counters {
            counter.process.logs("Recreate").await;
        }
    }

    // The first pods still hand over to each other, and a pod of their build can replace them.
    first.create_pod(&mut bed, "first-3").await;
    let mut replacement = Counter::start_in(&bed, "first-3", &[], &[]).await;
    load.add(&replacement).await;
    for counter in &mut counters {
        load.remove(counter).await;
        bed.retire(&counter.pod, &mut counter.process).await;
    }
    load.run_for(2).await;
    let history = load.finish().await;
    count_clean_moves(&history);

    // While one of the first pods is left, a newcomer does not even run what no other member hosts.
    bed.retire(&replacement.pod, &mut replacement.process).await;
    bed.set_ready("next-0", true).await;
    let (counted, coordinated) =
        tokio::join!(newcomers.counter.count("0"), newcomers.counter.get("/coordinator"));
    assert!(counted.is_err() && coordinated.0 == 503, "{counted:?} {coordinated:?}");
    newcomers.assert_left_out().await;

    // Once the last has gone, the newcomers take part by themselves.
    bed.retire(&candidate.pod, &mut candidate.process).await;
    newcomers.counter.ready().await;
    newcomers.candidate.runs_everything().await;
    for role in ["entity", "singleton"] {
        assert!(newcomers.candidate.tokens(role)[0] > candidate.tokens(role)[0], "the token of the {role}");
    }
    let counters = [newcomers.counter];
    until_up(&counters, 2).await;
    grown_tokens(&counters, &last_tokens(&history)).await;
    eventually(PATIENCE, async || {
        let (is_well, report) = plugin(&bed, &["doctor"]).await;
        ensure(is_well, report)
    })
    .await;
}

#[tokio::test]
async fn in_a_rolling_upgrade_the_newcomers_wait_and_the_old_pods_keep_serving() {
    roll(Build::Release2, Build::Present).await;
}

#[tokio::test]
async fn in_a_rolling_rollback_the_newcomers_wait_and_the_old_pods_keep_serving() {
    roll(Build::Present, Build::Release2).await;
}

#[tokio::test]
async fn tokens_keep_growing_through_an_upgrade_and_a_rollback_with_recreate() {
    let mut bed = Bed::real().await;
    let mut tokens = Tokens::new();
    for (set, build) in [("old", Build::Release2), ("new", Build::Present), ("back", Build::Release2)] {
        let pods = [0, 1].map(|index| format!("{set}-{index}"));
        for pod in &pods {
            build.create_pod(&mut bed, pod).await;
        }
        let mut counters = pods.each_ref().map(|pod| Counter::spawn(&bed, pod, &[], &[]));
        until_up(&counters, 2).await;
        assert_eq!(bed.record(&pods[0]).await["protocol"], build.protocol());
        tokens = grown_tokens(&counters, &tokens).await;
        assert_eq!(tokens.len(), IDENTITIES + 1);

        // One pod leaves in time. The other is killed at the end of its grace period, and so says no farewell.
        let holder = counters[0].term_after(0).await.0;
        counters.sort_by_key(|counter| counter.pod != holder);
        let [graceful, killed] = &mut counters;
        bed.delete(&killed.pod, 30).await;
        bed.retire(&graceful.pod, &mut graceful.process).await;
        killed.process.kill().await;
        bed.delete(&killed.pod, 0).await;
    }
}

/// Waits until each of these members sees exactly these members, and they agree on the owners.
async fn until_agreed(candidates: &[Candidate]) {
    let mut pods: Vec<&str> = candidates.iter().map(|candidate| &*candidate.pod).collect();
    pods.sort_unstable();
    eventually(PATIENCE, async || {
        let views: Vec<Value> = candidates
            .iter()
            .map(|candidate| candidate.lines_with("pods").pop().unwrap_or_default())
            .collect();
        let is_complete = views[0]["pods"] == json!(pods) && views[0]["owners"][0].is_string();
        ensure(is_complete && views.iter().all(|view| *view == views[0]), views)
    })
    .await;
}

#[tokio::test]
async fn members_with_no_mesh_roll_both_ways_and_their_terms_never_overlap() {
    let mut bed = Bed::real().await;
    let mut candidates: Vec<Candidate> = Vec::new();
    let mut highest_retired: u64 = 0;
    for (set, build) in [("old", Build::Release2), ("new", Build::Present), ("back", Build::Release2)] {
        for pod in [0, 1].map(|index| format!("{set}-{index}")) {
            build.create_pod(&mut bed, &pod).await;
            candidates.push(Candidate::start(&bed, &pod, &[]).await);
            until_agreed(&candidates).await;
            assert_eq!(bed.record(&pod).await["protocol"], 0);
            let report = plugin(&bed, &["doctor"]).await.1;
            assert!(report.contains("cluster shop") && !report.contains("Recreate"), "{report}");

            if candidates.len() > 2 {
                let mut replaced = candidates.remove(0);
                bed.retire(&replaced.pod, &mut replaced.process).await;
                highest_retired = replaced.tokens("singleton").into_iter().fold(highest_retired, u64::max);
            }
            // Exactly one of the running members has had a term, and that term is the newest.
            let tokens: Vec<u64> = eventually(PATIENCE, async || {
                let tokens: Vec<u64> = candidates.iter().flat_map(|it| it.tokens("singleton")).collect();
                ensure(!tokens.is_empty(), "no term has begun").map(|()| tokens)
            })
            .await;
            assert!(tokens.len() == 1 && tokens[0] > highest_retired, "{tokens:?} after {highest_retired}");
        }
    }
}
