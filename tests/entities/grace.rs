//! A leave takes its time from the grace period of the member's pod.

use std::time::Duration;

use ractor_kube::{ErrorKind, Status, local::Fault};

use crate::{
    clerk::{Office, POOL, Task},
    worker::{WHOLE, Works, ping, timed},
    *,
};

const HOUR: Duration = Duration::from_secs(3600);

/// A member whose only entity is running, and needs `stops_in` for its `post_stop`.
async fn slow_host(works: &Works, builder: Builder, stops_in: Duration) -> Cluster {
    let builder = works.hosting(builder.mesh("secret"), |kind| kind.stop_timeout(HOUR));
    let host = builder.join().await.unwrap();
    works.diary(WHOLE, "x", |diary| diary.habits.stops_in = stops_in.as_millis() as u64);
    host.entity(WHOLE, "x").call(ping()).await.unwrap();
    host
}

fn member(pod: &Pod) -> Builder {
    Cluster::builder("shop").local(pod)
}

fn orderly_stops(works: &Works) -> usize {
    works.diary(WHOLE, "x", |diary| diary.orderly_stops)
}

/// Checks that a leave which an entity holds up uses nearly all of `time`, and no more.
async fn assert_leave_takes(host: &Cluster, time: Duration) {
    let (outcome, took) = timed(host.leave()).await;
    assert_eq!((outcome, host.entities_killed()), (Ok(()), 1));
    let least = time.saturating_sub(seconds(4)).max(time / 2);
    assert!((least..time).contains(&took), "the leave took {took:?} of {time:?}");
}

#[tokio::test(start_paused = true)]
async fn a_long_job_and_a_long_post_stop_finish_within_the_grace_period() {
    let works = Works::default();
    let office = Office::default();
    let pod = works.kubernetes.add_pod("a").with_grace_period(seconds(120));
    let clerk = office.clerk("a");
    let builder = member(&pod).workers(POOL.stop_timeout(HOUR), 1, move |cluster| clerk(&cluster, ""));
    let host = slow_host(&works, builder, seconds(15)).await;
    host.worker(POOL).cast(Task(100_000, 7)).await.unwrap();

    pod.terminate(seconds(120));
    let (outcome, took) = timed(host.leave()).await;
    assert_eq!((outcome, office.numbers(), orderly_stops(&works)), (Ok(()), vec![7], 1));
    assert!(took < seconds(101), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_is_not_being_deleted_gives_its_own_grace_period() {
    for (grace, time) in [(None, 30), (Some(120), 120), (Some(5), 5), (Some(0), 2)] {
        let works = Works::default();
        let mut pod = works.kubernetes.add_pod("a");
        if let Some(grace) = grace {
            pod = pod.with_grace_period(seconds(grace));
        }
        let host = slow_host(&works, member(&pod), HOUR).await;
        assert_leave_takes(&host, seconds(time)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_that_a_pre_stop_hook_has_used_is_taken_off() {
    let works = Works::default();
    let pod = works.kubernetes.add_pod("a").with_grace_period(seconds(120));
    let host = slow_host(&works, member(&pod), HOUR).await;
    pod.terminate(seconds(120));
    sleep(seconds(50)).await;
    assert_leave_takes(&host, seconds(70)).await;
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_the_member_sees_only_after_its_leave_has_begun_sets_the_time() {
    for grace in [10, 90] {
        let works = Works::default();
        let pod = works.kubernetes.add_pod("a");
        let host = slow_host(&works, member(&pod), HOUR).await;
        let delete = async {
            sleep(millis(10)).await;
            pod.terminate(seconds(grace));
        };
        tokio::join!(assert_leave_takes(&host, seconds(grace)), delete);
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_deletion_can_shorten_a_leave_and_cannot_extend_it() {
    for (second_grace, time) in [(40, 40), (600, 120)] {
        let works = Works::default();
        let pod = works.kubernetes.add_pod("a");
        let host = slow_host(&works, member(&pod), HOUR).await;
        pod.terminate(seconds(120));
        let delete_again = async {
            sleep(seconds(20)).await;
            pod.terminate(seconds(second_grace));
        };
        tokio::join!(assert_leave_takes(&host, seconds(time)), delete_again);
    }
}

#[tokio::test(start_paused = true)]
async fn a_force_delete_ends_a_leave_within_the_kubelets_two_seconds() {
    let office = Office::default();
    let pod = office.pod("a").with_grace_period(seconds(120));
    let [host] = office.hosts(["a"]).await;
    host.worker(POOL).cast(Task(600_000, 0)).await.unwrap();
    let force_delete = async {
        sleep(seconds(1)).await;
        pod.delete();
    };
    let ((outcome, took), ()) = tokio::join!(timed(host.leave()), force_delete);
    assert_eq!((outcome, office.book().running[""].len()), (Ok(()), 0));
    assert!((seconds(2)..=seconds(3)).contains(&took), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn leave_timeout_overrides_the_grace_period() {
    for timeout in [seconds(8), seconds(50)] {
        let works = Works::default();
        let pod = works.kubernetes.add_pod("a");
        let host = slow_host(&works, member(&pod).leave_timeout(timeout), HOUR).await;
        assert_leave_takes(&host, timeout).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_member_leaves_at_once_and_within_ten_seconds_if_it_is_cut_off() {
    for fault in [None, Some(Fault::Down), Some(Fault::Silent)] {
        let fixture = Fixture::default();
        let [_peer] = fixture.hosts().await;
        let pod = fixture.kubernetes.add_pod("a").with_grace_period(HOUR);
        let host = fixture.host(&pod).join().await.unwrap();
        if let Some(fault) = fault {
            pod.break_api(fault);
            fixture.kubernetes.partition([&pod]);
        }
        let (outcome, took) = timed(host.leave()).await;
        assert_eq!(outcome.err().map(|error| error.kind()), fault.map(|_| ErrorKind::Timeout));
        assert!(took <= if fault.is_some() { seconds(10) } else { millis(100) }, "{fault:?}: {took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_leave_is_announced_once_the_api_server_is_back() {
    let works = Works::default();
    let pod = works.kubernetes.add_pod("a").with_grace_period(seconds(120));
    let host = slow_host(&works, member(&pod), seconds(60)).await;
    let observer = Cluster::builder("shop").client(works.kubernetes.client()).observe().await.unwrap();
    pod.break_api(Fault::Down);
    let repair = async {
        sleep(seconds(20)).await;
        works.kubernetes.repair_api();
        observer.wait_for(|view| view.members().any(|it| it.status() == Status::Leaving), seconds(10)).await
    };
    let (outcome, shown) = tokio::join!(host.leave(), repair);
    assert_eq!((outcome, shown.map(drop), orderly_stops(&works)), (Ok(()), Ok(()), 1));
}

#[tokio::test(start_paused = true)]
async fn standing_aside_has_as_long_as_a_leave() {
    for (stops_in, error) in [(seconds(100), None), (HOUR, Some(ErrorKind::Timeout))] {
        let works = Works::default();
        let pod = works.kubernetes.add_pod("a").with_grace_period(seconds(120));
        let host = slow_host(&works, member(&pod), stops_in).await;
        let (outcome, took) = timed(host.stand_aside()).await;
        assert_eq!(outcome.err().map(|error| error.kind()), error);
        assert!((seconds(90)..=seconds(120)).contains(&took), "{took:?}");
    }
}
