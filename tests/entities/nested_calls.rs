//! The deadline of a call that an actor makes from one of its hooks.

use std::time::Duration;

use crate::{
    scripted::{Step::*, *},
    starts::assert_calls_succeeded,
    *,
};

fn call_that_takes(time: u64) -> Step {
    Call("inner".into(), work(time, 0))
}

/// Waits for the actor's only call to fail, and returns how long that call took.
async fn time_to_failure(scene: &Scene) -> Duration {
    eventually("the inner call", || !scene.theatre.records().calls.is_empty()).await;
    let (outcome, time) = scene.theatre.records().calls[0].clone();
    outcome.unwrap_err();
    time
}

#[tokio::test(start_paused = true)]
async fn a_handlers_call_has_the_time_that_its_request_has_left() {
    for role in ROLES {
        let scene = Scene::new(role).await;
        let through_another = Call("middle".into(), vec![call_that_takes(15_000), Answer]);
        for caller in [&scene.web, &scene.a] {
            let script = vec![call_that_takes(15_000), through_another.clone(), Answer];
            scene.actor_from(caller).timeout(seconds(60)).call(script).await.unwrap();
        }
        assert_calls_succeeded(&scene.theatre, 6);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_from_pre_start_has_the_time_of_the_request_that_started_the_entity() {
    let scene = Scene::new(Role::Entity).await;
    scene.diary(|diary| diary.on_start = vec![call_that_takes(15_000)]);
    scene.actor().timeout(seconds(60)).call(ping()).await.unwrap();
    assert_calls_succeeded(&scene.theatre, 1);
}

#[tokio::test(start_paused = true)]
async fn the_inner_call_ends_with_the_deadline_of_the_request() {
    let scene = Scene::new(Role::Entity).await;
    let _ = scene.actor().timeout(seconds(60)).call(vec![Sleep(20_000), call_that_takes(AN_HOUR)]).await;
    let time = time_to_failure(&scene).await;
    assert!((seconds(39)..seconds(41)).contains(&time), "{time:?}");
}

#[tokio::test(start_paused = true)]
async fn the_inner_call_has_ten_seconds_if_the_request_has_less() {
    let scene = Scene::new(Role::Entity).await;
    scene.actor().timeout(seconds(1)).call(vec![call_that_takes(AN_HOUR)]).await.unwrap_err();
    let time = time_to_failure(&scene).await;
    assert!((seconds(9)..seconds(11)).contains(&time), "{time:?}");
}

#[tokio::test(start_paused = true)]
async fn the_handler_of_a_cast_gets_no_time_from_an_earlier_call() {
    let scene = Scene::new(Role::Entity).await;
    let actor = scene.actor().timeout(seconds(60));
    actor.call(ping()).await.unwrap();
    actor.cast(vec![call_that_takes(AN_HOUR)]).await.unwrap();
    let time = time_to_failure(&scene).await;
    assert!((seconds(9)..seconds(11)).contains(&time), "{time:?}");
}

#[tokio::test(start_paused = true)]
async fn an_explicit_timeout_is_kept_even_if_it_equals_the_default() {
    for timeout in [2000, 10_000] {
        let scene = Scene::new(Role::Entity).await;
        let script = vec![CallWithin(timeout, "inner".into(), work(15_000, 0)), Answer];
        scene.actor().timeout(seconds(60)).call(script).await.unwrap();
        let time = time_to_failure(&scene).await;
        assert!(time.abs_diff(millis(timeout)) < millis(500), "{time:?}");
    }
}
