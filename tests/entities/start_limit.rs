//! The setting `Kind::max_starting`.

use ractor_kube::ErrorKind;

use crate::{
    clerk::join,
    scripted::{Step::*, *},
    starts::{assert_calls_succeeded, chains, clients_of_a_hub, loaders},
    worker::timed,
    *,
};

fn one_at_a_time(theatre: &Theatre, pod: &str) -> Builder {
    theatre.host_with(&theatre.kubernetes.add_pod(pod), |kind| kind.max_starting(1))
}

#[tokio::test(start_paused = true)]
async fn the_limit_can_be_raised_above_the_default() {
    let theatre = Theatre::new();
    let [a] =
        join([theatre.host_with(&theatre.kubernetes.add_pod("a"), |kind| kind.max_starting(200))]).await;
    ping_all(&a, &loaders(&theatre, 300)).await;
    assert_eq!(theatre.records().most_loading, 200);
}

#[tokio::test(start_paused = true)]
async fn a_limit_of_zero_fails_the_join() {
    let theatre = Theatre::new();
    let host = theatre.host_with(&theatre.kubernetes.add_pod("a"), |kind| kind.max_starting(0));
    let error = host.join().await.unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.to_string().contains("max_starting"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn chains_of_starts_need_only_one_place_on_each_member() {
    let theatre = Theatre::new();
    let [a, _b] = join(["a", "b"].map(|pod| one_at_a_time(&theatre, pod))).await;
    ping_all(&a, &chains(&theatre, 20)).await;
    ping_all(&a, &clients_of_a_hub(&theatre, &a, 20).await).await;
    assert_calls_succeeded(&theatre, 80);
    assert_eq!(theatre.records().most_loading, 1);
}

#[tokio::test(start_paused = true)]
async fn a_start_that_fails_or_hangs_gives_its_place_back() {
    let theatre = Theatre::new();
    let pod = theatre.kubernetes.add_pod("a");
    let [a] = join([theatre.host_with(&pod, |kind| kind.max_starting(1).start_timeout(seconds(1)))]).await;
    for (identity, step) in [("failing", Fail), ("panicking", Panic), ("hanging", Sleep(AN_HOUR))] {
        theatre.diary(identity, |diary| diary.on_start = vec![step]);
        a.entity(ENTITY, identity).cast(ping()).await.unwrap();
        eventually("the start", || !theatre.starts(identity).is_empty()).await;
    }
    ping_all(&a, &loaders(&theatre, 3)).await;
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_a_place_is_no_part_of_the_start_timeout_and_holds_up_no_running_entity() {
    let theatre = Theatre::new();
    let pod = theatre.kubernetes.add_pod("a");
    let [a] = join([theatre.host_with(&pod, |kind| kind.max_starting(1).start_timeout(seconds(1)))]).await;
    let running = a.entity(ENTITY, "running");
    running.call(ping()).await.unwrap();
    let loaders = loaders(&theatre, 50);
    let meanwhile = async {
        sleep(seconds(1)).await;
        timed(running.call(ping())).await
    };
    let ((), (outcome, time)) = tokio::join!(ping_all(&a, &loaders), meanwhile);
    assert!(outcome.is_ok() && time < millis(50), "{outcome:?} after {time:?}");
    assert!(loaders.iter().all(|identity| theatre.starts(identity).len() == 1));
    assert_eq!(theatre.records().most_loading, 1);
}
