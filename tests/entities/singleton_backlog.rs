//! The casts that a singleton has accepted reach its next term, once and in order.

use std::ops::Range;

use ractor_kube::EntityRef;

use crate::{
    clerk::join,
    scripted::{Step::*, *},
    *,
};

const NAME: &str = SINGLETON.name();

/// Each cast is a second of work.
async fn cast_all(singleton: &EntityRef<Script>, numbers: Range<u64>) {
    for number in numbers {
        singleton.cast(work(1000, number)).await.unwrap();
    }
}

async fn assert_all_handled(theatre: &Theatre, count: u64) {
    theatre.await_notes(NAME, count as usize).await;
    sleep(seconds(5)).await;
    theatre.assert_no_dead_letters();
    assert_eq!(theatre.numbers(NAME), Vec::from_iter(0..count));
}

#[tokio::test(start_paused = true)]
async fn waiting_casts_move_with_the_singleton_and_stay_ahead_of_later_casts() {
    for disturbance in MOVES {
        let scene = Scene::new(Role::Singleton).await;
        cast_all(&scene.actor_from(&scene.a), 0..20).await;
        cast_all(&scene.actor(), 20..40).await;
        let keep_casting = async {
            for number in 40..60 {
                cast_all(&scene.actor_from(&scene.b), number..number + 1).await;
                sleep(millis(100)).await;
            }
        };
        tokio::join!(scene.disturb(disturbance), keep_casting);
        assert_all_handled(&scene.theatre, 60).await;
        assert_eq!(scene.notes()[39].pod, "b");
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_casts_outlive_a_rolling_update_with_their_headers() {
    let theatre = Theatre::new();
    let [mut host, web] = join([theatre.host("a"), theatre.front("web")]).await;
    let headers = ractor_kube::Headers::default().with("tenant", "acme");
    headers.clone().scope(cast_all(&web.singleton(SINGLETON), 0..50)).await;
    for pod in ["b", "c", "d"] {
        let [next] = join([theatre.host(pod)]).await;
        std::mem::replace(&mut host, next).leave().await.unwrap();
    }
    assert_all_handled(&theatre, 50).await;
    assert!(theatre.notes(NAME).iter().all(|note| note.headers == headers));
    assert_eq!(theatre.notes(NAME)[49].pod, "d");
}

/// Sends casts of which three end the singleton's term.
async fn assert_casts_outlive_failures(theatre: &Theatre, singleton: EntityRef<Script>) {
    for (first, ending) in [(0, Fail), (5, Panic), (10, Stop)] {
        cast_all(&singleton, first..first + 4).await;
        singleton.cast(vec![Note(first + 4), ending]).await.unwrap();
    }
    for number in 15..35 {
        cast_all(&singleton, number..number + 1).await;
        sleep(millis(700)).await;
    }
    assert_all_handled(theatre, 35).await;
    assert_eq!(theatre.starts(NAME).len(), 4);
}

#[tokio::test(start_paused = true)]
async fn the_casts_behind_a_failure_reach_the_next_term_of_the_only_candidate() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host("a")]).await;
    assert_casts_outlive_failures(&theatre, a.singleton(SINGLETON)).await;
}

#[tokio::test(start_paused = true)]
async fn the_casts_behind_a_failure_reach_the_next_term_among_several_candidates() {
    let scene = Scene::new(Role::Singleton).await;
    assert_casts_outlive_failures(&scene.theatre, scene.actor()).await;
}

#[tokio::test(start_paused = true)]
async fn when_all_candidates_leave_together_a_leaving_member_works_the_casts_off() {
    for gap in [0, 300, 1500] {
        let scene = Scene::new(Role::Singleton).await;
        cast_all(&scene.actor(), 0..10).await;
        tokio::join!(worker::leave_after(&scene.a, 0), worker::leave_after(&scene.b, gap));
        scene.theatre.assert_no_dead_letters();
        assert_eq!(scene.numbers(), Vec::from_iter(0..10), "{gap} ms apart");
    }
}
