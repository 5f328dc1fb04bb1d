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
