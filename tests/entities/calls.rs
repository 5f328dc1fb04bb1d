use ractor_kube::{CallError, CallErrorKind::*, Event};
use tokio::time::Instant;

use crate::*;

fn failure<T: std::fmt::Debug>(outcome: Result<T, CallError>) -> (ractor_kube::CallErrorKind, bool) {
    outcome.map_err(|error| (error.kind(), error.may_have_been_delivered())).unwrap_err()
}

#[tokio::test(start_paused = true)]
async fn an_entity_starts_on_first_use_restarts_after_a_panic_and_stops_when_idle() {
    let fixture = Fixture::default();
    let [(_, a), (_, b)] = fixture.hosts().await;
    let identity = owned_by(&b, "x");
    for caller in [&a, &b] {
        let entity = caller.entity(PROBE, &identity);
        assert_eq!(failure(entity.call(Order::Panic).await), (OutcomeUnknown, true));
        assert_eq!(failure(entity.call(Order::Ignore).await), (OutcomeUnknown, true));
        assert_eq!(entity.call(Order::Note(0)).await.as_deref().ok(), b.id());
    }
    sleep(seconds(59)).await;
    assert_eq!((fixture.running(&identity).len(), fixture.journal.lock().unwrap().starts), (1, 3));
    // This call meets the entity while it is stopping.
    sleep(millis(1100)).await;
    a.entity(PROBE, &identity).call(Order::Note(1)).await.unwrap();
    sleep(seconds(61)).await;
    assert_eq!((fixture.running(&identity).len(), fixture.journal.lock().unwrap().orderly_stops), (0, 2));
}

#[tokio::test(start_paused = true)]
async fn errors_tell_their_causes_apart() {
    let fixture = Fixture::default();
    let [(_, a), (_, b)] = fixture.hosts().await;
    let remote = owned_by(&b, "x");
    let huge = 5 << 20;
    let echo = |size, times| Order::Echo { text: "x".repeat(size), times };
    assert_eq!(failure(a.entity(Kind::<(), ()>::new("nobody"), "x").call(()).await), (NoHost, false));
    for caller in [&a, &b] {
        assert_eq!(failure(caller.entity(PROBE, &remote).call(echo(huge, 1)).await), (TooLarge, false));
        assert_eq!(failure(caller.entity(PROBE, &remote).call(echo(huge / 10, 10)).await), (TooLarge, true));
        assert_eq!(
            failure(caller.entity(Kind::<Order, u8>::new("probe"), &remote).call(echo(1, 1)).await),
            (Undecodable, true)
        );
        assert_eq!(
            failure(caller.entity(Kind::<bool, ()>::new("probe"), &remote).call(true).await),
            (Undecodable, false)
        );
        assert_eq!(
            failure(caller.entity(PROBE, owned_by(&b, "broken")).call(Order::Ignore).await),
            (NotDelivered, false)
        );
    }
    let entity = a.entity(PROBE, &remote).timeout(seconds(1));
    assert_eq!(failure(entity.call(Order::Sleep(100)).await), (OutcomeUnknown, true));
    for _ in 1..1024 {
        entity.cast(Order::Ignore).await.unwrap();
    }
    assert_eq!(failure(entity.cast(Order::Ignore).await), (Overloaded, false));
}

