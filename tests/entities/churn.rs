//! Real members with entities, under load and seeded churn.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use ractor_kube::{CallError, local::Fault};
use tokio::task::JoinSet;

use crate::*;

const SLOTS: usize = 5;
const IDENTITIES: usize = 12;

#[test]
fn no_two_activations_overlap_and_nothing_is_delivered_twice() {
    for_each_seed(16, |random| paused_runtime().block_on(simulate(random)));
}

/// The next number to send, and the outcome of each call that has ended.
#[derive(Default)]
struct Calls {
    next: AtomicU64,
    outcomes: Mutex<BTreeMap<u64, Result<String, CallError>>>,
}

impl Calls {
    async fn make(&self, cluster: &Cluster, identity: &str) -> Result<String, CallError> {
        let number = self.next.fetch_add(1, Relaxed);
        let outcome = cluster.entity(PROBE, identity).call(Order::Note(number)).await;
        self.outcomes.lock().unwrap().insert(number, outcome.clone());
        outcome
    }
}

/// Joins, and then calls every identity again and again, whatever this member's view says.
async fn run(fixture: Fixture, pod: Pod, calls: Arc<Calls>) -> Cluster {
    let cluster = fixture.host(&pod).join().await.unwrap();
    for identity in 0..IDENTITIES {
        let cluster = cluster.clone();
        let calls = calls.clone();
        tokio::spawn(async move {
            while cluster.health().is_live() {
                let _ = calls.make(&cluster, &identity.to_string()).await;
                sleep(millis(fastrand::u64(..1500))).await;
            }
        });
    }
    cluster
}

async fn simulate(random: &mut Rng) {
    let fixture = Fixture::default();
    let calls = Arc::<Calls>::default();
    let kubernetes = &fixture.kubernetes;
    let mut serial = 0;
    let mut start = async || {
        serial += 1;
        let pod = kubernetes.add_pod(&format!("p{serial}"));
        (pod.clone(), run(fixture.clone(), pod, calls.clone()).await)
    };
    let mut members = Vec::new();
    let began = tokio::time::Instant::now();
    for _ in 0..30 {
        while members.len() < 3 {
            members.push(start().await);
        }
        let index = random.usize(..members.len());
        let (pod, cluster) = members[index].clone();
        let action = random.u8(..12);
        // Shown only if the seed fails.
        let overlaps = fixture.journal.lock().unwrap().overlaps.len();
        let pods: Vec<_> = members.iter().map(|(pod, _)| pod.name()).collect();
        println!("{:?}, {overlaps} overlaps: action {action} on {} of {pods:?}", began.elapsed(), pod.name());
        match action {
            0..=2 if members.len() < SLOTS => members.push(start().await),
            3 => drop((
                members.remove(index),
                tokio::spawn(async move {
                    if cluster.leave().await.is_err() {
                        pod.crash().await;
                    }
                }),
            )),
            4 => members.remove(index).0.crash().await,
            5 => members.remove(index).0.delete(),
            6 | 7 => pod.set_ready(random.bool()),
            // One member at a time loses the API server. A watch that went silent lags for longer.
            8..=10 => {
                kubernetes.repair_api();
                kubernetes.heal();
                pod.break_api(if random.bool() { Fault::Silent } else { Fault::Down });
                if random.u8(..3) == 0 {
                    println!("  and a partition");
                    kubernetes.partition([&pod]);
                }
            }
            _ => kubernetes.expire_watches(),
        }
        let longest = random.choice([5, 500, 5000, 12_000]).unwrap();
        sleep(millis(random.u64(..longest))).await;
    }
    kubernetes.repair_api();
    kubernetes.heal();
    members.iter().for_each(|(pod, _)| pod.set_ready(true));
    sleep(seconds(50)).await;
    for identity in (0..IDENTITIES).map(|identity| identity.to_string()) {
        let host = calls.make(&members[0].1, &identity).await.unwrap();
        assert_eq!(fixture.running(&identity), [host]);
    }
    let (starts, mut notes) = {
        let record = fixture.journal.lock().unwrap();
        (record.starts, record.notes.values().flatten().copied().collect::<Vec<_>>())
    };
    notes.sort_unstable();
    assert!(notes.windows(2).all(|pair| pair[0] != pair[1]), "a message was delivered twice");
    assert!(starts > IDENTITIES, "nothing moved");

    let outcomes = calls.outcomes.lock().unwrap();
    for (number, outcome) in outcomes.iter() {
        let delivered = notes.binary_search(number).is_ok();
        let truthful = outcome
            .as_ref()
            .map_or_else(|error| error.may_have_been_delivered() || !delivered, |_| delivered);
        assert!(truthful, "call {number} gave {outcome:?}, and was delivered: {delivered}");
    }
    let answered = outcomes.values().filter(|outcome| outcome.is_ok()).count();
    assert!(2 * answered > outcomes.len(), "only {answered} of {} calls were answered", outcomes.len());
}

#[test]
fn joins_and_graceful_leaves_fail_no_call_and_every_cast_is_handled_once_in_order() {
    for_each_seed(6, |random| paused_runtime().block_on(deploy_at_random(random)));
}

/// Joins and leaves overlap, and can follow each other before a handover is over.
async fn deploy_at_random(random: &mut Rng) {
    let kubernetes = Kubernetes::new();
    let audit = workload::Audit::default();
    let mut serial = 0;
    let mut member = || {
        serial += 1;
        Cluster::builder("shop").local(&kubernetes.add_pod(&format!("p{serial}"))).mesh("secret")
    };
    let mut hosts = vec![workload::host(member()).join().await.unwrap()];
    let mut changes = JoinSet::new();
    let web = audit.host(member()).join().await.unwrap();
    let (done, is_done) = tokio::sync::watch::channel(false);
    let churn = async {
        for _ in 0..16 {
            let longest = random.choice([2, 30, 300, 2000]).unwrap();
            sleep(millis(random.u64(..longest))).await;
            hosts.extend(std::iter::from_fn(|| changes.try_join_next()).flat_map(Result::unwrap));
            if hosts.len() > 1 && random.usize(..SLOTS) < hosts.len() {
                let leaver = hosts.remove(random.usize(..hosts.len()));
                changes.spawn(async move {
                    assert_eq!((leaver.leave().await.ok(), leaver.entities_killed()), (Some(()), 0));
                    None
                });
            } else {
                let builder = workload::host(member());
                changes.spawn(async { Some(builder.join().await.unwrap()) });
            }
        }
        hosts.extend(changes.join_all().await.into_iter().flatten());
        done.send_replace(true);
    };
    tokio::join!(audit.load(&web, 4, is_done), churn);
    let findings = audit.findings();
    assert_eq!(findings.faults, [""; 0]);
    let counts = (findings.calls, findings.casts, findings.moves);
    let slowest = findings.slowest_idle;
    assert!(counts.0 > 50 && counts.1 > 240 && counts.2 > 10 && slowest < 1.0, "{counts:?}, {slowest}");
}
