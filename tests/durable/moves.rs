//! State through crashes, partitions and rolling updates.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::future::join_all;
use ractor::{ActorProcessingErr, ActorRef};
use ractor_kube::{Durable, Kind, Request, Turn};

use crate::*;

#[tokio::test(start_paused = true)]
async fn a_write_that_lands_after_its_member_has_crashed_and_been_replaced_is_refused() {
    let bank = Bank::default();
    let [a, b] = [bank.host("a").await, bank.host("b").await];
    let account = owned_by(&a.cluster);
    assert_eq!(deposit(&b.cluster, &account, 5).await, Ok(5));

    a.store.slow_down(seconds(20));
    let (late, ()) = tokio::join!(deposit(&b.cluster, &account, 100), async {
        sleep(millis(100)).await;
        a.pod.crash().await;
    });
    assert_eq!(late, Ok(105), "the call is sent again");
    assert_eq!(deposit(&b.cluster, &account, 1).await, Ok(106));
    // The successor's row is loaded anew after the late write has come, and after the entity has gone idle.
    sleep(seconds(90)).await;
    assert_eq!(balance(&b.cluster, &account).await, 106);
}

/// An old owner's first claim is late. It must not give the row back to the old owner.
#[tokio::test(start_paused = true)]
async fn a_late_claim_does_not_fence_the_successor() {
    let bank = Bank::default();
    let [a, b] = [bank.host("a").await, bank.host("b").await];
    let account = owned_by(&a.cluster);
    a.store.slow_down(seconds(20));
    b.cluster.entity(ACCOUNT, &account).cast(Balance).await.unwrap();
    sleep(millis(100)).await;
    a.pod.crash().await;
    assert_eq!(deposit(&b.cluster, &account, 1).await, Ok(1));
    sleep(seconds(30)).await;
    assert_eq!(deposit(&b.cluster, &account, 1).await, Ok(2));
}

/// The removed member still has its lease, and sees its successor's higher token.
#[tokio::test(start_paused = true)]
async fn a_removed_member_that_has_not_heard_cannot_write_or_take_the_row_back() {
    let bank = Bank::default();
    let old = bank.host("old").await;
    assert_eq!(deposit(&old.cluster, "ann", 5).await, Ok(5));
    bank.kubernetes.partition([&old.pod]);
    let new = bank.kubernetes.add_pod("new");
    let new = bank.builder(&new, bank.store.clone()).join().await.unwrap();
    old.pod.break_api(ractor_kube::local::Fault::Silent);
    old.pod.delete();
    eventually(|| new.health().is_ready()).await;
    assert_eq!(deposit(&new, "ann", 1).await, Ok(6));

    assert_fails(deposit(&old.cluster, "ann", 100).await, CallErrorKind::OutcomeUnknown, "has taken over");
    assert!(deposit(&old.cluster, "ann", 100).await.unwrap_err().is_safe_to_retry());
    assert_eq!(deposit(&new, "ann", 1).await, Ok(7));
}

#[tokio::test(start_paused = true)]
async fn a_rolling_update_on_a_slow_store_fails_no_call_and_loses_no_cast() {
    let bank = Bank::default();
    let slow_host = async |name: String| {
        let host = bank.host(&name).await;
        host.store.slow_down(millis(40));
        host
    };
    let mut hosts = join_all((0..3).map(|number| slow_host(format!("old-{number}")))).await;
    let caller = bank.caller().await;
    let is_done = AtomicBool::new(false);
    let client = async |account: String| {
        let mut cents = 0;
        while !is_done.load(Relaxed) {
            caller.entity(ACCOUNT, &account).cast(Deposit(1)).await.unwrap();
            cents += 2;
            assert_eq!(deposit(&caller, &account, 1).await, Ok(cents));
        }
        cents
    };
    let update = async {
        for number in 0..3 {
            hosts.push(slow_host(format!("new-{number}")).await);
            sleep(seconds(1)).await;
            hosts.remove(0).cluster.leave().await.unwrap();
        }
        is_done.store(true, Relaxed);
    };
    let (totals, ()) = tokio::join!(join_all((0..20).map(|number| client(number.to_string()))), update);
    assert!(totals.iter().all(|cents| *cents > 20), "{totals:?}");
    assert_eq!(*bank.dead_letters.lock().unwrap(), [""; 0]);
}