#[tokio::test(start_paused = true)]
async fn a_caller_with_a_newer_message_type_is_understood() {
    #[derive(Serialize)]
    enum Newer {
        Echo { urgent: bool, times: usize, text: &'static str },
    }
    let [(_, a), (_, b)] = Fixture::default().hosts().await;
    let entity = a.entity(Kind::<Newer, String>::new("probe"), owned_by(&b, "x"));
    assert_eq!(entity.call(Newer::Echo { urgent: true, times: 2, text: "hi" }).await.unwrap(), "hihi");
}

#[tokio::test(start_paused = true)]
async fn a_partition_is_reported_within_three_seconds_fails_calls_in_bounds_and_removes_no_member() {
    let fixture = Fixture::default();
    let [(_, a), (pod_b, b), _c] = fixture.hosts().await;
    let mut events = a.events();
    let entity = a.entity(PROBE, owned_by(&b, "x"));
    let began = Instant::now();
    until(&mut events, |event| *event == Event::Synced).await;
    fixture.kubernetes.partition([&pod_b]);
    let calls = (0..9000).map(|_| {
        tokio::spawn({
            let entity = entity.clone();
            async move { failure(entity.call(Order::Ignore).await).0 }
        })
    });
    let failures = futures::future::try_join_all(calls).await.unwrap();
    assert_eq!(failures.iter().filter(|kind| **kind == Overloaded).count(), 9000 - 8192);
    assert_eq!(events.recv().await, b.me().map(Event::Unreachable));
    assert!(began.elapsed() <= seconds(3));
    assert_eq!(failure(entity.clone().timeout(seconds(1)).call(Order::Ignore).await), (Unreachable, false));
    sleep(seconds(60)).await;
    assert_eq!(events.recv().await, b.me().map(Event::Changed), "it stands aside");
    fixture.kubernetes.heal();
    assert_eq!(events.recv().await, b.me().map(Event::Reachable));
    entity.call(Order::Note(0)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_singleton_is_called_from_a_member_that_is_no_candidate_and_across_a_handover() {
    const BOSS: Kind<Order, String> = Kind::new("boss");
    let fixture = Fixture::default();
    let mut candidates = Vec::new();
    for name in ["a", "b"] {
        let journal = fixture.journal.clone();
        let probe = move |_| (Probe::singleton(&journal, "boss", name), ());
        let builder = fixture.host(&fixture.kubernetes.add_pod(name)).callable_singleton(BOSS, probe);
        candidates.push(builder.join().await.unwrap());
    }
    let [(_, caller)] = fixture.hosts().await;
    assert_eq!(caller.singleton(BOSS).call(Order::Note(0)).await.unwrap(), "a");
    drop(candidates.remove(0));
    sleep(millis(1)).await;
    assert_eq!(caller.singleton(BOSS).call(Order::Note(1)).await.unwrap(), "b");
    assert_eq!(fixture.running("boss"), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_mesh_needs_a_secret_and_never_shows_it() {
    let fixture = Fixture::default();
    let pod = fixture.kubernetes.add_pod("a");
    assert!(fixture.host(&pod).mesh(" \n").join().await.unwrap_err().to_string().contains("secret is empty"));
    assert!(!format!("{:?}", fixture.host(&pod).mesh("hunter2")).contains("hunter2"));
    let plain = Cluster::builder("shop").local(&pod).join().await.unwrap();
    assert!(plain.entity(PROBE, "x").call(Order::Ignore).await.unwrap_err().to_string().contains("no mesh"));
}

#[tokio::test(start_paused = true)]
async fn the_stand_in_can_encode_the_calls_within_one_member() {
    #[derive(Serialize)]
    enum Newer {
        Unknown,
        Note(u64),
    }
    let fixture = Fixture::default();
    let [(_, a)] = fixture.hosts().await;
    let entity = a.entity(PROBE, "x");
    let newer = a.entity(Kind::<Newer, String>::new("probe"), "x");
    let echo = |size, times| Order::Echo { text: "x".repeat(size), times };
    assert_eq!(entity.call(echo(2, 2)).await.unwrap(), "xxxx");
    assert_eq!(failure(entity.cast(echo(5 << 20, 1)).await), (TooLarge, false));
    assert_eq!(failure(entity.call(echo(1 << 20, 5)).await), (TooLarge, true));
    assert_eq!(failure(newer.call(Newer::Unknown).await), (Undecodable, false));
    assert_eq!(newer.call(Newer::Note(0)).await.as_deref().ok(), a.id());
}

#[tokio::test(start_paused = true)]
async fn a_message_that_is_nested_too_deep_is_undecodable() {
    #[derive(Serialize)]
    struct Deep(Vec<Deep>);
    #[derive(Serialize)]
    enum Newer {
        Echo { text: &'static str, times: usize, extra: Deep },
    }
    let [(_, a), (_, b)] = Fixture::default().hosts().await;
    let entity = a.entity(Kind::<Newer, String>::new("probe"), owned_by(&b, "x"));
    let message = |depth| Newer::Echo {
        text: "",
        times: 0,
        extra: (0..depth).fold(Deep(vec![]), |it, _| Deep(vec![it])),
    };
    entity.call(message(100)).await.unwrap();
    assert_eq!(failure(entity.call(message(200)).await), (Undecodable, false));
}

#[tokio::test(start_paused = true)]
async fn an_identity_past_its_limit_is_too_large_on_every_member_and_one_at_the_limit_can_move() {
    let fixture = Fixture::default();
    let [(_, a), (_, b)] = fixture.hosts().await;
    let stem = "x".repeat((64 << 10) - 2);
    let longest = (0..100)
        .map(|n| format!("{stem}{n:02}"))
        .find(|it| b.topology().owner("probe", it).map(|owner| owner.id()) == b.id());
    let longest = longest.unwrap();
    let began = Instant::now();
    for caller in [&a, &b] {
        for identity in [format!("{longest}x"), "x".repeat(9 << 20)] {
            let error = caller.entity(PROBE, identity).cast(Order::Ignore).await.unwrap_err();
            assert!(error.kind() == TooLarge && error.to_string().contains("over 64 KiB"), "{error}");
            assert!(error.to_string().len() < 2000 && began.elapsed().is_zero());
        }
    }
    for order in [Order::Sleep(1), Order::Note(1), Order::Note(2)] {
        b.entity(PROBE, &longest).cast(order).await.unwrap();
    }
    b.leave().await.unwrap();
    assert_eq!(a.entity(PROBE, &longest).call(Order::Note(3)).await.unwrap(), a.id().unwrap());
    assert_eq!(fixture.journal.lock().unwrap().notes[&longest], [1, 2, 3]);

    let keeper = fixture.host(&fixture.kubernetes.add_pod("c")).keep_running(PROBE, [format!("{longest}x")]);
    assert!(keeper.join().await.unwrap_err().to_string().contains("over 64 KiB"));
}
