//! A store that is out, loses an answer, or goes back in time.

use futures::future::join_all;
use ractor_kube::CallErrorKind::*;

use crate::*;

fn states(cluster: &Cluster) -> String {
    serde_json::to_value(cluster.report()).unwrap()["entities"].to_string()
}

#[tokio::test(start_paused = true)]
async fn a_lost_answer_fails_no_call_and_applies_no_turn_twice() {
    let bank = Bank::default();
    let host = bank.host("a").await;
    host.store.lose_answers(2);
    let balances = join_all((0..3).map(|_| deposit(&host.cluster, "ann", 5))).await;
    assert_eq!(balances, [Ok(5), Ok(10), Ok(15)]);
    host.pod.crash().await;
    assert_eq!(balance(&bank.host("b").await.cluster, "ann").await, 15);
}

#[tokio::test(start_paused = true)]
async fn through_an_outage_members_stay_ready_and_service_is_back_within_two_seconds() {
    for is_silent in [false, true] {
        let host = Bank::default().host("a").await;
        let cluster = &host.cluster;
        deposit(cluster, "running", 5).await.unwrap();
        if is_silent {
            host.store.slow_down(seconds(100_000))
        } else {
            host.store.fail()
        }
        assert_eq!(deposit(cluster, "running", 1).await.unwrap_err().kind(), OutcomeUnknown);
        cluster.entity(ACCOUNT, "waiting").cast(Deposit(7)).await.unwrap();
        for _ in 0..60 {
            assert_eq!(deposit(cluster, "new", 1).await.unwrap_err().kind(), NotDelivered);
            assert!(cluster.health().is_ready());
        }
        assert!(states(cluster).contains("loading"), "{}", states(cluster));

        host.store.repair();
        let repaired = Instant::now();
        let balances = join_all(["new", "waiting"].map(|account| balance(cluster, account))).await;
        assert_eq!(balances, [0, 7]);
        // A request that a silent store has swallowed ends only at its deadline.
        assert!(repaired.elapsed() <= seconds(if is_silent { 3 } else { 2 }), "{:?}", repaired.elapsed());
        assert!((5..=6).contains(&balance(cluster, "running").await));
    }
}

#[tokio::test(start_paused = true)]
async fn an_entity_runs_only_a_bounded_way_ahead_of_a_store_that_is_out() {
    let host = Bank::default().host("a").await;
    let ann = host.cluster.entity(ACCOUNT, "ann");
    ann.call(Balance).await.unwrap();
    host.store.fail();
    let mut accepted = 0;
    while ann.cast(Deposit(1)).await.is_ok() {
        accepted += 1;
        assert!(accepted <= 2048);
        tokio::task::yield_now().await;
    }
    host.store.repair();
    sleep(seconds(2)).await;
    assert!(accepted > 1024);
    assert_eq!(ann.call(Balance).await, Ok(accepted));
}

#[tokio::test(start_paused = true)]
async fn a_cast_whose_turn_is_never_stored_is_a_dead_letter() {
    let bank = Bank::default();
    let host = bank.host("a").await;
    balance(&host.cluster, "ann").await;
    host.store.fail();
    host.cluster.entity(ACCOUNT, "ann").cast(Deposit(1)).await.unwrap();
    host.cluster.leave().await.unwrap();
    let letters = bank.dead_letters.lock().unwrap();
    assert!(letters.len() == 1 && letters[0].contains("may not be stored"), "{letters:?}");
}

#[tokio::test(start_paused = true)]
async fn an_entity_that_cannot_load_holds_up_no_move_and_no_leave() {
    let bank = Bank::default();
    let [a, b] = [bank.host("a").await, bank.host("b").await];
    let account = owned_by(&a.cluster);
    a.store.fail();
    let began = Instant::now();
    let (cents, left) = tokio::join!(deposit(&b.cluster, &account, 5), async {
        sleep(millis(100)).await;
        a.cluster.leave().await
    });
    assert_eq!((cents, left, a.cluster.entities_killed()), (Ok(5), Ok(()), 0));
    assert!(began.elapsed() < seconds(3));
}

#[tokio::test(start_paused = true)]
async fn after_a_restore_running_entities_load_again_whether_or_not_they_write() {
    for writes in [false, true] {
        let bank = Bank::default();
        let cluster = bank.host("a").await.cluster;
        for account in ["ann", "bob"] {
            deposit(&cluster, account, 5).await.unwrap();
        }
        let backup = bank.store.back_up();
        for account in ["ann", "ann", "bob", "bob"] {
            deposit(&cluster, account, 1).await.unwrap();
        }
        sleep(seconds(3)).await;
        bank.store.restore(&backup);
        if writes {
            assert_eq!(
                deposit(&cluster, "ann", 100).await,
                Ok(105),
                "the call is sent again, to the restored state"
            );
        } else {
            sleep(millis(1100)).await;
        }
        assert_eq!(
            [balance(&cluster, "ann").await, balance(&cluster, "bob").await],
            [if writes { 105 } else { 5 }, 5]
        );
        assert!(cluster.health().is_ready());
    }
}

#[tokio::test(start_paused = true)]
async fn an_entity_with_unstored_turns_neither_goes_idle_nor_makes_room_for_another() {
    for kind in [ACCOUNT, ACCOUNT.max_active(1)] {
        let bank = Bank::default();
        let pod = bank.kubernetes.add_pod("a");
        let cluster = bank.member(&pod).store(bank.store.clone()).durable(kind, Teller).join().await.unwrap();
        assert_eq!(deposit(&cluster, "ann", 1).await, Ok(1));
        bank.store.fail();
        for account in ["ann", "bob"] {
            cluster.entity(ACCOUNT, account).cast(Deposit(10)).await.unwrap();
            sleep(seconds(1)).await;
        }
        sleep(seconds(500)).await;
        bank.store.repair();
        assert_eq!([balance(&cluster, "bob").await, balance(&cluster, "ann").await], [10, 11]);
        sleep(seconds(61)).await;
        assert_eq!(cluster.identities(ACCOUNT.name(), None, 10), Some(Vec::new()));
    }
}

#[tokio::test(start_paused = true)]
async fn the_deadline_of_a_request_follows_a_store_that_stays_slow() {
    let bank = Bank::default();
    let host = bank.host("a").await;
    host.store.slow_down(millis(2500));
    host.cluster.entity(ACCOUNT, "ann").timeout(seconds(30)).call(Deposit(1)).await.unwrap();
    assert_eq!(deposit(&host.cluster, "bob", 1).await, Ok(1));
}
