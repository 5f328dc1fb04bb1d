//! Topics, on the stand-in.

use ractor::Actor;
use ractor_kube::{Event, Missed, Topic, local::Kubernetes};
use tokio::time::timeout;

use crate::{Collector, SOON, actors::member, send};

const PRICES: Topic<(String, u64)> = Topic::new("shop.v1/prices");

#[tokio::test(start_paused = true)]
async fn a_message_reaches_a_subscriber_on_another_member() {
    let kubernetes = Kubernetes::new();
    let a = member(&kubernetes, "a").join().await.unwrap();
    let b = member(&kubernetes, "b").join().await.unwrap();

    let mut prices = send(b.subscribe_to(&PRICES)).await.unwrap();
    send(a.publish(&Topic::named(PRICES.name()), &("tea", 250))).await.unwrap();
    assert_eq!(timeout(SOON, send(prices.recv())).await.unwrap(), Some(Ok(("tea".into(), 250))));

    b.leave().await.unwrap();
    assert_eq!(timeout(SOON, prices.recv()).await.unwrap(), None);
}

#[tokio::test(start_paused = true)]
async fn a_slow_subscriber_is_told_how_many_messages_it_has_missed() {
    const LATEST: Topic<u64> = Topic::new("shop.v1/latest").capacity(1);
    let cluster = member(&Kubernetes::new(), "a").join().await.unwrap();
    let mut latest = cluster.subscribe_to(&LATEST).await.unwrap();
    for number in 1..=3 {
        cluster.publish(&LATEST, &number).await.unwrap();
    }

    let missed: Missed = latest.recv().await.unwrap().unwrap_err();
    assert_eq!(missed.count(), Some(2));
    assert_eq!(latest.recv().await, Some(Ok(3)));
}

#[tokio::test(start_paused = true)]
async fn a_subscription_is_forwarded_to_an_actor() {
    let cluster = member(&Kubernetes::new(), "a").join().await.unwrap();
    let (sender, mut heard) = tokio::sync::mpsc::unbounded_channel();
    let (actor, _) = Actor::spawn(None, Collector(sender), ()).await.unwrap();

    cluster.subscribe_to(&PRICES).await.unwrap().forward(&actor, |price| {
        assert_eq!(price, Ok(("tea".into(), 250)));
        Event::Synced
    });
    cluster.publish(&PRICES, &("tea".into(), 250)).await.unwrap();
    assert_eq!(timeout(SOON, heard.recv()).await.unwrap(), Some(Event::Synced));
}
