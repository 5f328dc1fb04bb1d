//! Every host uses the same store, and a store serves one cluster.

use ractor_kube::ErrorKind;

use crate::*;

/// What operators see of the member in this pod.
fn explanation(observer: &Cluster, pod: &str) -> String {
    let report = serde_json::to_value(observer.report()).unwrap();
    let member = report["members"].as_array().unwrap().iter().find(|member| member["pod"] == pod).unwrap();
    member["explanation"].as_str().unwrap_or_default().into()
}

async fn assert_never_ready(cluster: &Cluster, pod: &str, words: &str) {
    for _ in 0..600 {
        assert!(!cluster.health().is_ready());
        sleep(millis(100)).await;
    }
    assert!(cluster.health().to_string().contains("store"), "{}", cluster.health());
    assert!(explanation(cluster, pod).contains(words), "{}", explanation(cluster, pod));
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_with_another_store_is_never_ready_and_gets_no_entity() {
    let bank = Bank::default();
    let host = bank.host("a").await;
    let other_bank = Bank::default();
    other_bank.host("a").await.cluster.leave().await.unwrap();
    let empty = Memory::new();
    for (pod, store) in [("empty", empty.clone()), ("used", other_bank.store)] {
        let newcomer = bank.builder(&bank.kubernetes.add_pod(pod), store).join().await.unwrap();
        assert_never_ready(&newcomer, pod, "pod a has another store").await;
        assert_eq!(host.cluster.topology().hosts("account").count(), 1);
        deposit(&newcomer, "ann", 1).await.unwrap();
    }
    assert_eq!((balance(&host.cluster, "ann").await, empty.rows()), (2, 0));
}

#[test]
fn of_first_hosts_that_start_together_with_different_stores_exactly_one_becomes_ready() {
    for_each_seed(8, |random| {
        paused_runtime().block_on(async {
            let bank = Bank::default();
            let joins = ["a", "b", "c"].map(|pod| {
                let store = Memory::new();
                store.slow_down(millis(random.u64(..3)));
                bank.builder(&bank.kubernetes.add_pod(pod), store).join()
            });
            let members = futures::future::try_join_all(joins).await.unwrap();
            let ready = || members.iter().filter(|member| member.health().is_ready()).count();
            for _ in 0..300 {
                assert!(ready() <= 1);
                sleep(millis(100)).await;
            }
            assert_eq!(ready(), 1);
        });
    });
}

#[tokio::test(start_paused = true)]
async fn a_newcomer_that_cannot_reach_the_store_is_ready_once_it_can() {
    let bank = Bank::default();
    let store = bank.store.connection();
    store.fail();
    let newcomer = bank.builder(&bank.kubernetes.add_pod("a"), store.clone()).join().await.unwrap();
    assert_never_ready(&newcomer, "a", "has been told to fail").await;
    store.repair();
    eventually(|| newcomer.health().is_ready()).await;
    assert_eq!((deposit(&newcomer, "ann", 1).await, explanation(&newcomer, "a")), (Ok(1), String::new()));
}

#[tokio::test(start_paused = true)]
async fn a_second_live_cluster_is_refused_even_through_an_outage_and_takes_over_once_the_first_is_gone() {
    let bank = Bank::default();
    let first = bank.host("a").await;
    deposit(&first.cluster, "ann", 5).await.unwrap();
    let twin = bank.elsewhere();
    let store = bank.store.connection();
    let second = twin.builder(&twin.kubernetes.add_pod("b"), store.clone()).join().await.unwrap();
    assert_never_ready(&second, "b", "another live cluster").await;

    store.fail();
    first.store.fail();
    sleep(seconds(60)).await;
    store.repair();
    sleep(seconds(2)).await;
    first.store.repair();
    assert_never_ready(&second, "b", "another live cluster").await;
    assert_eq!(deposit(&first.cluster, "ann", 1).await, Ok(6));

    first.pod.crash().await;
    eventually(|| second.health().is_ready()).await;
    assert_eq!(balance(&second, "ann").await, 6);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_of_another_name_needs_take_store_from_which_fences_the_old_cluster() {
    let bank = Bank::default();
    let old = bank.host("a").await;
    deposit(&old.cluster, "ann", 5).await.unwrap();
    let renamed = |pod| {
        let builder = Cluster::builder("renamed").local(&bank.kubernetes.add_pod(pod)).mesh("secret");
        builder.store(bank.store.clone()).durable(ACCOUNT, Teller)
    };
    let refused = renamed("b").join().await.unwrap();
    assert_never_ready(&refused, "b", "serves the cluster \"bank\" in namespace default").await;

    let new = renamed("c").take_store_from(" default\n", "bank").join().await.unwrap();
    eventually(|| new.health().is_ready() && refused.health().is_ready()).await;
    assert_eq!(deposit(&new, "ann", 1).await, Ok(6));
    eventually(|| !old.cluster.health().is_ready()).await;
    assert_never_ready(&old.cluster, "a", "serves the cluster \"renamed\"").await;
    assert!(deposit(&old.cluster, "ann", 100).await.unwrap_err().is_safe_to_retry());
}

#[tokio::test(start_paused = true)]
async fn hosts_do_not_go_on_with_a_store_that_has_been_emptied() {
    let bank = Bank::default();
    let empty = bank.store.back_up();
    let host = bank.host("a").await;
    deposit(&host.cluster, "ann", 5).await.unwrap();
    let backup = bank.store.back_up();
    bank.store.restore(&empty);
    eventually(|| !host.cluster.health().is_ready()).await;
    assert_never_ready(&host.cluster, "a", "emptied or replaced").await;
    bank.store.restore(&backup);
    eventually(|| host.cluster.health().is_ready()).await;
    assert_eq!(balance(&host.cluster, "ann").await, 5);
}

#[tokio::test(start_paused = true)]
async fn a_durable_kind_without_a_store_fails_the_join() {
    let bank = Bank::default();
    let error = bank.member(&bank.kubernetes.add_pod("a")).durable(ACCOUNT, Teller).join().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("`Builder::store`"), "{error}");
}
