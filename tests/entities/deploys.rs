//! Joins and graceful leaves, while entities are busy.

use futures::future::join_all;

use crate::{worker::*, *};

#[tokio::test(start_paused = true)]
async fn entities_that_call_each_other_move_together_with_no_wait() {
    for (first, second) in [(WHOLE, WHOLE), (WHOLE, OPENED)] {
        let works = Works::default();
        let [a, _b, web] = works.trio().await;
        let [x, z] = owned(&a, first);
        let [_, _, y, w] = owned(&a, second);
        web.entity(second, &y).call(ping()).await.unwrap();
        let calls = async {
            let x = web.entity(first, &x);
            let w = web.entity(second, &w);
            tokio::try_join!(
                x.call(Job::Call(20, address(second, &y), ping().into())),
                w.call(Job::Call(20, address(first, &z), ping().into()))
            )
        };
        let ((outcome, time), ()) = tokio::join!(timed(calls), leave_after(&a, 10));
        works.assert_no_faults();
        assert!(outcome.is_ok() && time < millis(200), "{outcome:?} after {time:?}");
        assert_eq!(works.diary(first, &x, |diary| diary.orderly_stops), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn entities_call_and_cast_to_each_other_from_every_hook_while_a_host_joins() {
    let works = Works::default();
    let a = works.host("a").await;
    let name = |role: &str, number: u64| format!("{role}{}", number % 20);
    for number in 0..20 {
        works.diary(WHOLE, &name("x", number), |diary| {
            diary.habits.calls_on_start = Some(address(WHOLE, &name("loader", number)));
            diary.habits.calls_on_stop = Some(address(WHOLE, &name("saver", number)));
        });
    }
    // Each casts to itself and to all its neighbours in turn, so some pairs that move cast both ways.
    let casts = (0..20).flat_map(|from| (0..20).map(move |to| (from, to))).map(async |(from, to)| {
        let job = Job::Cast(20, address(WHOLE, &name("x", to)), Job::Work(0, from).into());
        a.entity(WHOLE, name("x", from)).call(job).await.unwrap()
    });
    let ((hosts, time), b) = tokio::join!(timed(join_all(casts)), works.host("b"));
    sleep(seconds(1)).await;
    works.assert_no_faults();
    assert!(hosts.iter().any(|host| Some(&**host) == b.id()) && time < seconds(1), "{time:?}");
    for number in 0..20 {
        let (notes, stops, starts) =
            works.diary(WHOLE, &name("x", number), |it| (it.notes.len(), it.orderly_stops, it.starts.len()));
        assert_eq!((notes, stops), (20, starts - 1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_entity_that_is_slow_to_stop_delays_only_its_own_callers() {
    let works = Works::default();
    let [a, b, web] = works.trio().await;
    let [busy, slow, idle, unused] = owned(&a, WHOLE);
    works.diary(WHOLE, &slow, |diary| diary.habits.stops_in = 4000);
    for (identity, job) in [(&busy, Job::Work(7000, 0)), (&slow, ping()), (&idle, ping())] {
        web.entity(WHOLE, identity).cast(job).await.unwrap();
    }
    let calls = join_all([&idle, &unused, &slow, &busy].map(async |identity| {
        sleep(millis(20)).await;
        let (host, time) = timed(web.entity(WHOLE, identity).call(ping())).await;
        assert_eq!(host.as_deref(), Ok(b.id().unwrap()));
        (time.as_secs_f32() * 2.0).round() / 2.0
    }));
    assert_eq!(tokio::join!(calls, leave_after(&a, 10)).0, [0.0, 0.0, 4.0, 7.0]);
    works.assert_no_faults();
}

#[tokio::test(start_paused = true)]
async fn a_leave_waits_for_replies_that_come_later() {
    for job in [Job::Defer(2000), Job::Defer(4000), Job::Continue(0, 2000)] {
        let works = Works::default();
        let [a, _b, web] = works.trio().await;
        let calls = owned::<20>(&a, WHOLE).map(async |it| web.entity(WHOLE, it).call(job.clone()).await);
        let (outcomes, ((), time)) = tokio::join!(join_all(calls), timed(leave_after(&a, 100)));
        assert!(outcomes.iter().all(|host| host.as_deref().ok() == a.id()), "{job:?}: {outcomes:?}");
        assert!(time < millis(4500), "{time:?}");
        assert!(works.log.lock().unwrap().diaries.values().all(|diary| diary.orderly_stops == 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_of_casts_moves_with_its_entity_once_and_in_order() {
    for (kind, is_local) in [(WHOLE, false), (WHOLE, true), (OPENED, false)] {
        let works = Works::default();
        let [a, b, web] = works.trio().await;
        let [x] = owned(&a, kind);
        for number in 0..100 {
            if is_local { &a } else { &web }.entity(kind, &x).cast(Job::Work(100, number)).await.unwrap();
        }
        let more = async {
            for number in 100..120 {
                sleep(millis(10)).await;
                web.entity(kind, &x).cast(Job::Work(100, number)).await.unwrap();
            }
        };
        tokio::join!(more, leave_after(&a, 50));
        web.entity(kind, &x).timeout(seconds(60)).call(ping()).await.unwrap();
        let expected =
            (0..120).map(|number| (number, if number == 0 { &a } else { &b }.id().unwrap().into()));
        assert_eq!(works.diary(kind, &x, |diary| diary.notes.clone()), expected.collect::<Vec<_>>());
    }
}

#[tokio::test(start_paused = true)]
async fn the_last_host_works_off_its_backlog_before_it_leaves() {
    let works = Works::default();
    let a = works.host("a").await;
    for number in 0..40 {
        a.entity(WHOLE, "x").cast(Job::Work(100, number)).await.unwrap();
    }
    a.leave().await.unwrap();
    assert_eq!(works.diary(WHOLE, "x", |it| (it.numbers(), it.orderly_stops)), ((0..40).collect(), 1));
}

#[tokio::test(start_paused = true)]
async fn an_entity_that_is_moving_may_message_itself_and_its_waiting_calls_go_on_in_order() {
    for kind in KINDS {
        let works = Works::default();
        let [a, b, web] = works.trio().await;
        let [x] = owned(&a, kind);
        let jobs = [Job::Continue(100, 0)].into_iter().chain((0..5).map(|number| Job::Work(10, number)));
        let calls = join_all(jobs.map(async |job| web.entity(kind, &x).call(job).await.unwrap()));
        let (hosts, ()) = tokio::join!(calls, leave_after(&a, 50));
        assert_eq!(hosts, [&a, &b, &b, &b, &b, &b].map(|host| host.id().unwrap()));
        assert_eq!(works.diary(kind, &x, |it| (it.numbers(), it.orderly_stops)), ((0..5).collect(), 1));
    }
}

#[tokio::test(start_paused = true)]
async fn entities_keep_their_state_while_no_host_is_ready() {
    for count in [1, 3] {
        let fixture = Fixture::default();
        let mut hosts = Vec::new();
        for index in 0..count {
            let pod = fixture.kubernetes.add_pod(&format!("p{index}"));
            hosts.push((fixture.host(&pod).join().await.unwrap(), pod));
        }
        hosts[1..].iter().for_each(|(_, pod)| pod.set_ready(false));
        let entity = hosts[0].0.entity(PROBE, "x");
        let pod = &hosts[0].1;
        hosts[0].0.wait_for(|topology| topology.hosts("probe").count() == 1, seconds(16)).await.unwrap();
        let token = entity.call(Order::Token).await.unwrap();
        pod.set_ready(false);
        sleep(seconds(20)).await;
        pod.set_ready(true);
        assert_eq!(entity.call(Order::Token).await.unwrap(), token);
    }
}

#[tokio::test(start_paused = true)]
async fn a_backlog_keeps_its_order_when_its_entity_moves_away_and_back_again_and_again() {
    for kind in KINDS {
        let works = Works::default();
        let _a = works.host("a").await;
        let pod = works.kubernetes.add_pod("b");
        let builder = works.hosting(Cluster::builder("shop").local(&pod).mesh("secret"), |kind| kind);
        let b = builder.join().await.unwrap();
        let web = works.front("web").join().await.unwrap();
        let [x] = owned(&b, kind);
        works.diary(kind, &x, |diary| diary.habits.stops_in = 50);
        for number in 0..400 {
            // A request stands once it has been polled, so the casts need not wait for the move.
            match number % 10 {
                0 => drop(futures::FutureExt::now_or_never(b.come_back())),
                5 => drop(futures::FutureExt::now_or_never(b.stand_aside())),
                _ => {}
            }
            web.entity(kind, &x).cast(Job::Work(20, number)).await.unwrap();
            sleep(millis(number % 40)).await;
        }
        web.entity(kind, &x).call(ping()).await.unwrap();
        works.assert_no_faults();
        let (numbers, starts) = works.diary(kind, &x, |it| (it.numbers(), it.starts.len()));
        assert!(numbers.iter().copied().eq(0..400) && starts > 20, "{starts}, {numbers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_leave_with_no_api_server_handles_the_backlog_itself() {
    let works = Works::default();
    let [a, _b, web] = works.trio().await;
    let [x] = owned(&a, WHOLE);
    for number in 0..20 {
        web.entity(WHOLE, &x).cast(Job::Work(100, number)).await.unwrap();
    }
    works.kubernetes.break_api(ractor_kube::local::Fault::Down);
    let entity = web.entity(WHOLE, &x);
    let leave = async { (sleep(millis(10)).await, a.leave().await) };
    assert_eq!(tokio::join!(entity.call(Job::Work(0, 20)), leave).0.as_deref().ok(), a.id());
    assert_eq!(works.diary(WHOLE, &x, |it| (it.numbers(), it.orderly_stops)), ((0..=20).collect(), 1));
}
