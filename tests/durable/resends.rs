//! A call whose host dies.

use ractor_kube::{CallErrorKind::*, local::Fault};

use crate::{agent::*, *};

/// Two hosts, a caller, and a running agent of the first host.
async fn cluster() -> (Bank, [Host; 2], Cluster, String) {
    let bank = Bank::default();
    let hosts = [bank.agency("a").await, bank.agency("b").await];
    let caller = bank.caller().await;
    let agent = agent_of(&hosts[0].cluster);
    run(&caller, &agent, [Add(1)]).await;
    (bank, hosts, caller, agent)
}

async fn crash_soon(host: &Host) {
    sleep(millis(100)).await;
    host.pod.crash().await;
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_stored_gets_its_first_reply_and_a_call_that_was_not_runs_again() {
    for (is_stored, runs) in [(true, 1), (false, 2)] {
        let (bank, [a, _b], caller, agent) = cluster().await;
        if is_stored {
            a.store.lose_answers(1)
        } else {
            a.store.fail()
        }
        let (journal, ()) = tokio::join!(run(&caller, &agent, [Add(10), log("ran")]), crash_soon(&a));
        assert_eq!((journal.cents, bank.outside.lines().len()), (11, runs));
        assert_eq!(run(&caller, &agent, []).await, journal);
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_that_pays_out_and_deletes_its_entity_pays_once() {
    let (bank, [a, _b], caller, agent) = cluster().await;
    a.store.lose_answers(1);
    let entity = caller.entity(AGENT, &agent);
    let (outcome, ()) = tokio::join!(entity.call(Unit(vec![tell("heir", [Add(1)]), Delete])), crash_soon(&a));
    eventually(|| bank.store.messages() == 0).await;
    assert_eq!((outcome, run(&caller, "heir", []).await.cents), (Ok(()), 1));
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_reply_was_put_off_is_not_run_again() {
    let (_bank, [a, _b], caller, agent) = cluster().await;
    let entity = caller.entity(AGENT, &agent);
    let (outcome, ()) = tokio::join!(entity.call(Slowly(vec![Add(10)])), crash_soon(&a));
    assert_fails(outcome, OutcomeUnknown, "no reply to that call is stored");
    assert_eq!(run(&caller, &agent, []).await.cents, 11);
}

#[tokio::test(start_paused = true)]
async fn a_frozen_hosts_call_succeeds_elsewhere_and_its_late_write_sends_nothing() {
    let (bank, [a, _b], caller, agent) = cluster().await;
    a.store.slow_down(seconds(8));
    let freeze = async {
        sleep(millis(100)).await;
        bank.kubernetes.partition([&a.pod]);
        a.pod.break_api(Fault::Silent);
    };
    let (journal, ()) = tokio::join!(run(&caller, &agent, [Add(-1), tell(&agent, [log("credit")])]), freeze);
    sleep(seconds(20)).await;
    assert_eq!((journal.cents, bank.outside.lines()), (0, vec!["credit".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_may_be_stored_never_counts_as_undelivered() {
    let (_bank, [a, b], caller, agent) = cluster().await;
    a.store.lose_answers(1);
    b.store.fail();
    let entity = caller.entity(AGENT, &agent);
    let (outcome, ()) = tokio::join!(entity.call(vec![Add(10)]), crash_soon(&a));
    assert!(!outcome.as_ref().unwrap_err().is_safe_to_retry());
    assert_fails(outcome, OutcomeUnknown, "it was sent again");
}

#[tokio::test(start_paused = true)]
async fn a_call_is_not_sent_again_to_a_build_in_which_the_kind_is_not_durable() {
    let bank = Bank::default();
    let with_durable_plain = |builder: Builder| builder.durable(PLAIN, |_| jobs::Sink);
    let a = bank.host_with("a", with_durable_plain).await;
    let caller = bank.caller().await;
    let _b = bank.host_with("b", |builder| jobs::add_workers(builder, &bank)).await;
    let topology = a.cluster.topology();
    let identity =
        numbers(99).into_iter().find(|it| topology.owner(PLAIN.name(), it).unwrap().pod() == "a").unwrap();
    a.store.lose_answers(1);
    let entity = caller.entity(PLAIN, identity);
    let (outcome, ()) = tokio::join!(entity.call("once".into()), crash_soon(&a));
    assert_fails(outcome, OutcomeUnknown, "not durable");
    assert_eq!(bank.outside.lines(), [""; 0]);
}
