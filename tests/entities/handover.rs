use ractor_kube::{Event, local::Fault};
use tokio::time::Instant;

use crate::*;

#[tokio::test(start_paused = true)]
async fn a_rolling_update_under_load_loses_doubles_and_reorders_nothing() {
    let fixture = Fixture::default();
    let old: [_; 5] = fixture.hosts().await;
    let caller = Cluster::builder("shop")
        .local(&fixture.kubernetes.add_pod("web"))
        .mesh("secret")
        .join()
        .await
        .unwrap();
    let mut events = caller.events();
    let load = futures::future::join_all((0..30).map(|identity| {
        let entity = caller.entity(PROBE, identity.to_string());
        async move {
            for number in 0..300 {
                let order = Order::Note(number);
                if number % 3 == 2 {
                    drop(entity.call(order).await.unwrap())
                } else {
                    entity.cast(order).await.unwrap()
                }
                sleep(millis(30)).await;
            }
        }
    }));
    let update = async {
        let mut new = Vec::new();
        for (index, (_, cluster)) in old.iter().enumerate() {
            sleep(millis(500)).await;
            new.push(fixture.host(&fixture.kubernetes.add_pod(&format!("new{index}"))).join().await.unwrap());
            cluster.leave().await.unwrap();
        }
        new
    };
    let (_, _new) = tokio::join!(load, update);
    caller.leave().await.unwrap();
    while let Some(event) = events.recv().await {
        assert!(!matches!(event, Event::Unreachable(_)), "{event}");
    }
    let record = fixture.journal.lock().unwrap();
    assert!(record.overlaps.is_empty() && record.starts >= 60 && record.orderly_stops == record.starts - 30);
    assert!(record.notes.len() == 30 && record.notes.values().all(|notes| notes.iter().copied().eq(0..300)));
}

