//! What happens to messages that wait for an entity.

use std::time::Duration;

use futures::future::join_all;
use ractor_kube::CallErrorKind::*;

use crate::{worker::*, *};

#[tokio::test(start_paused = true)]
async fn the_messages_behind_a_failure_a_panic_or_a_stop_reach_the_next_activation() {
    let works = Works::default();
    let [a, _b, web] = works.trio().await;
    for kind in KINDS {
        for (x, ending) in owned::<3>(&a, kind).iter().zip([Ending::Error, Ending::Panic, Ending::Stop]) {
            let entity = web.entity(kind, x);
            entity.cast(Job::End(100, ending)).await.unwrap();
            entity.cast(Job::Work(0, 0)).await.unwrap();
            let outcomes = join_all((1..=10).map(|number| entity.call(Job::Work(1, number)))).await;
            assert!(outcomes.iter().all(Result::is_ok), "{kind:?}, {ending:?}: {outcomes:?}");
            assert_eq!(works.diary(kind, x, |it| (it.numbers(), it.starts.len())), ((0..=10).collect(), 2));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_entity_that_keeps_failing_to_start_is_tried_after_growing_delays() {
    let works = Works::default();
    let a = works.host("a").await;
    works.diary(WHOLE, "x", |diary| diary.habits.failing_starts = 12);
    a.entity(WHOLE, "x").cast(Job::Work(0, 7)).await.unwrap();
    let (outcome, time) = timed(a.entity(WHOLE, "x").call(ping())).await;
    assert!(outcome.unwrap_err().kind() == NotDelivered && time < seconds(2));
    sleep(seconds(60)).await;
    let (numbers, starts) = works.diary(WHOLE, "x", |diary| (diary.numbers(), diary.starts.clone()));
    let delays: Vec<_> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(numbers == [7] && delays.is_sorted() && delays[11] > seconds(1), "{numbers:?}, {delays:?}");
}

#[tokio::test(start_paused = true)]
async fn a_timer_does_not_make_an_entity_with_a_backlog_idle() {
    let works = Works::default();
    let a = works.hosting(works.front("a"), |kind| kind.idle_timeout(seconds(2))).join().await.unwrap();
    for kind in KINDS {
        works.diary(kind, "x", |diary| diary.habits.ticks = Some(5));
        a.entity(kind, "x").call(ping()).await.unwrap();
        for number in 0..40 {
            a.entity(kind, "x").cast(Job::Work(400, number)).await.unwrap();
            sleep(millis(10)).await;
        }
        sleep(seconds(20)).await;
        let diary = works.diary(kind, "x", |it| (it.numbers(), it.starts.len(), it.orderly_stops));
        assert_eq!(diary, ((0..40).collect(), 1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_sees_its_deadline_and_that_its_caller_has_gone() {
    let works = Works::default();
    let [a, _b, web] = works.trio().await;
    for (x, caller) in owned::<2>(&a, WHOLE).iter().zip([&a, &web]) {
        let entity = caller.entity(WHOLE, x).timeout(seconds(2));
        entity.call(Job::Watch).await.unwrap_err();
        tokio::time::timeout(millis(495), entity.call(Job::Watch)).await.unwrap_err();
        sleep(millis(20)).await;
        let tenths = works.diary(WHOLE, x, |it| it.numbers()).into_iter().map(|time| (time + 50) / 100);
        assert_eq!(Vec::from_iter(tenths), [20, 20, 20, 5]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_with_a_cap_stops_the_idle_entity_that_was_least_recently_used() {
    let works = Works::default();
    let a = works.hosting(works.front("a"), |kind| kind.max_active(3)).join().await.unwrap();
    let running = || {
        let log = works.log.lock().unwrap();
        String::from_iter(
            log.diaries.iter().filter(|(_, it)| it.running > 0).map(|((_, name), _)| name.as_str()),
        )
    };
    for identity in ["a", "b", "c", "a", "d"] {
        a.entity(WHOLE, identity).call(ping()).await.unwrap();
    }
    assert_eq!((running(), works.diary(WHOLE, "b", |it| it.orderly_stops)), ("acd".into(), 1));
    a.entity(WHOLE, "c").cast(Job::Work(1000, 0)).await.unwrap();
    for identity in ["a", "d", "e"] {
        a.entity(WHOLE, identity).call(ping()).await.unwrap();
    }
    assert_eq!(running(), "cde", "the least recently used was busy");

    let crowd = (0..200).map(async |number| {
        a.entity(WHOLE, format!("{}", number % 10)).call(Job::Work(10, number)).await.unwrap();
        assert!(running().len() <= 3);
    });
    join_all(crowd).await;
    let path = ["w", "x", "y", "z"].map(|identity| address(WHOLE, identity));
    let chain = path.into_iter().rfold(ping(), |job, next| Job::Call(1, next, job.into()));
    a.entity(WHOLE, "v").call(chain).await.unwrap();
    sleep(seconds(2)).await;
    works.assert_no_faults();
    assert_eq!(running().len(), 3, "those beyond the cap stop again");
}

#[tokio::test(start_paused = true)]
async fn a_kind_has_deadlines_of_its_own_and_none_may_be_zero() {
    let works = Works::default();
    let tune = |kind: Kind<_, _>| kind.start_timeout(seconds(2)).stop_timeout(seconds(1));
    let a = works.hosting(works.front("a"), tune).join().await.unwrap();
    works.diary(WHOLE, "x", |diary| (diary.habits.hanging_starts, diary.habits.stops_in) = (1, 60_000));
    assert_eq!(timed(a.entity(WHOLE, "x").call(ping())).await.1.as_secs(), 2);
    assert_eq!((timed(a.leave()).await.1.as_secs(), a.entities_killed()), (1, 1));

    type Tune = fn(Kind<Job, String>) -> Kind<Job, String>;
    let zeros: [(Tune, &str); 3] = [
        (|kind| kind.max_active(0), "max_active"),
        (|kind| kind.start_timeout(seconds(0)), "start_timeout"),
        (|kind| kind.stop_timeout(seconds(0)), "stop_timeout"),
    ];
    for (tune, name) in zeros {
        assert!(works.hosting(works.front("b"), tune).join().await.unwrap_err().to_string().contains(name));
    }
    let endless = |kind: Kind<_, _>| {
        kind.start_timeout(Duration::MAX)
            .stop_timeout(Duration::MAX)
            .idle_timeout(Duration::MAX)
            .max_active(usize::MAX)
    };
    let b = works.hosting(works.front("b"), endless).join().await.unwrap();
    b.entity(WHOLE, "y").timeout(Duration::MAX).call(ping()).await.unwrap();
    b.leave().await.unwrap();
    assert_eq!(works.diary(WHOLE, "y", |diary| diary.orderly_stops), 1);
}

#[tokio::test(start_paused = true)]
async fn a_start_that_hangs_is_given_up_after_thirty_seconds() {
    let works = Works::default();
    let a = works.host("a").await;
    works.diary(WHOLE, "x", |diary| diary.habits.hanging_starts = 1);
    let (outcome, time) = timed(a.entity(WHOLE, "x").timeout(seconds(60)).call(ping())).await;
    assert_eq!((outcome.as_deref(), time.as_secs()), (Ok(a.id().unwrap()), 30));
    works.assert_no_faults();
}

#[tokio::test(start_paused = true)]
async fn a_call_that_nobody_waits_for_is_not_begun() {
    let works = Works::default();
    let [a, _b, web] = works.trio().await;
    let identities: [String; 4] = owned(&a, WHOLE);
    for (x, (caller, drops)) in identities.iter().zip([(&a, false), (&a, true), (&web, false), (&web, true)])
    {
        let entity = caller.entity(WHOLE, x).timeout(millis(if drops { 60_000 } else { 500 }));
        let give_up =
            async |number| tokio::time::timeout(millis(501), entity.call(Job::Work(200, number))).await;
        let outcomes = join_all((0..40).map(give_up)).await;
        let (_, time) = timed(caller.entity(WHOLE, x).call(ping())).await;
        assert_eq!((works.diary(WHOLE, x, |it| it.numbers()), time < millis(200)), (vec![0, 1, 2], true));
        for outcome in outcomes[3..].iter().filter(|_| !drops) {
            assert!(!outcome.as_ref().unwrap().as_ref().unwrap_err().may_have_been_delivered());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn large_replies_are_all_answered_and_hold_up_no_small_call() {
    let works = Works::default();
    let [a, _b, web] = works.trio().await;
    let [small, large @ ..] = owned::<101>(&a, WHOLE);
    let unanswered = std::cell::Cell::new(500);
    let mut events = web.events();
    let fetch = async |identity: &String| {
        for _ in 0..5 {
            assert_eq!(web.entity(WHOLE, identity).call(Job::Fetch(1 << 20)).await.unwrap().len(), 1 << 20);
            unanswered.set(unanswered.get() - 1);
        }
    };
    let beside = async {
        for _ in 0..20 {
            web.entity(WHOLE, &small).call(ping()).await.unwrap();
        }
        unanswered.get()
    };
    let (_, left) = tokio::join!(join_all(large.iter().map(fetch)), beside);
    assert!(left > 400, "the small calls waited for {} large ones", 500 - left);
    web.leave().await.unwrap();
    while let Some(event) = events.recv().await {
        assert!(!matches!(event, ractor_kube::Event::Unreachable(_)), "{event}");
    }
}

#[tokio::test(start_paused = true)]
async fn large_requests_wait_for_room_on_their_link() {
    let works = Works::default();
    let [a, _b, web] = works.trio().await;
    let store = async |it| web.entity(WHOLE, it).call(Job::Store("x".repeat(1 << 20))).await.unwrap();
    assert_eq!(join_all(owned::<100>(&a, WHOLE).map(store)).await, [a.id().unwrap(); 100]);
}

#[tokio::test(start_paused = true)]
async fn queues_are_bounded_in_bytes_and_stuck_entities_leave_room_for_the_others() {
    let works = Works::default();
    let [a, _b, web] = works.trio().await;
    let [other, stuck @ ..] = owned::<41>(&a, WHOLE);
    let mut total = 0;
    for (identity, caller) in stuck.iter().zip([&a, &web].into_iter().cycle()) {
        let entity = caller.entity(WHOLE, identity);
        let mut accepted = 0;
        entity.cast(Job::Work(600_000, 0)).await.unwrap();
        while entity.cast(Job::Store("x".repeat(4_000_000))).await.map_err(|it| it.kind()) != Err(Overloaded)
        {
            accepted += 4;
            assert!(accepted <= 32, "{accepted} MB wait for one entity");
        }
        total += accepted;
    }
    assert!((100..=256).contains(&total), "{total} MB wait on one member");
    for number in 0..100 {
        web.entity(WHOLE, &other).cast(Job::Work(10, number)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn stuck_entities_and_a_stuck_owner_do_not_use_up_the_calls_of_a_member() {
    let works = Works::default();
    let [a, b, web] = works.trio().await;
    let call = |identity: &String| {
        let entity = web.entity(WHOLE, identity).timeout(seconds(60));
        tokio::spawn(async move { entity.call(Job::Work(600_000, 0)).await })
    };
    let [other, stuck @ ..] = owned::<10>(&a, WHOLE);
    let _calls: Vec<_> = stuck.iter().cycle().take(9000).map(call).collect();
    sleep(millis(100)).await;
    web.entity(WHOLE, &other).call(ping()).await.unwrap();

    let _more: Vec<_> = owned::<5000>(&a, WHOLE).iter().cycle().take(70_000).map(call).collect();
    sleep(millis(100)).await;
    assert_eq!(web.entity(WHOLE, &other).call(ping()).await.unwrap_err().kind(), Overloaded);
    web.entity(WHOLE, &owned::<1>(&b, WHOLE)[0]).call(ping()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_entity_that_stops_itself_and_hangs_is_killed() {
    let works = Works::default();
    let a = works.host("a").await;
    works.diary(WHOLE, "x", |diary| diary.habits.stops_in = 600_000);
    a.entity(WHOLE, "x").cast(Job::End(0, Ending::Stop)).await.unwrap();
    let (outcome, time) = timed(a.entity(WHOLE, "x").timeout(seconds(400)).call(ping())).await;
    assert_eq!((outcome.is_ok(), time.as_secs()), (true, 300));
}

#[tokio::test(start_paused = true)]
async fn an_entity_that_owes_a_reply_is_not_idle() {
    let works = Works::default();
    let tune = |kind: Kind<_, _>| kind.max_active(1).idle_timeout(seconds(1));
    let a = works.hosting(works.front("a"), tune).join().await.unwrap();
    let x = a.entity(WHOLE, "x");
    let y = a.entity(WHOLE, "y");
    tokio::try_join!(x.call(Job::Continue(0, 4000)), y.call(ping())).unwrap();
    x.clone().timeout(seconds(2)).call(Job::Defer(600_000)).await.unwrap_err();
    y.call(ping()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_fails_every_call_is_restarted_after_growing_delays() {
    let works = Works::default();
    let a = works.host("a").await;
    let fail = async || timed(a.entity(WHOLE, "x").call(Job::End(0, Ending::Error))).await.1;
    let mut times = Vec::new();
    for _ in 0..10 {
        times.push(fail().await);
        sleep(millis(1)).await;
    }
    assert!(times.is_sorted() && times[1] < millis(5) && times[9] > seconds(1), "{times:?}");
    a.entity(WHOLE, "x").call(ping()).await.unwrap();
    assert!(fail().await + fail().await < millis(10));
}

#[tokio::test(start_paused = true)]
async fn the_report_names_the_longest_queues_first() {
    let works = Works::default();
    let a = works.host("a").await;
    for (identity, casts) in [("idle", 0), ("short", 3), ("long", 8)] {
        a.entity(WHOLE, identity).call(ping()).await.unwrap();
        for number in 0..casts {
            a.entity(WHOLE, identity).cast(Job::Work(1000, number)).await.unwrap();
        }
    }
    sleep(millis(500)).await;
    let report = serde_json::to_value(a.report()).unwrap();
    let kind = report["entities"].as_array().unwrap().iter().find(|it| it["kind"] == "whole").unwrap();
    let queues = kind["longestQueues"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| format!("{} {}", it["identity"], it["messages"]));
    assert_eq!(Vec::from_iter(queues), ["\"long\" 7", "\"short\" 2"]);
    assert!(kind["active"] == 3 && kind["queued"] == 9, "{kind}");
    assert_eq!(
        [a.identities("whole", Some("idle"), 1), a.identities("none", None, 9)],
        [Some(vec!["long".into()]), None]
    );
}
