//! A move waits for an actor that is at work.

use ractor_kube::{CallErrorKind::OutcomeUnknown, EntityRef};

use crate::{
    clerk::join,
    losses::Reports,
    scripted::{Disturbance::*, Step::*, *},
    worker::timed,
    *,
};

/// The handler and `post_stop` finish on the old member, and only then does the new member get a message.
async fn assert_move_waits(role: Role, disturbance: Disturbance, handler_time: u64, stop_time: u64) {
    let scene = Scene::new(role).await;
    scene.diary(|diary| diary.on_stop = vec![Sleep(stop_time), Note(2)]);
    let actor = scene.actor().timeout(seconds(200));
    let next_call = async {
        sleep(millis(900)).await;
        actor.call(work(0, 3)).await
    };
    let (first, (), next) =
        tokio::join!(actor.call(work(handler_time, 1)), scene.disturb(disturbance), next_call);
    assert_eq!([first, next], [Ok(()), Ok(())], "{role:?}");
    let notes: Vec<String> =
        scene.notes().iter().map(|note| format!("{} on {}", note.number, note.pod)).collect();
    assert_eq!(notes, ["1 on a", "2 on a", "3 on b"], "{role:?}");
    assert_eq!(scene.a.entities_killed(), 0);
}

#[tokio::test(start_paused = true)]
async fn standing_aside_waits_for_a_long_handler_and_a_long_post_stop() {
    for role in MOVING_ROLES {
        assert_move_waits(role, StandAside, 35_000, 12_000).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_leave_waits_for_a_long_handler_or_a_long_post_stop() {
    for role in MOVING_ROLES {
        assert_move_waits(role, Leave, 15_000, 500).await;
        assert_move_waits(role, Leave, 500, 15_000).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_join_waits_for_the_long_handlers_of_casts() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host("a")]).await;
    let identities = identities("e", 24);
    for identity in &identities {
        a.entity(ENTITY, identity).cast(work(60_000, 1)).await.unwrap();
        a.entity(ENTITY, identity).cast(work(0, 2)).await.unwrap();
    }
    let _b = join([theatre.host("b")]).await;
    for identity in &identities {
        a.entity(ENTITY, identity).timeout(seconds(100)).call(ping()).await.unwrap();
        assert_eq!(theatre.numbers(identity), [1, 2]);
        theatre.diary(identity, |diary| assert_eq!(diary.orderly_stops, diary.starts.len() - 1));
    }
    assert!(identities.iter().any(|identity| theatre.starts(identity) == ["a", "b"]));
}

#[tokio::test(start_paused = true)]
async fn a_stop_gives_up_on_a_hung_handler_after_five_minutes() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host("a")]).await;
    for actor in [a.entity(ENTITY, "x"), a.singleton(SINGLETON)] {
        actor.cast(work(AN_HOUR, 1)).await.unwrap();
    }
    let running = || ["x", SINGLETON.name()].map(|name| theatre.diary(name, |diary| diary.running));
    sleep(seconds(1)).await;
    tokio::join!(stand_aside(&a), async {
        sleep(seconds(295)).await;
        assert_eq!(running(), [1, 1]);
        sleep(seconds(10)).await;
        assert_eq!(running(), [0, 0]);
    });
}

#[tokio::test(start_paused = true)]
async fn a_stop_waits_longer_than_five_minutes_while_the_caller_still_waits() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host("a")]).await;
    let call = async |actor: EntityRef<Script>| actor.timeout(seconds(400)).call(work(330_000, 1)).await;
    let (entity, singleton, ()) =
        tokio::join!(call(a.entity(ENTITY, "x")), call(a.singleton(SINGLETON)), async {
            sleep(seconds(1)).await;
            stand_aside(&a).await;
        });
    assert_eq!([entity, singleton], [Ok(()), Ok(())]);
    sleep(seconds(1)).await;
    assert_eq!(theatre.diary("x", |diary| diary.orderly_stops), 1);
}

#[tokio::test(start_paused = true)]
async fn a_leave_uses_the_grace_period_and_ends_within_it_although_a_caller_waits() {
    for role in MOVING_ROLES {
        let scene = Scene::new(role).await;
        let actor = scene.actor().timeout(seconds(400));
        let (outcome, ((), time)) = tokio::join!(actor.call(work(AN_HOUR, 1)), timed(scene.disturb(Leave)));
        assert_eq!(outcome.unwrap_err().kind(), OutcomeUnknown);
        assert!((seconds(15)..seconds(30)).contains(&time), "{role:?}: {time:?}");
        actor.call(work(0, 2)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_waits_for_a_reply_that_the_actor_sends_from_a_later_message() {
    for role in MOVING_ROLES {
        for disturbance in MOVES {
            let scene = Scene::new(role).await;
            let actor = scene.actor();
            let (outcome, ()) =
                tokio::join!(actor.call(vec![Later(7000, ping())]), scene.disturb(disturbance));
            assert_eq!(outcome, Ok(()), "{role:?}, {disturbance:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_that_the_actor_only_keeps_holds_up_a_move_for_eight_seconds_at_most() {
    for role in MOVING_ROLES {
        let scene = Scene::new(role).await;
        let actor = scene.actor().timeout(seconds(400));
        let ((outcome, time), ()) = tokio::join!(timed(actor.call(vec![Keep])), scene.disturb(StandAside));
        assert_eq!(outcome.unwrap_err().kind(), OutcomeUnknown);
        assert!(time < seconds(9), "{role:?}: {time:?}");
    }
}

/// The warnings that name the scene's actor.
fn warnings(reports: &Reports, scene: &Scene) -> Vec<String> {
    reports.lines().into_iter().filter(|line| line.contains(&format!("={}", scene.name))).collect()
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_holds_up_a_message_for_ten_seconds_gets_a_warning() {
    for role in MOVING_ROLES {
        let (reports, _log) = Reports::capture();
        let scene = Scene::new(role).await;
        let actor = scene.actor().timeout(seconds(60));
        actor.call(work(15_000, 1)).await.unwrap();
        actor.cast(work(9000, 2)).await.unwrap();
        actor.call(work(0, 3)).await.unwrap();
        assert_eq!(warnings(&reports, &scene), [""; 0], "nothing has waited for a long handler");

        actor.cast(work(30_000, 4)).await.unwrap();
        actor.cast(work(0, 5)).await.unwrap();
        sleep(seconds(12)).await;
        assert_eq!(warnings(&reports, &scene).len(), 1, "{role:?}: {:?}", reports.lines());
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_holds_up_a_stop_for_ten_seconds_gets_a_warning_and_goes_on() {
    for role in MOVING_ROLES {
        let (reports, _log) = Reports::capture();
        let scene = Scene::new(role).await;
        scene.actor().cast(work(15_000, 1)).await.unwrap();
        tokio::join!(scene.disturb(StandAside), async {
            sleep(seconds(12)).await;
            assert_eq!(warnings(&reports, &scene).len(), 1, "{role:?}: {:?}", reports.lines());
        });
        sleep(seconds(5)).await;
        assert_eq!(scene.numbers(), [1], "{role:?}");
    }
}
