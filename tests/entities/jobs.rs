//! Workers: which host gets a job, and what joins, leaves and failures do to it.

use futures::future::join_all;
use ractor_kube::{CallErrorKind::*, ErrorKind};

use crate::{
    clerk::*,
    worker::{leave_after, timed},
    *,
};

#[tokio::test(start_paused = true)]
async fn a_job_finds_the_free_worker_whoever_keeps_the_others_busy() {
    let office = Office::default();
    let [a, b, _c] = office.hosts(["a", "b", "c"]).await;
    let [web] = join([office.front("web")]).await;
    for host in [&a, &a, &b, &b] {
        host.worker_on(POOL, host.id().unwrap()).cast(Task(60_000, 0)).await.unwrap();
    }
    for caller in [&web, &a].repeat(10) {
        assert_eq!(timed(caller.worker(POOL).call(Task(10, 1))).await, (Ok("c".into()), millis(10)));
    }
}

#[tokio::test(start_paused = true)]
async fn when_all_are_busy_a_job_waits_on_the_least_busy_host_and_for_its_first_free_worker() {
    let office = Office::default();
    let [a, b] = office.hosts(["a", "b"]).await;
    for (host, time) in [(&a, 9000), (&a, 9000), (&a, 9000), (&b, 9000), (&b, 1000)] {
        host.worker_on(POOL, host.id().unwrap()).cast(Task(time, 0)).await.unwrap();
    }
    assert_eq!(timed(a.worker(POOL).call(Task(0, 1))).await, (Ok("b".into()), millis(1000)));
}

#[tokio::test(start_paused = true)]
async fn many_jobs_spread_evenly_over_the_ready_hosts() {
    let office = Office::default();
    let [a, _b, _c, _d] = office.hosts(["a", "b", "c", "d"]).await;
    office.pod("d").set_ready(false);
    a.wait_for(|topology| topology.hosts(POOL.name()).count() == 3, seconds(16)).await.unwrap();
    let pool = a.worker(POOL);
    let (pods, time) = timed(join_all((0..60).map(|number| pool.call(Task(100, number))))).await;
    assert!(time <= millis(1100) && pods.iter().all(|pod| pod.as_ref().unwrap() != "d"), "{time:?} {pods:?}");
    join_all((0..60).map(|number| pool.cast(Task(100, number)))).await;
    sleep(millis(1150)).await;
    assert_eq!(office.numbers().len(), 120);
}

#[tokio::test(start_paused = true)]
async fn no_join_and_no_loss_of_the_lease_interrupts_a_job() {
    let office = Office::default();
    let [a, _b, _c] = office.hosts(["a", "b", "c"]).await;
    let worker = a.worker_on(POOL, a.id().unwrap()).timeout(seconds(60));
    let trouble = async {
        let _d = office.hosts(["d"]).await;
        office.kubernetes.partition([&office.pod("a")]);
        sleep(seconds(20)).await;
        assert!(!a.health().is_ready());
    };
    assert_eq!(tokio::join!(worker.call(Task(30_000, 0)), trouble).0.unwrap(), "a");
    assert_eq!(office.book().starts[""].len(), 8);
}

