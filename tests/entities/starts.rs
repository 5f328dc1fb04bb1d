//! How many entities start at once, and what waits while starts fail.

use ractor_kube::CallErrorKind::{NotDelivered, Overloaded};

use crate::{
    clerk::join,
    scripted::{Step::*, *},
    worker::timed,
    *,
};

const DEFAULT_LIMIT: usize = 128;

/// Makes `count` entities that load for 100 ms when they start.
pub fn loaders(theatre: &Theatre, count: usize) -> Vec<String> {
    let identities = identities("loader", count);
    for identity in &identities {
        theatre.diary(identity, |diary| diary.on_start = vec![Load(100)]);
    }
    identities
}

/// Makes `count` entities, each of which begins a chain of three starts.
pub fn chains(theatre: &Theatre, count: usize) -> Vec<String> {
    let heads = identities("head", count);
    for head in &heads {
        let middle = format!("{head}-middle");
        let tail = format!("{head}-tail");
        theatre.diary(head, |diary| diary.on_start = vec![Load(20), Call(middle.clone(), ping())]);
        theatre.diary(&middle, |diary| diary.on_start = vec![Load(20), Call(tail.clone(), ping())]);
        theatre.diary(&tail, |diary| diary.on_start = vec![Load(20)]);
    }
    heads
}

/// Makes `count` entities whose starts call the running entity `hub`, which then calls an entity that is not running.
pub async fn clients_of_a_hub(theatre: &Theatre, member: &Cluster, count: usize) -> Vec<String> {
    member.entity(ENTITY, "hub").call(ping()).await.unwrap();
    let clients = identities("client", count);
    for client in &clients {
        let lookup = vec![Call(format!("{client}-record"), ping()), Answer];
        theatre.diary(client, |diary| diary.on_start = vec![Load(20), Call("hub".into(), lookup)]);
    }
    clients
}

#[track_caller]
pub fn assert_calls_succeeded(theatre: &Theatre, count: usize) {
    let calls = theatre.records().calls.clone();
    assert_eq!(calls.iter().find(|(outcome, _)| outcome.is_err()), None);
    assert_eq!(calls.len(), count);
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_first_calls_starts_a_bounded_number_of_entities_at_once() {
    let theatre = Theatre::new();
    let [_a, web] = join([theatre.host("a"), theatre.front("web")]).await;
    let ((), time) = timed(ping_all(&web, &loaders(&theatre, 4 * DEFAULT_LIMIT))).await;
    assert_eq!(theatre.records().most_loading, DEFAULT_LIMIT);
    assert!(time < millis(500), "a free place is taken at once: {time:?}");
}

#[tokio::test(start_paused = true)]
async fn a_fan_out_from_one_handler_is_bounded_too() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host("a")]).await;
    a.entity(ENTITY, "hub").call(vec![CallAll(loaders(&theatre, 400)), Answer]).await.unwrap();
    assert_calls_succeeded(&theatre, 400);
    assert_eq!(theatre.records().most_loading, DEFAULT_LIMIT);
}

#[tokio::test(start_paused = true)]
async fn chains_of_starts_across_members_are_bounded_and_do_not_deadlock() {
    let theatre = Theatre::new();
    let [a, _b] = join([theatre.host("a"), theatre.host("b")]).await;
    ping_all(&a, &chains(&theatre, 400)).await;
    assert_calls_succeeded(&theatre, 800);
    assert_eq!(theatre.records().most_loading, DEFAULT_LIMIT);
}

#[tokio::test(start_paused = true)]
async fn starts_that_wait_for_a_start_through_a_running_entity_do_not_deadlock() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host("a")]).await;
    ping_all(&a, &clients_of_a_hub(&theatre, &a, 200).await).await;
    assert_calls_succeeded(&theatre, 400);
    assert_eq!(theatre.records().most_loading, DEFAULT_LIMIT);
}

/// A scene whose entity cannot start, with five casts waiting.
async fn outage() -> Scene {
    let scene = Scene::new(Role::Entity).await;
    scene.diary(|diary| diary.on_start = vec![Fail]);
    for number in 0..5 {
        scene.actor().cast(work(0, number)).await.unwrap();
    }
    scene
}

async fn assert_recovers(scene: &Scene, casts: u64) {
    scene.diary(|diary| diary.on_start.clear());
    scene.await_notes(casts as usize).await;
    scene.theatre.assert_no_dead_letters();
    assert_eq!(scene.numbers(), Vec::from_iter(0..casts));
}

#[tokio::test(start_paused = true)]
async fn casts_wait_while_starts_fail_and_calls_fail_quickly() {
    let scene = outage().await;
    // A lone member makes a long outage cheap to simulate.
    for other in [&scene.b, &scene.web] {
        other.leave().await.unwrap();
    }
    let actor = scene.actor_from(&scene.a).timeout(seconds(60));
    for _ in 0..2 {
        let (outcome, time) = timed(actor.call(work(0, 99))).await;
        assert_eq!(outcome.unwrap_err().kind(), NotDelivered);
        assert!(time < seconds(10), "{time:?}");
        sleep(seconds(150)).await;
    }
    actor.cast(work(0, 5)).await.unwrap();
    assert_recovers(&scene, 6).await;
}

#[tokio::test(start_paused = true)]
async fn casts_that_wait_for_a_start_move_with_their_entity_and_do_not_delay_the_leave() {
    let scene = outage().await;
    sleep(seconds(10)).await;
    let (outcome, time) = timed(scene.a.leave()).await;
    assert!(outcome.is_ok() && time < seconds(2), "{outcome:?} after {time:?}");
    sleep(seconds(100)).await;
    assert_recovers(&scene, 5).await;
}

#[tokio::test(start_paused = true)]
async fn the_casts_that_wait_for_a_start_stay_within_the_bounds_of_the_mailbox() {
    let scene = outage().await;
    let actor = scene.actor_from(&scene.a);
    sleep(seconds(100)).await;
    for number in 5..1024 {
        actor.cast(vec![Note(number)]).await.unwrap();
    }
    assert_eq!(actor.cast(ping()).await.map_err(|error| error.kind()), Err(Overloaded));
    assert_recovers(&scene, 1024).await;
}