#[tokio::test(start_paused = true)]
async fn a_crashed_owner_is_replaced_as_soon_as_the_kubelet_says_so() {
    let fixture = Fixture::default();
    let [(_, a), (pod_b, b)] = fixture.hosts().await;
    let entity = a.entity(PROBE, owned_by(&b, "x")).timeout(seconds(1));
    entity.call(Order::Note(0)).await.unwrap();
    pod_b.crash().await;
    assert_eq!(entity.call(Order::Note(1)).await.as_deref().ok(), a.id());
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_api_server_alone_stops_nothing() {
    let fixture = Fixture::default();
    let [(_, a), (_, b), _c] = fixture.hosts().await;
    fixture.kubernetes.break_api(Fault::Down);
    for number in 0..20 {
        a.entity(PROBE, owned_by(&b, "x")).call(Order::Note(number)).await.unwrap();
        sleep(seconds(30)).await;
    }
    assert_eq!(fixture.journal.lock().unwrap().starts, 1);
}

#[tokio::test(start_paused = true)]
async fn a_force_deleted_member_stops_although_it_and_most_of_its_peers_do_not_know() {
    let fixture = Fixture::default();
    let [(_, a), (pod_b, b), (pod_c, _c)] = fixture.hosts().await;
    let identity = owned_by(&b, "x");
    a.entity(PROBE, &identity).call(Order::Note(0)).await.unwrap();
    pod_b.break_api(Fault::Silent);
    pod_c.break_api(Fault::Silent);
    pod_b.delete();
    sleep(seconds(8)).await;
    assert!(fixture.running(&identity).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_removed_member_is_told_so_by_a_peer_that_it_never_met() {
    let fixture = Fixture::default();
    let [(pod_a, a), (pod_b, _b)] = fixture.hosts().await;
    let identity = owned_by(&a, "x");
    a.entity(PROBE, &identity).call(Order::Note(0)).await.unwrap();
    pod_a.break_api(Fault::Silent);
    pod_b.break_api(Fault::Silent);
    let _newcomer = fixture.host(&fixture.kubernetes.add_pod("q")).join().await.unwrap();
    pod_a.delete();
    sleep(seconds(8)).await;
    assert!(fixture.running(&identity).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_process_with_no_witnesses_that_was_paused_ends_its_entities_without_saving_their_state() {
    let fixture = Fixture::default();
    let [(_, a)] = fixture.hosts().await;
    a.entity(PROBE, "x").call(Order::Note(0)).await.unwrap();
    tokio::time::advance(seconds(20)).await;
    a.entity(PROBE, "x").call(Order::Note(1)).await.unwrap();
    let record = fixture.journal.lock().unwrap();
    assert_eq!((record.starts, record.orderly_stops, record.overlaps.len()), (2, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_entity_that_will_not_stop_is_killed_and_the_leave_keeps_its_deadline() {
    let fixture = Fixture::default();
    let a = fixture.host(&fixture.kubernetes.add_pod("a")).stop_timeout(seconds(100)).join().await.unwrap();
    a.entity(PROBE, "x").cast(Order::Sleep(1000)).await.unwrap();
    let began = Instant::now();
    a.leave().await.unwrap();
    assert!(began.elapsed() < seconds(30) && fixture.running("x").is_empty());
    drop(a);
    sleep(millis(1)).await;
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_restart_of_any_of_the_members_actors_stops_no_entity() {
    let fixture = Fixture::default();
    let parent = Probe::singleton(&Journal::default(), "parent", "a");
    let (parent, _) = Actor::spawn(None, parent, ()).await.unwrap();
    let a =
        fixture.host(&fixture.kubernetes.add_pod("a")).supervisor(parent.get_cell()).join().await.unwrap();
    let [(_, b)] = fixture.hosts().await;
    let root = parent.get_children().remove(0);
    let identity = owned_by(&a, "x");
    for (number, actor) in (0..).zip(root.get_children()) {
        actor.kill();
        sleep(seconds(10)).await;
        assert_eq!(b.entity(PROBE, &identity).call(Order::Note(number)).await.as_deref().ok(), a.id());
    }
    let record = fixture.journal.lock().unwrap();
    assert_eq!((record.starts, record.notes[&identity].len()), (1, 8));
}

#[tokio::test(start_paused = true)]
async fn a_singleton_that_will_not_stop_is_gone_before_its_member_has_left() {
    const BOSS: Kind<Order, String> = Kind::new("boss");
    let fixture = Fixture::default();
    let mut candidates = Vec::new();
    for name in ["a", "b"] {
        let journal = fixture.journal.clone();
        let pod = fixture.kubernetes.add_pod(name);
        let probe = move |_| (Probe::singleton(&journal, "boss", name), ());
        // The leave gives its actors 6 s.
        let builder = fixture.host(&pod).stop_timeout(seconds(100)).leave_timeout(seconds(8));
        candidates.push(builder.callable_singleton(BOSS, probe).join().await.unwrap());
    }
    let a = &candidates[0];
    let b = &candidates[1];
    a.singleton(BOSS).call(Order::Note(0)).await.unwrap();
    a.singleton(BOSS).cast(Order::Sleep(1000)).await.unwrap();
    let pod = fixture.kubernetes.add_pod("c");
    let _c = fixture.host(&pod).join().await.unwrap();
    let successor = async {
        // The leaver lives on for a while after its farewell, because this member does not hang up.
        sleep(millis(5900)).await;
        fixture.kubernetes.partition([&pod]);
        b.wait_for(|topology| topology.member(a.id().unwrap()).is_none(), seconds(5)).await.unwrap();
        assert!(!fixture.running("boss").contains(&"a".into()));
        (b.singleton(BOSS).call(Order::Note(0)).await, fixture.running("boss"))
    };
    let (_, (host, running)) = tokio::join!(a.leave(), successor);
    assert_eq!((host.as_deref(), running), (Ok("b"), vec!["b".to_owned()]));
}
