//! Casts with a delay.

use std::time::Duration;

use ractor_kube::Headers;
use tokio::time::Instant;

use crate::{
    clerk::{CHIEF, DESK, Office, POOL, Task, join},
    scripted::{Step::*, *},
    worker::timed,
    *,
};

/// The note was made when `delay` had passed since `sent`, or up to a second later.
#[track_caller]
fn assert_on_time(note: &scripted::Note, sent: Instant, delay: Duration) {
    assert!(
        (delay..delay + seconds(1)).contains(&(note.time - sent)),
        "{:?} for {delay:?}",
        note.time - sent
    );
}

#[tokio::test(start_paused = true)]
async fn delayed_casts_come_on_time_with_their_headers_and_hold_up_nothing() {
    for role in ROLES {
        let scene = Scene::new(role).await;
        let headers = Headers::default().with("tenant", "acme");
        let sent = Instant::now();
        for (sender, delay) in [(&scene.web, 30), (&scene.a, 20), (&scene.web, 0)] {
            let actor = scene.actor_from(sender);
            headers.clone().scope(actor.cast_after(seconds(delay), work(0, delay))).await.unwrap();
        }
        scene.actor().call(ping()).await.unwrap();
        assert!(sent.elapsed() < millis(100), "{role:?}: {:?}", sent.elapsed());

        scene.await_notes(3).await;
        assert_eq!(scene.numbers(), [0, 20, 30], "{role:?}");
        for note in scene.notes() {
            assert_on_time(&note, sent, seconds(note.number));
            assert_eq!(note.headers, headers);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_typed_message_can_be_delayed_too() {
    let office = Office::default();
    let chief = office.clerk("a");
    let host = office.host("a").callable_singleton(CHIEF, move |term| chief(term.cluster(), "chief"));
    for member in &join([host, office.front("web")]).await {
        office.book().notes.clear();
        for actor in [member.entity(DESK, "x"), member.worker(POOL), member.singleton(CHIEF)] {
            actor.cast_after(seconds(5), Task(0, 7)).await.unwrap();
        }
        sleep(millis(4900)).await;
        assert_eq!(office.numbers(), [0; 0]);
        sleep(seconds(1)).await;
        assert_eq!(office.numbers(), [7; 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_delayed_cast_lets_its_entity_go_idle_and_starts_it_again() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host("a")]).await;
    let entity = a.entity(ENTITY, "x");
    entity.call(ping()).await.unwrap();
    let sent = Instant::now();
    entity.cast_after(seconds(200), work(0, 1)).await.unwrap();
    eventually("the idle stop", || theatre.diary("x", |diary| diary.orderly_stops == 1)).await;
    assert_eq!(theatre.numbers("x"), [0; 0]);
    theatre.await_notes("x", 1).await;
    assert_on_time(&theatre.notes("x")[0], sent, seconds(200));
    assert_eq!(theatre.starts("x"), ["a", "a"]);
}

#[tokio::test(start_paused = true)]
async fn a_delayed_cast_outlives_its_sender_and_the_failures_of_its_actor() {
    for role in ROLES {
        let scene = Scene::new(role).await;
        let sent = Instant::now();
        scene.actor().cast_after(seconds(60), work(0, 1)).await.unwrap();
        for ending in [Fail, Panic, Stop] {
            scene.actor().cast(vec![ending]).await.unwrap();
            scene.actor().call(ping()).await.unwrap();
        }
        scene.web.leave().await.unwrap();
        scene.await_notes(1).await;
        sleep(seconds(5)).await;
        assert_eq!(scene.numbers(), [1], "{role:?}");
        assert_on_time(&scene.notes()[0], sent, seconds(60));
    }
}

#[tokio::test(start_paused = true)]
async fn delayed_casts_are_handled_once_and_never_early_through_many_moves() {
    let theatre = Theatre::new();
    let [mut host, web] = join([theatre.host("first"), theatre.front("web")]).await;
    let mut actors = vec![
        (SINGLETON.name().to_owned(), web.singleton(SINGLETON)),
        (WORKER.name().to_owned(), web.worker(WORKER)),
    ];
    for identity in identities("e", 10) {
        actors.push((identity.clone(), web.entity(ENTITY, identity)));
    }
    // Some casts come due during the moves, and the others after the last move.
    let delays: Vec<u64> = (1..=20).map(|step| step * step * 150).collect();
    let headers = Headers::default().with("tenant", "acme");
    let sent = Instant::now();
    for (_, actor) in &actors {
        for &delay in &delays {
            headers.clone().scope(actor.cast_after(millis(delay), work(0, delay))).await.unwrap();
        }
    }
    for pod in identities("p", 6) {
        let [next] = join([theatre.host(&pod)]).await;
        next.stand_aside().await.unwrap();
        next.come_back().await.unwrap();
        let (outcome, time) = timed(std::mem::replace(&mut host, next).leave()).await;
        assert!(outcome.is_ok() && time < seconds(3), "{outcome:?} after {time:?}");
    }
    sleep(seconds(65)).await;

    theatre.assert_no_dead_letters();
    for (name, _) in &actors {
        let mut notes = theatre.notes(name);
        notes.sort_by_key(|note| note.number);
        assert_eq!(Vec::from_iter(notes.iter().map(|note| note.number)), delays, "{name}");
        for note in &notes {
            assert!(note.time >= sent + millis(note.number) && note.headers == headers, "{name}: {note:?}");
        }
        assert_on_time(&notes[19], sent, seconds(60));
    }
}

#[tokio::test(start_paused = true)]
async fn when_the_last_host_leaves_a_delayed_cast_is_a_dead_letter_at_once() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host("a")]).await;
    for actor in [a.entity(ENTITY, "x"), a.singleton(SINGLETON), a.worker(WORKER)] {
        actor.cast_after(seconds(15), work(0, 7)).await.unwrap();
    }
    let (outcome, time) = timed(a.leave()).await;
    assert!(outcome.is_ok() && time < seconds(2), "{outcome:?} after {time:?}");

    let mut letters = std::mem::take(&mut theatre.records().dead_letters);
    assert_eq!(letters.len(), 3, "{letters:?}");
    for letter in &mut letters {
        assert!(!letter.may_have_been_delivered(), "{letter}");
        assert_eq!(letter.take::<Script>(), Some(work(0, 7)));
    }
}
