//! Stored messages to workers and to ordinary entities.

use std::collections::BTreeSet;

use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{Durable, Headers, Request, Turn};

use crate::{agent::*, *};

/// Notes each delivery as its text, its id and its tenant. A text that is a number takes that many seconds.
struct Worker(Outside);

impl Actor for Worker {
    type Msg = Request<String>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        job: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let id = job.message_id();
        let (text, _reply) = job.into_parts();
        self.0.note(format!("{text} {id:?} {:?}", Headers::current().get("tenant")));
        sleep(seconds(text.parse().unwrap_or(0))).await;
        self.0.check()
    }
}

/// The durable form of the ordinary entity.
pub struct Sink;

impl Durable for Sink {
    type Msg = Request<String>;
    type State = Vec<String>;

    async fn handle(
        &mut self,
        _: &mut Turn<Self::Msg>,
        request: Self::Msg,
        texts: &mut Vec<String>,
    ) -> Result<(), ActorProcessingErr> {
        request.respond(|text| texts.push(text));
        Ok(())
    }
}

pub fn add_workers(builder: Builder, bank: &Bank) -> Builder {
    let [one, other] = [bank.outside.clone(), bank.outside.clone()];
    builder
        .workers(WORKER, 4, move |_| (Worker(one.clone()), ()))
        .entity(PLAIN, move |_| (Worker(other.clone()), ()))
}

/// A member with workers, and with no store.
async fn workshop(bank: &Bank, name: &str) -> (Pod, Cluster) {
    let pod = bank.kubernetes.add_pod(name);
    let cluster = add_workers(bank.member(&pod), bank).join().await.unwrap();
    (pod, cluster)
}

fn distinct(bank: &Bank) -> usize {
    BTreeSet::from_iter(bank.outside.lines()).len()
}

#[tokio::test(start_paused = true)]
async fn with_no_fault_each_job_is_delivered_once_however_long_it_takes() {
    let bank = Bank::default();
    let hosts = [bank.agency("a").await, bank.agency("b").await];
    let _workshop = workshop(&bank, "w").await;
    let script =
        [vec![Job("100".into()), TellPlain("ann".into(), "100".into())], vec![Job("short".into()); 600]]
            .concat();
    Headers::default().with("tenant", "acme").scope(run(&hosts[0].cluster, "ann", script)).await;
    sleep(millis(50)).await;
    assert_eq!(bank.store.messages(), 2);
    sleep(seconds(101)).await;
    assert_eq!((bank.outside.lines().len(), distinct(&bank), bank.store.messages()), (602, 602, 0));
    assert!(
        bank.outside.lines().iter().all(|line| line.ends_with("Some(\"acme\")") && !line.contains("None"))
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_comes_again_with_the_same_id_after_a_failure_and_after_the_death_of_either_member() {
    let bank = Bank::default();
    let first = bank.agency("a").await;
    let (pod, _cluster) = workshop(&bank, "w").await;
    let until_delivered = async |count| eventually(|| bank.outside.lines().len() == count).await;
    bank.outside.set_broken(true);
    first.cluster.worker(WORKER).send("30".into()).await.unwrap();
    until_delivered(2).await;
    bank.outside.set_broken(false);
    let _next = workshop(&bank, "x").await;
    pod.crash().await;
    until_delivered(3).await;
    let _second = bank.agency("b").await;
    first.pod.crash().await;
    until_delivered(4).await;
    eventually(|| bank.store.messages() == 0).await;
    assert_eq!((bank.outside.lines().len(), distinct(&bank)), (4, 1));
}

#[tokio::test(start_paused = true)]
async fn jobs_wait_for_their_workers_without_using_up_their_attempts() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    run(&cluster, "ann", vec![Job("job".into()); 1000]).await;
    run(&cluster, "ann", [TellPlain("bob".into(), "text".into())]).await;
    sleep(seconds(300)).await;
    assert!(
        failures::failing(&bank)
            .await
            .iter()
            .all(|message| message.attempts == 0 && message.error.contains("no member hosts"))
    );
    let _workshop = workshop(&bank, "w").await;
    eventually(|| bank.store.messages() == 0).await;
    assert_eq!((bank.outside.lines().len(), distinct(&bank)), (1001, 1001));
}

#[tokio::test(start_paused = true)]
async fn an_ordinary_entity_that_hangs_delays_no_other_entity_of_its_kind() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    let _workshop = workshop(&bank, "w").await;
    run(&cluster, "ann", vec![TellPlain("stuck".into(), "3000".into()); 5000]).await;
    sleep(seconds(30)).await;
    run(&cluster, "ann", [TellPlain("bob".into(), "text".into())]).await;
    sleep(millis(5)).await;
    assert_eq!((bank.outside.lines().len(), bank.store.messages()), (2, 5000));
}

