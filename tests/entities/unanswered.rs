//! Requests that a handler does not answer, or does not even open.

use ractor_kube::CallErrorKind::OutcomeUnknown;

use crate::{
    clerk::{CHIEF, DESK, Office, POOL, Ring, join},
    scripted::{Disturbance::*, Step::*, *},
    worker::timed,
    *,
};

#[tokio::test(start_paused = true)]
async fn a_call_whose_reply_is_the_unit_succeeds_when_its_handler_returns() {
    for role in ROLES {
        let scene = Scene::new(role).await;
        for actor in [scene.actor(), scene.actor_from(&scene.a)] {
            for script in [vec![Sleep(500)], vec![DropRequest, Sleep(500)]] {
                let opened = timed(actor.call(script.clone())).await;
                scene.diary(|diary| diary.unopened = Some(script.clone()));
                let unopened = timed(actor.call(ping())).await;
                for (outcome, time) in [opened, unopened] {
                    assert_eq!(outcome, Ok(()), "{role:?}, {script:?}");
                    assert!((millis(500)..millis(600)).contains(&time), "{role:?}, {script:?}: {time:?}");
                }
            }
        }
        assert_eq!(scene.diary(|diary| diary.requests), 8);
        assert_eq!(scene.actor().call(vec![Stop]).await, Ok(()), "{role:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_typed_message_whose_reply_is_the_unit_needs_no_answer_either() {
    let office = Office::default();
    let chief = office.clerk("a");
    let host = office.host("a").callable_singleton(CHIEF, move |term| chief(term.cluster(), "chief"));
    for member in &join([host, office.front("web")]).await {
        for actor in [member.entity(DESK, "x"), member.worker(POOL), member.singleton(CHIEF)] {
            assert_eq!(actor.call(Ring).await, Ok(()));
            assert_eq!(actor.call(clerk::Fail).await.unwrap_err().kind(), OutcomeUnknown);
        }
    }
    assert_eq!(office.numbers(), [0; 6]);
}

/// Each script fails its call, whether or not the handler has opened the request.
async fn assert_calls_fail(scripts: &[Script]) {
    for role in ROLES {
        for script in scripts {
            let scene = Scene::new(role).await;
            let actor = scene.actor().timeout(seconds(60));
            let (opened, time) = timed(actor.call(script.clone())).await;
            assert_eq!(opened.map_err(|error| error.kind()), Err(OutcomeUnknown), "{role:?}, {script:?}");
            assert!(time < seconds(10), "{role:?}, {script:?}: {time:?}");
            // The actor may be about to stop.
            sleep(seconds(1)).await;
            scene.diary(|diary| diary.unopened = Some(script.clone()));
            assert!(actor.call(ping()).await.is_err(), "{role:?}, unopened, {script:?}");
            assert_eq!(scene.diary(|diary| diary.requests), 2, "{role:?}, {script:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_fails_is_never_a_success() {
    assert_calls_fail(&[vec![Fail], vec![Panic], vec![DropRequest, Sleep(100), Fail]]).await;
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_dropped_outside_its_own_handler_is_no_success() {
    assert_calls_fail(&[
        vec![Later(100, vec![])],
        vec![DropInTask(100)],
        vec![DropInTask(100), Sleep(200)],
        vec![Keep, Later(100, vec![Forget])],
        vec![Keep, Stop],
    ])
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_drops_an_earlier_reply_answers_only_its_own_call() {
    let scene = Scene::new(Role::Entity).await;
    let actor = scene.actor_from(&scene.a);
    let (earlier, own) = tokio::join!(biased; actor.call(vec![Keep]), actor.call(vec![Forget]));
    assert_eq!(earlier.unwrap_err().kind(), OutcomeUnknown);
    assert_eq!(own, Ok(()));
}

/// The actor follows `script` with an unopened request, and then its member is disturbed.
async fn assert_delivered_once(role: Role, script: &Script, disturbance: Disturbance) {
    for is_call in [true, false] {
        let scene = Scene::new(role).await;
        scene.diary(|diary| diary.unopened = Some(script.clone()));
        let actor = scene.actor().timeout(seconds(60));
        let send = async {
            if is_call { actor.call(work(0, 1)).await.is_err() } else { actor.cast(work(0, 1)).await.is_ok() }
        };
        let (is_as_expected, ()) = tokio::join!(send, scene.disturb(disturbance));
        actor.call(work(0, 2)).await.unwrap();
        sleep(seconds(3)).await;
        let case = format!("{role:?}, {script:?}, {disturbance:?}, call: {is_call}");
        assert_eq!(scene.numbers(), [2], "{case}");
        assert!(is_as_expected, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_put_aside_is_not_delivered_again_after_a_move() {
    for role in MOVING_ROLES {
        assert_delivered_once(role, &vec![Keep], Leave).await;
        assert_delivered_once(role, &vec![Sleep(1000), Keep], StandAside).await;
        assert_delivered_once(role, &vec![Later(10_000, vec![])], StandAside).await;
        assert_delivered_once(role, &vec![Keep, Sleep(AN_HOUR)], Leave).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_put_aside_is_not_delivered_again_when_the_actor_ends_by_itself() {
    for role in ROLES {
        let scene = Scene::new(role).await;
        let actor = scene.actor().timeout(seconds(60));
        for ending in [Stop, Fail, Panic] {
            for script in [vec![Keep, ending.clone()], vec![Keep, Later(100, vec![ending])]] {
                scene.diary(|diary| diary.unopened = Some(script.clone()));
                actor.cast(work(0, 1)).await.unwrap();
                eventually("the request", || scene.diary(|diary| diary.unopened.is_none())).await;
                sleep(seconds(1)).await;
                actor.call(ping()).await.unwrap();
                assert_eq!(scene.numbers(), [0; 0], "{role:?}, {script:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_was_put_aside_is_not_delivered_again_after_an_idle_stop() {
    let scene =
        Scene::with(Role::Entity, |theatre, pod| theatre.host_with(pod, |it| it.idle_timeout(seconds(5))))
            .await;
    scene.diary(|diary| diary.unopened = Some(vec![Keep]));
    scene.actor().cast(work(0, 1)).await.unwrap();
    eventually("the idle stop", || scene.diary(|diary| diary.orderly_stops == 1)).await;
    scene.actor().call(work(0, 2)).await.unwrap();
    assert_eq!(scene.numbers(), [2]);
}
