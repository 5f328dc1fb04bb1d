use std::sync::{Arc, Mutex};

use k8s_openapi::api::coordination::v1::Lease;
use ractor_kube::{Term, local::Fault};
use tokio::time::{Instant, sleep};

use crate::{support::*, *};

const NAME: &str = "调度/one; $ and only";

/// The terms that are running: the pod, the token and the actor.
type Running = Arc<Mutex<Vec<(String, u64, ractor::ActorCell)>>>;

struct Scheduler(Running, Term);

impl Actor for Scheduler {
    type Msg = Event;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Event>, (): ()) -> Result<(), ActorProcessingErr> {
        let pod = self.1.cluster().me().unwrap().pod().to_owned();
        self.0.lock().unwrap().push((pod, self.1.token(), myself.get_cell()));
        Ok(())
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.0.lock().unwrap().retain(|(_, token, _)| *token != self.1.token());
    }
}

struct Fixture {
    kubernetes: Kubernetes,
    running: Running,
    members: Vec<(Pod, Cluster)>,
}

impl Fixture {
    /// Three candidates, of which the first has held the Lease for a while.
    async fn new() -> (Self, u64) {
        let mut fixture =
            Self { kubernetes: Kubernetes::new(), running: Running::default(), members: Vec::new() };
        for name in ["a", "b", "c"] {
            let pod = fixture.kubernetes.add_pod(name);
            let running = fixture.running.clone();
            let builder = member(&pod).singleton(NAME, move |term| (Scheduler(running.clone(), term), ()));
            fixture.members.push((pod, builder.holder_deletion_cost(7).join().await.unwrap()));
        }
        let token = fixture.next_term(0, seconds(2)).await;
        sleep(seconds(30)).await;
        assert_eq!(fixture.term(), Some(("a".into(), token)));
        (fixture, token)
    }

    fn term(&self) -> Option<(String, u64)> {
        let running = self.running.lock().unwrap();
        assert!(running.len() <= 1, "{running:?}");
        running.first().map(|(pod, token, _)| (pod.clone(), *token))
    }

    async fn next_term(&self, old: u64, within: std::time::Duration) -> u64 {
        let began = Instant::now();
        loop {
            if let Some((_, token)) = self.term().filter(|(_, token)| *token > old) {
                return token;
            }
            assert!(began.elapsed() < within, "no new term");
            sleep(millis(10)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_leave_a_termination_or_a_crash_hands_over_within_a_second() {
    for way in 0..3 {
        let (fixture, token) = Fixture::new().await;
        let (pod, cluster) = &fixture.members[0];
        match way {
            0 => cluster.leave().await.unwrap(),
            1 => pod.terminate(seconds(30)),
            _ => pod.crash().await,
        }
        assert_eq!(fixture.next_term(token, seconds(1)).await, token + 1);
        let holder = fixture.members[1].1.holder(NAME).await.unwrap().unwrap();
        assert_eq!(Some((holder.pod().into(), holder.token())), fixture.term());
    }
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_is_cut_off_is_waited_out_even_if_its_pod_is_deleted() {
    let (fixture, token) = Fixture::new().await;
    let pod = &fixture.members[0].0;
    let began = Instant::now();
    pod.break_api(Fault::Silent);
    pod.delete();
    fixture.next_term(token, seconds(12)).await;
    assert!(began.elapsed() >= seconds(8));
}

#[tokio::test(start_paused = true)]
async fn one_failed_renewal_does_not_end_a_term() {
    for fault in [Fault::Down, Fault::Silent, Fault::LateWrites(seconds(0))] {
        let (fixture, token) = Fixture::new().await;
        fixture.kubernetes.break_api(fault);
        sleep(millis(2500)).await;
        fixture.kubernetes.repair_api();
        sleep(seconds(60)).await;
        assert_eq!(fixture.term(), Some(("a".into(), token)), "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_token_goes_on_growing_when_the_lease_is_deleted() {
    let (fixture, token) = Fixture::new().await;
    let leases = kube::Api::<Lease>::default_namespaced(fixture.kubernetes.client());
    let name = leases.list(&Default::default()).await.unwrap().items.remove(0).metadata.name.unwrap();
    leases.delete(&name, &Default::default()).await.unwrap();
    fixture.next_term(token, seconds(12)).await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_with_an_impossible_token_is_ignored_and_tokens_go_on_growing() {
    let (fixture, first) = Fixture::new().await;
    let leases = kube::Api::<Lease>::default_namespaced(fixture.kubernetes.client());
    let mut token = first;
    for impossible in [u64::MAX, u64::MAX - 1, 100 * first] {
        let lease = leases.list(&Default::default()).await.unwrap().items.remove(0).metadata;
        let term = lease.annotations.unwrap()["ractor-kube/term"]
            .replace(&token.to_string(), &impossible.to_string());
        let patch = kube::api::Patch::Merge(
            serde_json::json!({"metadata": {"annotations": {"ractor-kube/term": term}}}),
        );
        leases.patch(&lease.name.unwrap(), &Default::default(), &patch).await.unwrap();
        token = fixture.next_term(token, seconds(12)).await;
        assert!(token < first + 3_600_000, "{impossible} raised the token to {token}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_actor_that_fails_gives_up_the_term_and_the_deletion_cost() {
    let (fixture, token) = Fixture::new().await;
    let cost = async |pod: &str| {
        let mut annotations = pods(&fixture.kubernetes).get(pod).await.unwrap().metadata.annotations.unwrap();
        annotations.remove("controller.kubernetes.io/pod-deletion-cost")
    };
    assert_eq!((cost("a").await, cost("b").await), (Some("7".into()), None));
    fixture.running.lock().unwrap()[0].2.kill();
    fixture.next_term(token, seconds(1)).await;
    sleep(seconds(1)).await;
    assert_eq!((cost("a").await, cost(&fixture.term().unwrap().0).await), (None, Some("7".into())));
}