#[tokio::test(start_paused = true)]
async fn a_member_that_leaves_repeats_no_job() {
    let bank = Bank::default();
    let first = bank.host_with("a", |builder| add_workers(bank.outside.add_agents(builder), &bank)).await;
    let _second = bank.host_with("b", |builder| add_workers(bank.outside.add_agents(builder), &bank)).await;
    first.store.slow_down(millis(20));
    run(&first.cluster, &agent_of(&first.cluster), vec![Job("2".into()); 100]).await;
    sleep(seconds(1)).await;
    first.cluster.leave().await.unwrap();
    eventually(|| bank.store.messages() == 0).await;
    assert_eq!((bank.outside.lines().len(), distinct(&bank)), (100, 100));
}

#[tokio::test(start_paused = true)]
async fn the_crashes_of_members_park_no_job() {
    let bank = Bank::default();
    let caller = bank.caller().await;
    for round in 0..3 {
        let host = bank
            .host_with(&format!("host-{round}"), |builder| bank.outside.add_agents(builder).park_after(1))
            .await;
        let (pod, _cluster) = workshop(&bank, &format!("w-{round}")).await;
        if round == 0 {
            run(&caller, "ann", vec![Job("30".into()); 20]).await;
        }
        sleep(seconds(20)).await;
        pod.crash().await;
        sleep(seconds(u64::from(round == 1))).await;
        host.pod.crash().await;
    }
    let _members = (bank.agency("last").await, workshop(&bank, "w").await);
    sleep(seconds(200)).await;
    assert_eq!((distinct(&bank), bank.store.messages()), (20, 0));
}

#[tokio::test(start_paused = true)]
async fn a_skip_waits_for_slow_jobs_and_turns_and_moves_the_clock_by_exactly_its_time() {
    let bank = Bank::default();
    let cluster =
        bank.host_with("a", |builder| add_workers(bank.outside.add_agents(builder), &bank)).await.cluster;
    let day = seconds(24 * 3600);
    run(&cluster, "ann", [RemindEvery("r".into(), day, vec![Sleep(seconds(20)), Job("60".into())])]).await;
    let began = bank.store.now();
    bank.store.skip(4 * day - millis(1)).await;
    assert_eq!(
        (bank.outside.lines().len(), distinct(&bank), bank.store.now()),
        (3, 3, began + 4 * day - millis(1))
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_is_done_when_its_handler_succeeds_and_is_listed_with_its_handlers_error() {
    struct Silent(Outside);
    impl Actor for Silent {
        type Msg = Request<String, u64>;
        type State = ();
        type Arguments = ();

        async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
            Ok(())
        }

        async fn handle(
            &self,
            _: ActorRef<Self::Msg>,
            job: Self::Msg,
            (): &mut (),
        ) -> Result<(), ActorProcessingErr> {
            let _parts = job.into_parts();
            self.0.check()
        }
    }

    let bank = Bank::default();
    let kind: ractor_kube::Kind<String, u64> = ractor_kube::Kind::new("silent");
    let outside = bank.outside.clone();
    let cluster = bank
        .host_with("a", |builder| builder.workers(kind, 1, move |_| (Silent(outside.clone()), ())))
        .await
        .cluster;
    bank.outside.set_broken(true);
    cluster.worker(kind).send(String::new()).await.unwrap();
    sleep(millis(100)).await;
    let failing = failures::failing(&bank).await;
    assert!(failing[0].error.ends_with("it is broken"), "{failing:?}");
    bank.outside.set_broken(false);
    eventually(|| bank.store.messages() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn hundreds_of_ordinary_entities_that_hang_delay_no_job_and_no_other_entity() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    let _workshop = workshop(&bank, "w").await;
    let stuck = numbers(520).into_iter().flat_map(|identity| vec![TellPlain(identity, "3000".into()); 8]);
    run(&cluster, "ann", Vec::from_iter(stuck)).await;
    sleep(seconds(3)).await;
    run(&cluster, "ann", [Job("job".into()), TellPlain("bob".into(), "text".into())]).await;
    sleep(millis(5)).await;
    assert_eq!(bank.outside.lines().len(), 522);
}