#[tokio::test(start_paused = true)]
async fn a_leave_lets_begun_jobs_finish_and_sends_waiting_calls_elsewhere() {
    let office = Office::default();
    let [a, web] = join([office.host("a"), office.front("web")]).await;
    let pool = web.worker(POOL).timeout(seconds(30));
    let deploy = async {
        let b = office.hosts(["b"]).await;
        leave_after(&a, 0).await;
        b
    };
    let (pods, _b) = tokio::join!(join_all((0..4).map(|number| pool.call(Task(8000, number)))), deploy);
    assert_eq!(pods.into_iter().map(Result::unwrap).collect::<Vec<_>>(), ["a", "a", "b", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_leave_works_off_casts_and_keeps_its_deadline() {
    let office = Office::default();
    let [a] = join([office.host("a")]).await;
    let pool = a.worker(POOL).timeout(seconds(60));
    let leave = async {
        for number in 1..=6 {
            pool.cast(Task(6500, number)).await.unwrap();
        }
        timed(a.leave()).await.1
    };
    let (endless, time) = tokio::join!(biased; pool.call(Task(600_000, 0)), leave);
    assert_fails(endless, OutcomeUnknown, "ran out of time to leave");
    assert!((seconds(27)..seconds(30)).contains(&time), "{time:?}");
    assert_eq!(office.numbers(), [1, 2, 3, 4]);
    assert_eq!(office.book().dead_letters, [Some(5), Some(6)]);
    assert_eq!(office.book().running[""], [""; 0]);
}

#[test]
fn a_rolling_update_does_each_job_once_and_fails_none() {
    for_each_seed(10, |random| {
        paused_runtime().block_on(async {
            let office = Office::default();
            let mut hosts = Vec::from(office.hosts(["a", "b"]).await);
            let [web] = join([office.front("web")]).await;
            let mut jobs = tokio::task::JoinSet::new();
            for number in 0..300 {
                let pool = web.worker(POOL);
                let job = Task(random.u64(..400), number);
                let delay = millis(random.u64(..20_000));
                jobs.spawn(async move {
                    sleep(delay).await;
                    if number % 3 == 0 { pool.cast(job).await } else { pool.call(job).await.map(drop) }
                });
            }
            for number in 0..8 {
                hosts.push(office.host(&format!("n{number}")).join().await.unwrap());
                leave_after(&hosts.remove(0), random.u64(..3000)).await;
            }
            jobs.join_all().await.into_iter().for_each(Result::unwrap);
            sleep(seconds(5)).await;
            let mut numbers = office.numbers();
            numbers.sort();
            assert_eq!(numbers, Vec::from_iter(0..300));
        })
    });
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_fails_is_replaced_and_the_jobs_behind_it_are_done() {
    let office = Office::default();
    let [_a, web] = join([office.host("a"), office.front("web")]).await;
    let pool = web.worker(POOL);
    for number in 0..20 {
        pool.cast(Fail).await.unwrap();
        pool.cast(Task(0, number)).await.unwrap();
    }
    assert!(timed(pool.call(Task(1, 20))).await.1 < millis(100));
    assert_eq!(office.numbers().len(), 21);
    assert_fails(pool.call(Fail).await, OutcomeUnknown, "a worker of kind \"pool\"");
}

#[tokio::test(start_paused = true)]
async fn a_host_whose_workers_cannot_start_backs_off_and_is_passed_over() {
    let office = Office::default();
    office.book().broken.push("a".into());
    let [a, _b] = office.hosts(["a", "b"]).await;
    let pool = a.worker(POOL);
    assert!(
        join_all((0..20).map(|_| pool.call(Task(100, 0)))).await.into_iter().all(|pod| pod.unwrap() == "b")
    );
    let here = a.worker_on(POOL, a.id().unwrap());
    assert_fails(here.call(Task(0, 1)).await, NotDelivered, "its deadline passed");
    assert!((10..40).contains(&office.book().starts[""].len()));
    office.book().broken.clear();
    assert_eq!(here.call(Task(0, 2)).await.unwrap(), "a");
    assert!(!office.numbers().contains(&1));
}

#[tokio::test(start_paused = true)]
async fn the_queue_of_jobs_is_bounded_and_a_full_or_cut_off_host_leaves_the_job_to_another() {
    let office = Office::default();
    let [a, _b, web] = join([office.host("a"), office.host("b"), office.front("web")]).await;
    let mut accepted = 0;
    let refusal = loop {
        match web.worker(POOL).cast(Task(600_000, 0)).await {
            Ok(()) => accepted += 1,
            refusal => break refusal,
        }
    };
    assert_fails(refusal, Overloaded, "too much is waiting");
    assert_eq!(accepted, 2 * 1026);

    let _c = office.hosts(["c"]).await;
    office.pod("b").crash().await;
    // The new host has already taken a few jobs from the others.
    for _ in 0..1020 {
        a.worker(POOL).cast(Task(600_000, 0)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn each_host_gives_its_own_reply_or_error() {
    let office = Office::default();
    let [_a, b, _c, web] =
        join([office.host("a"), office.host("b"), office.host("c"), office.front("web")]).await;
    for _ in 0..2 {
        web.worker_on(POOL, b.id().unwrap()).cast(Task(60_000, 0)).await.unwrap();
    }
    let (replies, time) = timed(web.hosts(POOL).timeout(seconds(2)).call(Task(1500, 1))).await;
    let outcomes: BTreeMap<_, _> =
        replies.iter().map(|(host, it)| (host.pod(), it.as_deref().map_err(|it| it.kind()))).collect();
    assert_eq!(outcomes, [("a", Ok("a")), ("b", Err(NotDelivered)), ("c", Ok("c"))].into());
    assert!(time <= seconds(2));
    assert!(web.hosts(ClerkKind::new("none")).call(Task(0, 0)).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn one_member_is_called_unless_it_is_leaving_or_has_no_such_workers() {
    let office = Office::default();
    let [a, web] = join([office.host("a"), office.front("web")]).await;
    let plain = Cluster::builder("shop").local(&office.pod("plain")).join().await.unwrap();
    office.pod("a").set_ready(false);
    sleep(seconds(1)).await;
    let on = |member: &Cluster| web.worker_on(POOL, member.id().unwrap());
    assert_eq!(on(&a).call(Task(0, 0)).await.unwrap(), "a");
    assert_fails(on(&web).call(Task(0, 0)).await, NoHost, "has no factory");
    assert_fails(on(&plain).call(Task(0, 0)).await, NoHost, "has no mesh");
    assert_fails(web.worker_on(DESK, a.id().unwrap()).call(Task(0, 0)).await, NoHost, "has no factory");
    on(&a).cast(Task(3000, 0)).await.unwrap();
    let late = async {
        sleep(millis(1)).await;
        timed(on(&a).call(Task(0, 0))).await
    };
    let ((late, time), _) = tokio::join!(late, a.leave());
    assert_fails(late, NoHost, "is leaving");
    assert!(time < millis(200));
}

#[tokio::test(start_paused = true)]
async fn a_cycle_through_workers_fails_at_once_and_a_worker_may_call_its_own_kind() {
    let office = Office::default();
    let [a, _b] = office.hosts(["a", "b"]).await;
    let x = a.entity(DESK, "x");
    let (cycle, time) = timed(x.call(relay(&[(POOL, ""), (POOL, ""), (DESK, "y"), (DESK, "x")]))).await;
    assert_fails(cycle.unwrap(), Cycle, "desk/x -> pool -> pool -> desk/y -> desk/x");
    assert!(time < millis(100));
    a.worker(POOL).call(relay(&[(DESK, "x"), (POOL, ""), (POOL, "")])).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn bad_settings_of_workers_and_kept_entities_fail_the_join() {
    let office = Office::default();
    let with = |kind, count| {
        let clerk = office.clerk("a");
        office.host("a").workers(kind, count, move |cluster| clerk(&cluster, ""))
    };
    for (builder, words) in [
        (with(CHIEF, 0), "needs from 1 to 4,096 workers"),
        (with(CHIEF, usize::MAX), "needs from 1 to 4,096 workers"),
        (with(DESK, 1), "\"desk\" is registered twice"),
        (office.host("a").keep_running(POOL, ["x"]), "register it with `entity` too"),
        (office.host("a").keep_running(DESK, 0..), "over 65,536 identities"),
    ] {
        let error = builder.join().await.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(words), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leave_sends_the_casts_that_wait_to_other_hosts_with_their_headers() {
    let office = Office::default();
    let [a] = office.hosts(["a"]).await;
    for number in 0..100 {
        let cast = async { a.worker(POOL).cast(Task(5000, number)).await.unwrap() };
        ractor_kube::Headers::default().with("tenant", "acme").scope(cast).await;
    }
    let _others = office.hosts(["b", "c"]).await;
    a.leave().await.unwrap();
    sleep(seconds(130)).await;
    let mut numbers = office.numbers();
    numbers.sort();
    assert_eq!((numbers, office.book().dead_letters.len()), (Vec::from_iter(0..100), 0));
    assert!(office.book().notes.iter().all(|note| note.headers["tenant"] == "acme"));
}
