//! Idempotency keys.

use std::collections::{BTreeMap, HashMap};

use futures::future::join_all;
use ractor_kube::{CallErrorKind::*, Kind};
use serde::Serialize;

use crate::{agent::*, *};

async fn add(cluster: &Cluster, agent: &str, key: &str, cents: i64) -> Result<i64, CallError> {
    Ok(cluster.entity(AGENT, agent).idempotency_key(key).call(vec![Add(cents)]).await?.cents)
}

#[tokio::test(start_paused = true)]
async fn a_key_gives_the_same_reply_through_any_member_and_any_restart_for_a_day() {
    let bank = Bank::default();
    let host = bank.agency("a").await;
    host.store.slow_down(millis(5));
    assert_eq!(join_all((0..3).map(|_| add(&host.cluster, "ann", "k", 5))).await, [Ok(5), Ok(5), Ok(5)]);
    assert_eq!(
        [add(&host.cluster, "ann", "K", 5).await, add(&host.cluster, "bob", "k", 7).await],
        [Ok(10), Ok(7)]
    );
    run(&host.cluster, "ann", [Delete]).await;
    host.pod.crash().await;

    let elsewhere = bank.elsewhere();
    let _host = elsewhere.agency("b").await;
    let caller = elsewhere.caller().await;
    bank.store.skip(seconds(24 * 3600 - 60)).await;
    assert_eq!(add(&caller, "ann", "k", 5).await, Ok(5));
    assert_fails(add(&caller, "ann", "k", 6).await, BadKey, "another message");
    assert_eq!((run(&caller, "ann", []).await.cents, bank.store.keys()), (0, 3));
    sleep(seconds(75)).await;
    assert_eq!((bank.store.keys(), add(&caller, "ann", "k", 6).await), (0, Ok(6)));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_has_changed_nothing_keeps_its_reply_and_a_turn_that_has_failed_keeps_no_key() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    assert_eq!(add(&cluster, "ann", "refused", 0).await, Ok(0));
    run(&cluster, "ann", [Add(100)]).await;
    assert_eq!(add(&cluster, "ann", "refused", 0).await, Ok(0));

    let fragile =
        async || cluster.entity(AGENT, "ann").idempotency_key("k").call(Unit(vec![Add(1), Fragile])).await;
    bank.outside.set_broken(true);
    assert_fails(fragile().await, OutcomeUnknown, "failed");
    bank.outside.set_broken(false);
    assert_eq!([fragile().await, fragile().await], [Ok(()), Ok(())]);
    assert_eq!(run(&cluster, "ann", []).await.cents, 101);
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_comes_after_its_turn_is_kept_too() {
    let cluster = Bank::default().agency("a").await.cluster;
    let call = async || cluster.entity(AGENT, "ann").idempotency_key("k").call(Slowly(vec![Add(1)])).await;
    let (first, meanwhile) = tokio::join!(biased; call(), call());
    assert_fails(meanwhile, OutcomeUnknown, "no reply to that call is stored");
    assert_eq!((first.unwrap().cents, call().await.unwrap().cents), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn the_order_of_a_maps_entries_does_not_make_another_message() {
    #[derive(Serialize)]
    enum Unordered {
        Labels(HashMap<String, u8>),
    }
    let cluster = Bank::default().agency("a").await.cluster;
    let labels = || numbers(20).into_iter().zip(0..);
    cluster.entity(AGENT, "ann").idempotency_key("k").call(BTreeMap::from_iter(labels())).await.unwrap();
    let ann = cluster.entity(Kind::<Unordered>::new(AGENT.name()), "ann").idempotency_key("k");
    ann.call(Unordered::Labels(labels().collect())).await.unwrap();
    assert_fails(ann.call(Unordered::Labels(labels().skip(1).collect())).await, BadKey, "another message");
    assert_eq!(run(&cluster, "ann", []).await.cents, 1);
}

#[tokio::test(start_paused = true)]
async fn a_message_with_a_key_is_stored_once() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    let ann = cluster.entity(AGENT, "ann").idempotency_key("k");
    for _ in 0..3 {
        ann.send(vec![Add(1)]).await.unwrap();
        sleep(seconds(200)).await;
    }
    assert_fails(ann.send_after(seconds(1), vec![Add(1)]).await, BadKey, "another message");
    assert_eq!(run(&cluster, "ann", []).await.cents, 1);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_could_not_work_is_refused() {
    let bank = Bank::default();
    let cluster = bank
        .host_with("a", |builder| jobs::add_workers(bank.outside.add_agents(builder), &bank))
        .await
        .cluster;
    assert_fails(add(&cluster, "ann", " ", 1).await, BadKey, "empty");
    assert_fails(
        cluster.entity(AGENT, "ann").idempotency_key("k").cast(vec![log(1)]).await,
        Unsupported,
        "cast",
    );
    for plain in [cluster.entity(PLAIN, "ann"), cluster.worker(WORKER)] {
        assert_fails(plain.idempotency_key("k").call("job".into()).await, Unsupported, "not durable");
    }
    assert_eq!(bank.outside.lines(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_recognized_however_many_keys_its_entity_has_and_had_when_it_started() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    let mut used = 0;
    for count in [100, 200, 1300] {
        for agent in ["ann", &format!("new-{count}")] {
            let first = if agent == "ann" { used } else { 0 };
            for number in (first..count).chain(0..count) {
                assert_eq!(add(&cluster, agent, &number.to_string(), 1).await, Ok(number + 1));
            }
        }
        used = count;
        sleep(seconds(130)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_and_a_stored_message_share_their_keys() {
    let bank = Bank::default();
    let cluster = bank.agency("a").await.cluster;
    let ann = |key: &str| cluster.entity(AGENT, "ann").idempotency_key(key);
    assert_eq!(
        [add(&cluster, "ann", "called", 1).await, add(&cluster, "ann", "other", 10).await],
        [Ok(1), Ok(11)]
    );
    for (key, cents) in [("called", 1), ("other", 20), ("sent", 100)] {
        ann(key).send(vec![Add(cents)]).await.unwrap();
    }
    sleep(millis(10)).await;
    assert_fails(add(&cluster, "ann", "sent", 100).await, OutcomeUnknown, "no reply to that call is stored");
    assert_eq!(run(&cluster, "ann", []).await.cents, 111);
    let parked = failures::failing(&bank).await;
    assert!(
        parked.len() == 1 && parked[0].is_parked && parked[0].error.contains("another message"),
        "{parked:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_stored_messages_key_lasts_as_long_as_its_receiver_keeps_keys() {
    use ractor_kube::{Durable, Request, Turn};

    struct Weekly;
    impl Durable for Weekly {
        type Msg = Request<u64, u64>;
        type State = u64;
        const KEYS_EXPIRE_AFTER: std::time::Duration = std::time::Duration::from_secs(7 * 24 * 3600);

        async fn handle(
            &mut self,
            _: &mut Turn<Self::Msg>,
            request: Self::Msg,
            total: &mut u64,
        ) -> Result<(), ractor::ActorProcessingErr> {
            request.respond(|amount| {
                *total += amount;
                *total
            });
            Ok(())
        }
    }

    let bank = Bank::default();
    let kind: Kind<u64, u64> = Kind::new("weekly");
    let cluster = bank.host_with("a", |builder| builder.durable(kind, |_| Weekly)).await.cluster;
    for total in [1, 1, 2] {
        cluster.entity(kind, "ann").idempotency_key("k").send(1).await.unwrap();
        bank.store.skip(seconds(4 * 24 * 3600)).await;
        assert_eq!(cluster.entity(kind, "ann").call(0).await, Ok(total));
    }
}