/// Counts its activations.
struct Starts;

impl Durable for Starts {
    type Msg = Request<(), u64>;
    type State = u64;

    async fn on_start(
        &mut self,
        _: &mut Turn<Self::Msg>,
        _: ActorRef<Self::Msg>,
        starts: &mut u64,
    ) -> Result<(), ActorProcessingErr> {
        *starts += 1;
        Ok(())
    }

    async fn handle(
        &mut self,
        _: &mut Turn<Self::Msg>,
        request: Self::Msg,
        starts: &mut u64,
    ) -> Result<(), ActorProcessingErr> {
        request.respond(|()| *starts);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn singletons_and_identities_that_always_run_are_durable_and_have_rows_of_their_own() {
    const STARTS: Kind<(), u64> = Kind::new("starts");
    let register = |builder: Builder| {
        builder
            .durable_singleton(STARTS, |_| Starts)
            .durable(STARTS, |_| Starts)
            .keep_running(STARTS, ["", "silent"])
    };
    let bank = Bank::default();
    for round in 1..=3 {
        // A new Kubernetes has no Lease, and the store has the tokens of the last one.
        let host = bank.elsewhere().host_with("a", register).await;
        assert_eq!(host.cluster.singleton(STARTS).call(()).await, Ok(round));
        assert_eq!(host.cluster.entity(STARTS, "").call(()).await, Ok(round));
        if round == 3 {
            assert_eq!(host.cluster.entity(STARTS, "silent").call(()).await, Ok(3));
        }
        host.pod.crash().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_row_with_a_token_from_far_ahead_is_loaded() {
    let bank = Bank::default();
    let ahead = wrappers::Wrapped(bank.store.clone(), wrappers::TokensAhead);
    let old = bank.host_with("a", |builder| builder.store(ahead)).await;
    deposit(&old.cluster, "ann", 5).await.unwrap();
    old.pod.crash().await;

    let new = bank.elsewhere().host("a").await;
    assert_eq!(deposit(&new.cluster, "ann", 1).await, Ok(6));
}

/// Clients deposit while members crash and are cut off, and while the store is slow, fails and loses answers.
#[test]
fn every_acknowledged_deposit_is_there_after_random_faults() {
    for_each_seed(6, |random| {
        paused_runtime().block_on(async {
            let bank = Bank::default();
            let mut hosts = join_all(["a", "b", "c"].map(|name| bank.host(name))).await;
            let caller = bank.caller().await;
            let is_done = AtomicBool::new(false);
            let client = async |account: String| {
                let (mut acknowledged, mut in_doubt, mut last) = (0, 0, 0);
                while !is_done.load(Relaxed) {
                    match deposit(&caller, &account, 1).await {
                        Ok(cents) => {
                            acknowledged += 1;
                            assert!(
                                cents > last && (acknowledged..=acknowledged + in_doubt).contains(&cents)
                            );
                            last = cents;
                        }
                        Err(error) => in_doubt += i64::from(error.may_have_been_delivered()),
                    }
                    sleep(millis(150)).await;
                }
                let cents = balance(&caller, &account).await;
                assert!(
                    acknowledged > 20 && (last..=acknowledged + in_doubt).contains(&cents),
                    "{acknowledged}"
                );
            };
            let faults = async {
                for round in 0..12 {
                    let victim = random.usize(..hosts.len());
                    let Host { pod, store, .. } = &hosts[victim];
                    store.slow_down(millis(random.choice([0, 100, 3000]).unwrap()));
                    store.lose_answers(random.usize(..2));
                    sleep(millis(random.u64(..400))).await;
                    match random.u8(..4) {
                        0 => store.fail(),
                        1 => bank.kubernetes.partition([pod]),
                        _ => {
                            pod.crash().await;
                            pod.delete();
                            hosts[victim] = bank.host(&format!("new-{round}")).await;
                        }
                    }
                    sleep(millis(random.u64(..8000))).await;
                    bank.kubernetes.heal();
                    hosts.iter().for_each(|host| host.store.repair());
                }
                sleep(seconds(20)).await;
                is_done.store(true, Relaxed);
            };
            tokio::join!(join_all((0..6).map(|number| client(number.to_string()))), faults);
        });
    });
}
