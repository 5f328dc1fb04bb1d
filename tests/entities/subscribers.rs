//! An entity that subscribes to a topic is started again after a move or a failure, and is told of the gap.

use crate::{
    clerk::join,
    scripted::{Disturbance::*, Step::*, *},
    *,
};

async fn publish(member: &Cluster, number: u64) {
    for topic in &TOPICS {
        member.publish(topic, &number).await.unwrap();
    }
    sleep(seconds(1)).await;
}

/// A scene whose entity has started, and has subscribed in `pre_start`.
async fn listener() -> Scene {
    let scene = Scene::new(Role::Entity).await;
    scene.diary(|diary| diary.on_start = vec![Listen]);
    scene.actor().call(ping()).await.unwrap();
    scene
}

#[tokio::test(start_paused = true)]
async fn subscribers_still_hear_their_topics_after_a_scale_up_and_a_rollout() {
    let theatre = Theatre::new();
    let [a, web] = join([theatre.host("a"), theatre.front("web")]).await;
    let identities = identities("e", 60);
    for identity in &identities {
        theatre.diary(identity, |diary| diary.on_start = vec![Listen]);
    }
    ping_all(&web, &identities).await;
    publish(&web, 0).await;
    let [b] = join([theatre.host("b")]).await;
    publish(&web, 1).await;
    let _c = join([theatre.host("c")]).await;
    publish(&web, 2).await;
    for (old_host, number) in [(a, 3), (b, 4)] {
        old_host.leave().await.unwrap();
        sleep(seconds(1)).await;
        publish(&web, number).await;
    }

    for identity in &identities {
        let activations = theatre.diary(identity, |diary| diary.heard.clone());
        for topic in 0..TOPICS.len() {
            let all = activations.iter().flat_map(|heard| &heard[topic]);
            assert_eq!(Vec::from_iter(all.flatten().copied()), [0, 1, 2, 3, 4], "{identity}");
            assert!(activations[0][topic].iter().all(Result::is_ok), "{activations:?}");
            assert!(activations[1..].iter().all(|heard| heard[topic][0] == Err(None)), "{activations:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_is_told_of_the_gap_also_when_a_message_starts_it_on_the_new_owner() {
    let scene = listener().await;
    scene.actor().cast(work(1000, 1)).await.unwrap();
    scene.actor().cast(work(0, 2)).await.unwrap();
    scene.disturb(StandAside).await;
    scene.await_notes(2).await;
    publish(&scene.web, 7).await;
    assert_eq!(scene.theatre.starts(&scene.name), ["a", "b"]);
    assert_eq!(scene.diary(|diary| diary.heard[1].clone()), [[Err(None), Ok(7)]; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_fails_is_started_again_and_told_of_the_gap() {
    let scene = listener().await;
    for (restarts, failure) in [(1, Fail), (2, Panic)] {
        scene.actor().cast(vec![failure]).await.unwrap();
        sleep(seconds(1)).await;
        publish(&scene.web, 7).await;
        let activations = scene.diary(|diary| diary.heard.clone());
        assert_eq!(activations.len(), restarts + 1);
        assert_eq!(activations[restarts], [[Err(None), Ok(7)]; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn only_an_entity_that_still_holds_a_subscription_is_started_again() {
    let scene = Scene::new(Role::Entity).await;
    let [never, no_longer, holder] = worker::owned(&scene.a, Kind::new(ENTITY.name()));
    for (identity, script) in [
        (&never, vec![Answer]),
        (&no_longer, vec![Subscribe, Forget, Answer]),
        (&holder, vec![Subscribe, Answer]),
    ] {
        scene.web.entity(ENTITY, identity).call(script).await.unwrap();
    }
    scene.a.leave().await.unwrap();
    sleep(seconds(10)).await;
    assert_eq!([never, no_longer, holder].map(|it| scene.theatre.starts(&it).concat()), ["a", "a", "ab"]);
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_was_started_again_still_goes_idle() {
    let scene = Scene::with(Role::Entity, |theatre, pod| {
        theatre.host_with(pod, |kind| kind.idle_timeout(seconds(10)))
    })
    .await;
    scene.diary(|diary| diary.on_start = vec![Listen]);
    scene.actor().call(ping()).await.unwrap();
    scene.disturb(Leave).await;
    sleep(seconds(1)).await;
    assert_eq!(scene.diary(|diary| diary.running), 1);
    eventually("the idle stop", || scene.diary(|diary| diary.orderly_stops == 2)).await;
    sleep(seconds(10)).await;
    assert_eq!(scene.theatre.starts(&scene.name), ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_subscriber_that_stops_itself_stays_stopped() {
    let scene = listener().await;
    scene.actor().call(vec![Answer, Stop]).await.unwrap();
    sleep(seconds(10)).await;
    scene.disturb(Leave).await;
    sleep(seconds(10)).await;
    assert_eq!(scene.theatre.starts(&scene.name), ["a"]);
    assert_eq!(scene.diary(|diary| diary.orderly_stops), 1);
}
