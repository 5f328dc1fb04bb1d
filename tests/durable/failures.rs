//! Messages that keep failing, and messages that a build does not know.

use ractor_kube::{
    Kind, PerMessage,
    store::{FailingMessage, FailingMessages},
};

use crate::{
    agent::*,
    wrappers::{Counting, REJECTED},
    *,
};

pub async fn failing(bank: &Bank) -> Vec<FailingMessage> {
    let mut messages = FailingMessages::new(bank.store.clone());
    let mut all = Vec::new();
    while let Some(message) = messages.next().await.unwrap() {
        all.push(message);
    }
    all
}

#[tokio::test(start_paused = true)]
async fn a_message_that_keeps_failing_holds_back_the_next_until_it_is_parked_and_can_then_be_retried() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    bank.outside.set_broken(true);
    run(
        &cluster,
        "ann",
        [tell("bob", [log("before")]), tell("bob", [log("poison"), Fragile]), tell("bob", [log("behind")])],
    )
    .await;
    sleep(seconds(240)).await;
    assert_eq!(lines(&cluster, "bob").await, ["before"]);
    sleep(seconds(15)).await;
    assert_eq!(lines(&cluster, "bob").await, ["before", "behind"]);
    assert_eq!(bank.outside.lines().len(), 12);

    bank.store.skip(seconds(1_000_000)).await;
    let [parked] = &failing(&bank).await[..] else { panic!("one message is parked") };
    assert_eq!(
        (parked.is_parked, parked.attempts, &*parked.kind, &*parked.identity),
        (true, 10, "agent", "bob")
    );
    assert_eq!(parked.error, "it is broken");
    bank.outside.set_broken(false);
    let operator = FailingMessages::new(bank.store.clone());
    assert_eq!([operator.retry(parked).await, operator.delete(parked).await], [Ok(true), Ok(false)]);
    sleep(seconds(2)).await;
    assert_eq!(lines(&cluster, "bob").await, ["before", "behind", "poison"]);
}

#[tokio::test(start_paused = true)]
async fn a_reminder_and_a_job_that_keep_failing_hold_back_nothing_and_are_parked() {
    let bank = Bank::default();
    let register = |builder| jobs::add_workers(bank.outside.add_agents(builder), &bank).park_after(3);
    let cluster = bank.host_with("a", register).await.cluster;
    bank.outside.set_broken(true);
    run(&cluster, "ann", [remind("r", millis(1), [Fragile]), Job("job".into())]).await;
    sleep(millis(500)).await;
    run(&cluster, "bob", [tell("ann", [log("behind")])]).await;
    sleep(millis(50)).await;
    assert_eq!(lines(&cluster, "ann").await, ["behind"]);
    sleep(seconds(60)).await;
    let parked = failing(&bank).await;
    assert!(parked.len() == 2 && parked.iter().all(|it| it.is_parked && it.attempts == 3), "{parked:?}");
    assert_eq!(bank.outside.lines().len(), 4);

    let job = parked.iter().find(|message| message.reminder.is_none()).unwrap();
    assert_eq!(FailingMessages::new(bank.store.clone()).delete(job).await, Ok(true));
    run(&cluster, "ann", [Cancel("r".into())]).await;
    assert_eq!(bank.store.messages(), 0);
}

#[tokio::test(start_paused = true)]
async fn only_the_message_whose_state_the_store_rejects_is_parked() {
    let bank = Bank::default();
    let store = Counting::new(bank.store.clone());
    let cluster = bank
        .host_with("a", |builder| bank.outside.add_agents(builder).store(store).park_after(3))
        .await
        .cluster;
    run(
        &cluster,
        "ann",
        [tell("bob", [log(0)]), tell("bob", [log(1)]), tell("bob", [Add(REJECTED)]), tell("bob", [log(2)])],
    )
    .await;
    sleep(seconds(30)).await;
    assert_eq!(lines(&cluster, "bob").await, numbers(3));
    let parked = failing(&bank).await;
    assert!(
        parked.len() == 1 && parked[0].is_parked && parked[0].error.contains("a constraint"),
        "{parked:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_message_that_the_build_does_not_know_waits_for_the_rollout_and_keeps_its_place() {
    use ractor_kube::{Durable, Turn};

    ractor_kube::messages! { enum OldMessage { Run(Script) -> () } }
    struct OldAgent;
    impl Durable for OldAgent {
        type Msg = OldMessage;
        type State = Journal;

        async fn handle(
            &mut self,
            _: &mut Turn<Self::Msg>,
            message: OldMessage,
            _: &mut Journal,
        ) -> Result<(), ractor::ActorProcessingErr> {
            let OldMessage::Run(request) = message;
            Err(format!("{request:?} has overtaken a message").into())
        }
    }

    let bank = Bank::default();
    let old_kind: Kind<OldMessage, PerMessage> = Kind::new(AGENT.name());
    let old = bank.host_with("old", |builder| builder.durable(old_kind, |_| OldAgent)).await;
    old.cluster.entity(AGENT, "ann").send(Unit(vec![log(0)])).await.unwrap();
    old.cluster.entity(AGENT, "ann").send(vec![log(1)]).await.unwrap();
    bank.store.skip(seconds(7 * 24 * 3600)).await;
    let [waiting] = &failing(&bank).await[..] else { panic!("one message waits") };
    assert!(!waiting.is_parked && waiting.error.contains("does not know the message `Unit`"), "{waiting:?}");

    let new = bank.agency("new").await;
    old.cluster.leave().await.unwrap();
    eventually(|| bank.store.messages() == 0).await;
    assert_eq!(lines(&new.cluster, "ann").await, numbers(2));
}
