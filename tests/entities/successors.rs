//! A leaving member finds its successor even if that member is not Ready, or has only just joined.

use crate::{
    clerk::join,
    scripted::{Step::*, *},
    worker::timed,
    *,
};

/// Gives the actor of each role a cast that is due in 40 s.
async fn set_timers(host: &Cluster) {
    for actor in [host.entity(ENTITY, "x"), host.singleton(SINGLETON), host.worker(WORKER)] {
        actor.cast_after(seconds(40), work(0, 1)).await.unwrap();
    }
}

async fn assert_timers_fire_on(theatre: &Theatre, pod: &str) {
    for name in ["x", SINGLETON.name(), WORKER.name()] {
        theatre.await_notes(name, 1).await;
        theatre.assert_no_dead_letters();
        assert_eq!(Vec::from_iter(theatre.notes(name).iter().map(|note| &note.pod)), [pod], "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn timers_go_to_a_host_that_is_not_ready_although_a_caller_is_up() {
    let theatre = Theatre::new();
    let [a, web] = join([theatre.host("a"), theatre.front("web")]).await;
    set_timers(&a).await;
    let pod = theatre.kubernetes.add_pod("b");
    pod.set_ready(false);
    let _b = theatre.host_with(&pod, |kind| kind).join().await.unwrap();
    let (left, time) = timed(a.leave()).await;
    assert!(left.is_ok() && time < seconds(3), "{time:?}");
    assert_timers_fire_on(&theatre, "b").await;
    web.singleton(SINGLETON).call(ping()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn timers_go_to_a_host_that_the_leaver_has_not_seen_yet() {
    let theatre = Theatre::new();
    let pod = theatre.kubernetes.add_pod("a");
    let [a] = join([theatre.host_with(&pod, |kind| kind)]).await;
    set_timers(&a).await;
    pod.break_api(ractor_kube::local::Fault::Down);
    let leave = async {
        sleep(millis(50)).await;
        a.leave().await.unwrap();
    };
    let repair = async {
        sleep(millis(500)).await;
        theatre.kubernetes.repair_api();
    };
    let (_b, (), ()) = tokio::join!(theatre.host("b").join(), leave, repair);
    assert_timers_fire_on(&theatre, "b").await;
}

#[tokio::test(start_paused = true)]
async fn a_workers_timer_goes_to_a_host_that_joins_during_the_leave() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host("a")]).await;
    a.worker(WORKER).cast(vec![Sleep(10_000)]).await.unwrap();
    a.worker(WORKER).cast_after(seconds(40), work(0, 1)).await.unwrap();
    let newcomer = async {
        sleep(seconds(1)).await;
        theatre.host("b").join().await.unwrap()
    };
    let (_b, _) = tokio::join!(newcomer, a.leave());
    theatre.await_notes(WORKER.name(), 1).await;
    theatre.assert_no_dead_letters();
}

#[tokio::test(start_paused = true)]
async fn a_singletons_casts_wait_for_its_long_handler_and_new_casts_are_accepted_meanwhile() {
    let scene = Scene::new(Role::Singleton).await;
    scene.actor().cast(work(70_000, 0)).await.unwrap();
    scene.actor().cast(work(0, 1)).await.unwrap();
    let later = async {
        sleep(seconds(5)).await;
        scene.actor().cast(work(0, 2)).await.unwrap();
    };
    tokio::join!(scene.disturb(Disturbance::StandAside), later);
    scene.await_notes(3).await;
    assert_eq!(scene.numbers(), [0, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn the_handlers_of_a_last_host_can_cast_and_never_wait_in_vain() {
    let theatre = Theatre::new();
    let [a] = join([theatre.host("a")]).await;
    for number in 0..5 {
        let script = vec![Sleep(500), CastAfter(0, "y".into(), work(0, number)), CallOthers, Note(number)];
        a.entity(ENTITY, "x").cast(script).await.unwrap();
    }
    let (left, time) = timed(a.leave()).await;
    assert!(left.is_ok() && time < seconds(5), "{time:?}");
    theatre.assert_no_dead_letters();
    assert_eq!([theatre.numbers("x"), theatre.numbers("y")], [[0, 1, 2, 3, 4]; 2]);
    let (last_call, _) = theatre.records().calls.pop().unwrap();
    assert!(last_call.unwrap_err().to_string().contains("no other member stays to run it"));
}
