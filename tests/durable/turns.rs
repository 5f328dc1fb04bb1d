//! A turn is stored whole or not at all, and nobody sees it before that.

use futures::{FutureExt, future::join_all};
use ractor_kube::CallErrorKind::*;

use crate::{wrappers::Counting, *};

const LAG: std::time::Duration = std::time::Duration::from_millis(500);

/// The stored balance, as the summary shows it.
fn stored(bank: &Bank, account: &str) -> i64 {
    let summary = bank.store.summary("account", account);
    summary.map_or(0, |it| serde_json::from_str::<serde_json::Value>(&it).unwrap()["cents"].as_i64().unwrap())
}

async fn slow_host(bank: &Bank) -> Cluster {
    let host = bank.host("a").await;
    for account in ["ann", "bob"] {
        balance(&host.cluster, account).await;
    }
    host.store.slow_down(LAG);
    host.cluster
}

#[tokio::test(start_paused = true)]
async fn every_sort_of_reply_waits_until_its_state_is_stored() {
    let bank = Bank::default();
    let cluster = slow_host(&bank).await;
    let ann = cluster.entity(ACCOUNT, "ann");
    assert_eq!((ann.call(Deposit(5)).await, stored(&bank, "ann")), (Ok(5), 5));
    assert_eq!((ann.call(Touch).await, stored(&bank, "ann")), (Ok(()), 6));
    assert_eq!((ann.call(Defer).await, stored(&bank, "ann")), (Ok(7), 7));
    ann.cast(Deposit(1)).await.unwrap();
    assert_eq!((ann.call(Balance).await, stored(&bank, "ann")), (Ok(8), 8));
}

#[tokio::test(start_paused = true)]
async fn a_call_and_a_publish_from_a_handler_wait_for_the_earlier_turns() {
    let bank = Bank::default();
    let cluster = slow_host(&bank).await;
    let mut news = cluster.subscribe_to(&NEWS).await.unwrap();
    let ann = cluster.entity(ACCOUNT, "ann");
    ann.cast(Deposit(5)).await.unwrap();
    ann.cast(Publish).await.unwrap();
    assert_eq!((news.recv().await.unwrap().unwrap(), stored(&bank, "ann")), (5, 5));

    let began = Instant::now();
    ann.cast(Deposit(1)).await.unwrap();
    assert_eq!(ann.call(Copy("bob".into())).await, Ok(Ok(6)));
    assert!(began.elapsed() >= 2 * LAG, "bob's write must begin after ann's write has ended");
}

#[tokio::test(start_paused = true)]
async fn a_failed_turn_leaves_nothing_behind_and_does_not_fail_the_turns_before_it() {
    let bank = Bank::default();
    let cluster = slow_host(&bank).await;
    let ann = cluster.entity(ACCOUNT, "ann");
    for (round, (how, kind, words)) in (1..).zip([
        (Misbehave::Fail, OutcomeUnknown, "its turn was undone"),
        (Misbehave::Panic, OutcomeUnknown, "its turn was undone"),
        (Misbehave::Grow, TooLarge, "a state of over 4096 KiB"),
        (Misbehave::MakeUndecodable, OutcomeUnknown, "a state that cannot be stored"),
    ]) {
        let (first, second, failed, after) =
            tokio::join!(ann.call(Deposit(10)), ann.call(Deposit(90)), ann.call(how), ann.call(Balance));
        assert_eq!([first, second, after], [Ok(round * 100 - 90), Ok(round * 100), Ok(round * 100)]);
        assert_fails(failed, kind, words);
    }
    assert_fails(ann.call(GiveUp).await, OutcomeUnknown, "its turn was undone");
    assert_fails(ann.call(Note("x".repeat(64 << 10))).await, TooLarge, "a summary of over 64 KiB");
    assert_eq!((ann.call(Balance).await, stored(&bank, "ann")), (Ok(400), 400));
}

#[tokio::test(start_paused = true)]
async fn turns_and_entities_share_writes_and_reads_make_no_request() {
    let bank = Bank::default();
    let store = Counting::new(bank.store.clone());
    let cluster = bank.host_with("a", |builder| builder.store(store.clone())).await.cluster;
    let accounts: Vec<String> = (0..500).map(|number| number.to_string()).collect();
    bank.store.slow_down(millis(5));
    join_all(accounts.iter().map(|account| balance(&cluster, account))).await;
    let claims = store.take().claims;
    assert!((1..=20).contains(&claims), "{claims} requests for 500 loads");

    join_all(accounts.iter().map(|account| deposit(&cluster, account, 1).map(Result::unwrap))).await;
    let balances = join_all((0..500).map(|_| deposit(&cluster, "0", 1).map(Result::unwrap))).await;
    assert_eq!(balances, Vec::from_iter(2..502));
    let writes = store.take().writes;
    assert!((2..=10).contains(&writes), "{writes} requests for 1,000 turns");

    join_all(accounts.iter().map(|account| balance(&cluster, account))).await;
    deposit(&cluster, "0", 0).await.unwrap();
    assert_eq!(store.take(), Default::default());
}

#[tokio::test(start_paused = true)]
async fn a_row_that_the_store_rejects_fails_only_its_own_entity() {
    let bank = Bank::default();
    let store = Counting::new(bank.store.clone());
    let cluster = bank.host_with("a", |builder| builder.store(store.clone())).await.cluster;
    bank.store.slow_down(millis(5));
    let cents = |number| if number == 37 { wrappers::REJECTED } else { number };
    let calls = (1..100).map(async |number| deposit(&cluster, &number.to_string(), cents(number)).await);
    for (number, outcome) in (1..).zip(join_all(calls).await) {
        if number == 37 {
            assert_fails(outcome, OutcomeUnknown, "a constraint");
        } else {
            assert_eq!(outcome, Ok(number));
        }
    }
    assert_eq!(deposit(&cluster, "37", 1).await, Ok(1));
}

#[tokio::test(start_paused = true)]
async fn a_call_to_the_caller_is_a_cycle_even_after_the_reply() {
    let bank = Bank::default();
    let cluster = slow_host(&bank).await;
    assert_eq!(cluster.entity(ACCOUNT, "ann").call(Ask("bob".into())).await, Ok(()));
    assert!(bank.store.summary("account", "bob").unwrap().contains("Err(Cycle)"));
}
