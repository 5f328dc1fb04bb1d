//! When all hosts leave at about the same time, they work off the casts that they have accepted.

use futures::future::join_all;

use crate::{
    clerk::join,
    scripted::*,
    worker::{leave_after, timed},
    *,
};

/// The hosts leave `gap` milliseconds apart, and all are gone within the grace period.
async fn leave_together(hosts: &[Cluster], gap: u64) {
    let leaves = hosts.iter().zip(0..).map(|(host, index)| leave_after(host, index * gap));
    let (_, time) = timed(join_all(leaves)).await;
    assert!(time < seconds(30), "{time:?}");
}

/// Each of 20 entities has `casts` casts of half a second when the hosts leave.
async fn assert_worked_off<const N: usize>(pods: [&str; N], gap: u64, casts: u64) {
    let theatre = Theatre::new();
    let hosts = join(pods.map(|pod| theatre.host(pod))).await;
    let identities = identities("e", 20);
    for number in 0..casts {
        for identity in &identities {
            hosts[0].entity(ENTITY, identity).cast(work(500, number)).await.unwrap();
        }
    }
    leave_together(&hosts, gap).await;
    theatre.assert_no_dead_letters();
    for identity in &identities {
        assert_eq!(theatre.numbers(identity), Vec::from_iter(0..casts), "{identity}, {gap} ms apart");
        theatre.diary(identity, |diary| assert_eq!(diary.orderly_stops, diary.starts.len()));
    }
}

#[tokio::test(start_paused = true)]
async fn two_hosts_that_leave_within_a_moment_handle_every_cast_once_and_in_order() {
    for gap in [0, 1, 100, 300, 600, 1100] {
        assert_worked_off(["a", "b"], gap, 4).await;
    }
}

#[tokio::test(start_paused = true)]
async fn casts_that_are_passed_from_one_leaving_host_to_the_next_are_handled_too() {
    for gap in [200, 700] {
        assert_worked_off(["a", "b", "c", "d"], gap, 16).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_hosts_use_their_grace_period_for_a_long_backlog() {
    assert_worked_off(["a"], 0, 30).await;
    assert_worked_off(["a", "b"], 300, 30).await;
}

#[tokio::test(start_paused = true)]
async fn the_last_hosts_of_workers_do_every_job_once() {
    for gap in [0, 300] {
        let theatre = Theatre::new();
        let hosts = join([theatre.host("a"), theatre.host("b")]).await;
        for number in 0..24 {
            hosts[0].worker(WORKER).cast(work(500, number)).await.unwrap();
        }
        leave_together(&hosts, gap).await;
        theatre.assert_no_dead_letters();
        let mut numbers = theatre.numbers(WORKER.name());
        numbers.sort();
        assert_eq!(numbers, Vec::from_iter(0..24));
    }
}
