//! What callers and the hook for dead letters learn when the library kills a handler.

use ractor_kube::{CallError, CallErrorKind::OutcomeUnknown};

use crate::{
    scripted::{Disturbance::*, Step::*, *},
    worker::timed,
    *,
};

fn impatient_member(theatre: &Theatre, pod: &Pod) -> Builder {
    theatre.host_with(pod, |kind| kind).stop_timeout(seconds(2))
}

fn impatient_kind(theatre: &Theatre, pod: &Pod) -> Builder {
    theatre.host_with(pod, |kind| kind.stop_timeout(seconds(2)))
}

#[track_caller]
fn assert_killed(outcome: Result<(), CallError>, cause: &str) {
    let error = outcome.unwrap_err();
    let text = error.to_string();
    assert_eq!(error.kind(), OutcomeUnknown, "{text}");
    assert!(text.contains("killed") && text.contains(cause) && !text.contains("gave no reply"), "{text}");
}

#[tokio::test(start_paused = true)]
async fn a_stop_timeout_that_the_user_sets_kills_a_handler_and_the_error_names_it() {
    for role in MOVING_ROLES {
        for host in [impatient_member, impatient_kind] {
            let scene = Scene::with(role, host).await;
            let actor = scene.actor().timeout(seconds(60));
            let ((outcome, time), ()) =
                tokio::join!(timed(actor.call(work(20_000, 1))), scene.disturb(StandAside));
            assert!((seconds(2)..seconds(3)).contains(&time), "{role:?}: {time:?}");
            assert_killed(outcome, "stop_timeout");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_error_names_the_leave_that_killed_the_handler() {
    for role in ROLES {
        let scene = Scene::new(role).await;
        let actor = scene.actor().timeout(seconds(60));
        assert_killed(tokio::join!(actor.call(work(AN_HOUR, 1)), scene.disturb(Leave)).0, "leave");
    }
}

#[tokio::test(start_paused = true)]
async fn the_error_names_the_lost_lease_that_killed_the_handler() {
    for role in MOVING_ROLES {
        let scene = Scene::new(role).await;
        let actor = scene.actor_from(&scene.a).timeout(seconds(60));
        assert_killed(tokio::join!(actor.call(work(AN_HOUR, 1)), scene.disturb(LoseLease)).0, "lease");
    }
}

#[tokio::test(start_paused = true)]
async fn a_killed_handler_that_had_dropped_its_reply_is_no_success() {
    for role in MOVING_ROLES {
        let scene = Scene::with(role, impatient_kind).await;
        let actor = scene.actor();
        let call = actor.call(vec![DropRequest, Sleep(AN_HOUR)]);
        assert_killed(tokio::join!(call, scene.disturb(StandAside)).0, "stop_timeout");
    }
}

/// Kills the handler of a cast, once for a sender on the actor's member and once for a sender elsewhere.
async fn assert_dead_letter(role: Role, host: fn(&Theatre, &Pod) -> Builder, disturbance: Disturbance) {
    for is_local in [true, false] {
        let scene = Scene::with(role, host).await;
        let actor = scene.actor_from(if is_local { &scene.a } else { &scene.web });
        let headers = ractor_kube::Headers::default().with("tenant", "acme");
        headers.clone().scope(actor.cast(work(AN_HOUR, 7))).await.unwrap();
        scene.disturb(disturbance).await;
        sleep(seconds(5)).await;

        let mut letters = std::mem::take(&mut scene.theatre.records().dead_letters);
        let [letter] = &mut letters[..] else { panic!("{role:?}, local: {is_local}: {letters:?}") };
        assert!(letter.may_have_been_delivered(), "{letter}");
        assert_eq!(letter.headers(), &headers);
        assert_eq!(letter.take::<Script>(), Some(work(AN_HOUR, 7)), "{letter}");
        assert_eq!(scene.diary(|diary| diary.requests), 1, "the cast is not tried again");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cast_whose_handler_a_lost_lease_kills_is_a_dead_letter() {
    for role in MOVING_ROLES {
        assert_dead_letter(role, |theatre, pod| theatre.host_with(pod, |kind| kind), LoseLease).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cast_whose_handler_a_leave_kills_is_a_dead_letter() {
    for role in ROLES {
        assert_dead_letter(role, |theatre, pod| theatre.host_with(pod, |kind| kind), Leave).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cast_whose_handler_the_stop_timeout_kills_is_a_dead_letter() {
    for role in MOVING_ROLES {
        assert_dead_letter(role, impatient_kind, StandAside).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_cast_whose_handler_fails_by_itself_is_no_dead_letter() {
    for role in ROLES {
        let scene = Scene::new(role).await;
        for (number, failure) in [(1, Fail), (2, Panic)] {
            scene.actor().cast(vec![Note(number), Sleep(100), failure]).await.unwrap();
            scene.actor().timeout(seconds(60)).call(ping()).await.unwrap();
        }
        assert_eq!(scene.numbers(), [1, 2]);
        scene.theatre.assert_no_dead_letters();
    }
}

#[tokio::test(start_paused = true)]
async fn a_cast_that_was_handled_is_no_dead_letter_when_post_stop_is_killed() {
    for role in MOVING_ROLES {
        let scene = Scene::with(role, impatient_kind).await;
        scene.diary(|diary| diary.on_stop = vec![Sleep(AN_HOUR)]);
        scene.actor().cast(vec![Sleep(500), Note(1), Keep]).await.unwrap();
        scene.disturb(Leave).await;
        assert_eq!(scene.numbers(), [1]);
        assert_eq!(scene.diary(|diary| diary.orderly_stops), 0);
        scene.theatre.assert_no_dead_letters();
    }
}
