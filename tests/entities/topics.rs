//! Publish and subscribe.

use futures::{FutureExt, StreamExt};
use ractor_kube::{CallErrorKind::*, Missed, Subscription, Topic};

use crate::{clerk::*, worker::timed, *};

/// A number, and padding.
type News = (u64, String);

const NEWS: Topic<News> = Topic::new("news");
/// Stands for the size of a gap that has none.
const UNKNOWN: u64 = u64::MAX;

async fn publish(member: &Cluster, numbers: std::ops::Range<u64>, size: usize) {
    for number in numbers {
        member.publish(&NEWS, &(number, "x".repeat(size))).await.unwrap();
    }
}

/// All that comes within a second: each number, or the size of a gap.
async fn take(subscription: &mut Subscription<News>) -> Vec<Result<u64, u64>> {
    let items = subscription.take_until(sleep(seconds(1)));
    items
        .map(|item| item.map(|news| news.0).map_err(|missed| missed.count().unwrap_or(UNKNOWN)))
        .collect()
        .await
}

fn queued_for(publisher: &Cluster, pod: &str) -> u64 {
    let report = serde_json::to_value(publisher.report()).unwrap();
    report["links"].as_array().unwrap().iter().find(|link| link["pod"] == pod).unwrap()["queuedBytes"]
        .as_u64()
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn every_subscriber_gets_each_publishers_messages_in_order_whatever_their_size() {
    let office = Office::default();
    let [a, b, c] = join(["a", "b", "c"].map(|pod| office.front(pod))).await;
    let mut subscriptions = Vec::new();
    for member in [&a, &c, &c] {
        subscriptions.push(member.subscribe_to(&NEWS).await.unwrap());
    }
    let mixed = async |member, from| {
        for number in from..from + 40 {
            publish(member, number..number + 1, if number % 7 == 0 { 200_000 } else { 0 }).await;
            member.publish(&Topic::named("News"), &(999, "")).await.unwrap();
        }
    };
    tokio::join!(mixed(&a, 0), mixed(&b, 40));
    for subscription in &mut subscriptions {
        let (of_a, of_b): (Vec<u64>, Vec<u64>) =
            take(subscription).await.into_iter().map(Result::unwrap).partition(|it| *it < 40);
        assert_eq!([of_a, of_b].concat(), Vec::from_iter(0..80));
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_missed_from_the_return_of_a_join_or_of_a_subscription() {
    let office = Office::default();
    let mut members = vec![office.front("first").join().await.unwrap()];
    let mut oldest = members[0].subscribe_to(&NEWS).await.unwrap();
    for number in 0..6 {
        let member = office.front(&format!("p{number}")).join().await.unwrap();
        if number % 2 == 0 {
            publish(&member, number..number + 1, 0).await;
        } else {
            let mut newest = member.subscribe_to(&NEWS).await.unwrap();
            publish(&members[0], number..number + 1, 0).await;
            assert_eq!(take(&mut newest).await, [Ok(number)]);
        }
        assert_eq!(take(&mut oldest).await, [Ok(number)]);
        members.push(member);
    }
}

#[tokio::test(start_paused = true)]
async fn a_message_goes_only_to_members_that_subscribe() {
    let office = Office::default();
    let [a, b, c, _d] = join(["a", "b", "c", "d"].map(|pod| office.front(pod))).await;
    let _kept = b.subscribe_to(&NEWS).await.unwrap();
    let second = b.subscribe_to(&NEWS).await.unwrap();
    drop((second, c.subscribe_to(&NEWS).await.unwrap()));
    publish(&a, 0..1, 0).await;
    sleep(seconds(1)).await;
    a.publish(&NEWS, &(0, "x".repeat(10_000))).now_or_never().unwrap().unwrap();
    assert_eq!(["b", "c", "d"].map(|pod| queued_for(&a, pod) / 10_000), [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_subscriber_misses_the_oldest_is_told_how_many_and_holds_up_nobody() {
    let office = Office::default();
    let [a, b] = join(["a", "b"].map(|pod| office.front(pod))).await;
    let mut slow = b.subscribe_to(&NEWS.capacity(3)).await.unwrap();
    let quick = b.subscribe_to(&NEWS).await.unwrap();
    let quick = tokio::spawn(quick.take(100_000).all(async |item| item.is_ok()));
    assert_eq!(timed(publish(&a, 0..100_000, 0)).await.1, millis(0));
    assert!(quick.await.unwrap());
    assert_eq!(take(&mut slow).await, [Err(99_997), Ok(99_997), Ok(99_998), Ok(99_999)]);

    let mut heavy = a.subscribe_to(&NEWS).await.unwrap();
    publish(&a, 0..7, 3 << 20).await;
    assert_eq!(take(&mut heavy).await, [Err(2), Ok(2), Ok(3), Ok(4), Ok(5), Ok(6)]);
}

struct Reader(Arc<Mutex<Vec<Result<u64, u64>>>>);

ractor_kube::messages! {
    enum Read { News(Result<News, Missed>) }
}

impl Actor for Reader {
    type Msg = Read;
    type State = ();
    type Arguments = Cluster;

    async fn pre_start(&self, myself: ActorRef<Read>, cluster: Cluster) -> Result<(), ActorProcessingErr> {
        cluster.subscribe_to(&NEWS.capacity(10)).await?.forward(&myself, Read::News);
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Read>,
        Read::News(item): Read,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        sleep(millis(100)).await;
        self.0
            .lock()
            .unwrap()
            .push(item.map(|news| news.0).map_err(|missed| missed.count().unwrap_or(UNKNOWN)));
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_actor_is_bounded_too_and_its_subscription_ends_with_it() {
    let office = Office::default();
    let read = Arc::<Mutex<Vec<_>>>::default();
    let [a, b] = join(["a", "b"].map(|pod| office.front(pod))).await;
    let (reader, stopped) = Actor::spawn(None, Reader(read.clone()), b.clone()).await.unwrap();
    for number in 0..1000 {
        publish(&a, number..number + 1, 0).await;
        sleep(millis(1)).await;
    }
    sleep(seconds(5)).await;
    let read = read.lock().unwrap().clone();
    let mut next = 0;
    for item in &read {
        assert!(item.is_err() || *item == Ok(next), "{read:?}");
        next += item.err().unwrap_or(1);
    }
    assert!(next == 1000 && read.len() < 40, "{read:?}");

    reader.stop(None);
    stopped.await.unwrap();
    sleep(seconds(1)).await;
    a.publish(&NEWS, &(0, "x".repeat(10_000))).now_or_never().unwrap().unwrap();
    assert!(queued_for(&a, "b") < 10_000);
}

#[tokio::test(start_paused = true)]
async fn what_a_broken_link_loses_is_counted_even_if_nothing_follows() {
    let office = Office::default();
    let [a, b, c] = join(["a", "b", "c"].map(|pod| office.front(pod))).await;
    let mut cut_off = b.subscribe_to(&NEWS).await.unwrap();
    let mut other = c.subscribe_to(&NEWS).await.unwrap();
    let ending = b.subscribe_to(&Topic::<String>::new("ending")).await.unwrap();
    publish(&a, 0..2, 0).await;
    sleep(seconds(1)).await;
    office.kubernetes.partition([&office.pod("b")]);
    publish(&a, 2..5, 0).await;
    let (late, time) = timed(b.subscribe_to(&Topic::<u64>::new("late"))).await;
    assert!(time <= seconds(3));
    drop(ending);
    sleep(seconds(10)).await;
    publish(&a, 5..9, 0).await;
    assert_eq!(take(&mut other).await.len(), 9);
    office.kubernetes.heal();
    sleep(seconds(10)).await;
    assert_eq!(take(&mut cut_off).await, [Ok(0), Ok(1), Err(7)]);

    publish(&a, 9..10, 0).await;
    a.publish(&Topic::new("late"), &1).await.unwrap();
    assert_eq!((take(&mut cut_off).await, late.unwrap().recv().await), (vec![Ok(9)], Some(Ok(1))));
    a.publish(&Topic::new("ending"), &"x".repeat(10_000)).now_or_never().unwrap().unwrap();
    assert!(queued_for(&a, "b") < 10_000);
}

#[tokio::test(start_paused = true)]
async fn a_link_that_stalls_holds_a_bounded_backlog_and_the_rest_is_counted() {
    let office = Office::default();
    let [a, b] = join(["a", "b"].map(|pod| office.front(pod))).await;
    let mut subscription = b.subscribe_to(&NEWS).await.unwrap();
    a.publish(&Topic::new("first"), &()).await.unwrap();
    // With no `await`, the link's task cannot write.
    (0..30).for_each(|number| _ = publish(&a, number..number + 1, 1 << 20).now_or_never());
    assert!((15 << 20..18 << 20).contains(&queued_for(&a, "b")));
    let items = take(&mut subscription).await;
    assert_eq!(items.iter().map(|item| item.err().unwrap_or(1)).sum::<u64>(), 30, "{items:?}");
    assert!(items[0] == Ok(0) && items.last().unwrap().is_err(), "{items:?}");
    publish(&a, 30..31, 0).await;
    assert_eq!(take(&mut subscription).await, [Ok(30)]);
}

#[tokio::test(start_paused = true)]
async fn a_leave_sends_what_was_published_and_ends_the_members_own_subscriptions() {
    let office = Office::default();
    let [a, b] = join(["a", "b"].map(|pod| office.front(pod))).await;
    let own = a.subscribe_to(&NEWS).await.unwrap();
    let mut other = b.subscribe_to(&NEWS).await.unwrap();
    publish(&a, 0..100, 10_000).await;
    a.leave().await.unwrap();
    assert_eq!((own.count().await, take(&mut other).await), (100, (0..100).map(Ok).collect()));
    assert_fails(a.publish(&NEWS, &(0, "".into())).await, NotDelivered, "has left the cluster");
    assert_fails(a.subscribe_to(&NEWS).await, NotDelivered, "cannot subscribe to the topic \"news\"");
}

#[tokio::test(start_paused = true)]
async fn bad_messages_and_names_are_errors_that_end_nothing() {
    let office = Office::default();
    let [a, b] = join(["a", "b"].map(|pod| office.front(pod))).await;
    let mut subscription = b.subscribe_to(&NEWS).await.unwrap();
    assert_fails(a.publish(&NEWS, &(0, "x".repeat(5 << 20))).await, TooLarge, "over 4 MiB");
    let long = Topic::<()>::named("\n".repeat(1025));
    assert_fails(a.publish(&long, &()).await, TooLarge, "\\n...\": its name has over 1,024 bytes");
    assert_fails(a.subscribe_to(&long).await, TooLarge, "its name");
    let plain = Cluster::builder("shop").local(&office.pod("plain")).join().await.unwrap();
    assert_fails(plain.subscribe_to(&NEWS).await, NotDelivered, "has no mesh");

    assert_eq!(timed(a.publish(&Topic::new("news"), &())).await.1, millis(0));
    publish(&a, 1..2, 0).await;
    assert!(subscription.recv().await.unwrap().unwrap_err().to_string().contains("cannot be decoded"));
    assert_eq!(take(&mut subscription).await, [Ok(1)]);
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_a_publisher_hears_of_late_has_a_gap_of_unknown_size() {
    let office = Office::default();
    let [a, b, _quiet] = join(["a", "b", "quiet"].map(|pod| office.front(pod))).await;
    office.kubernetes.partition([&office.pod("b")]);
    sleep(seconds(5)).await;
    let mut news = b.subscribe_to(&NEWS).await.unwrap();
    let other = Topic::named("other");
    let mut unused = b.subscribe_to(&other).await.unwrap();
    publish(&a, 0..3, 0).await;
    office.kubernetes.heal();
    sleep(seconds(5)).await;
    publish(&a, 3..4, 0).await;
    assert_eq!((take(&mut news).await, take(&mut unused).await), (vec![Err(UNKNOWN), Ok(3)], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_publisher_that_has_left_the_view_but_is_still_linked_leaves_no_gap_in_a_new_subscription() {
    let office = Office::default();
    let [a, b] = join(["a", "b"].map(|pod| office.front(pod))).await;
    publish(&a, 0..1, 0).await;
    office.kubernetes.partition([&office.pod("a")]);
    office.pod("a").delete();
    sleep(seconds(1) / 10).await;
    let mut news = b.subscribe_to(&NEWS).await.unwrap();
    sleep(seconds(5)).await;
    assert_eq!(take(&mut news).await, []);
}

#[tokio::test(start_paused = true)]
async fn a_publisher_that_goes_with_no_farewell_leaves_a_gap_of_unknown_size() {
    let office = Office::default();
    let [a, _b, c, d] = join(["a", "b", "c", "d"].map(|pod| office.front(pod))).await;
    let mut news = d.subscribe_to(&NEWS).await.unwrap();
    a.leave().await.unwrap();
    sleep(seconds(5)).await;
    assert_eq!(take(&mut news).await, []);
    office.pod("b").crash().await;
    sleep(seconds(5)).await;
    assert_eq!(take(&mut news).await, [Err(UNKNOWN)]);
    office.kubernetes.partition([&office.pod("c")]);
    publish(&c, 0..3, 0).await;
    c.leave().await.unwrap();
    sleep(seconds(5)).await;
    assert_eq!(take(&mut news).await, [Err(UNKNOWN)]);
}

#[tokio::test(start_paused = true)]
async fn a_backlog_keeps_an_actor_from_its_other_messages_for_one_item_only() {
    let office = Office::default();
    let read = Arc::<Mutex<Vec<_>>>::default();
    let [a] = join([office.front("a")]).await;
    let (reader, _) = Actor::spawn(None, Reader(read.clone()), a.clone()).await.unwrap();
    publish(&a, 0..8, 0).await;
    sleep(millis(1)).await;
    reader.drain_and_wait(None).await.unwrap();
    assert_eq!(*read.lock().unwrap(), [Ok(0)]);
}
