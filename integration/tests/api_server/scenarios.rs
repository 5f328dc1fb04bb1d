//! Each of these runs on the real server and on the stand-in, so that the two cannot drift.

use std::collections::BTreeSet;

use integration::*;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{AddressFamily, Cluster, ErrorKind, Event};
use serde_json::json;
use tokio::{sync::mpsc, time::timeout};

use crate::{assert_says, seconds};

macro_rules! on_both {
    ($($name:ident,)*) => {$(
        mod $name {
            #[tokio::test]
            async fn real() {
                super::$name(integration::Bed::real().await).await;
            }

            #[tokio::test]
            async fn stand_in() {
                super::$name(integration::Bed::stand_in()).await;
            }
        }
    )*};
}

on_both! {
    any_kind_round_trips_and_one_label_is_added,
    a_leave_is_leaving_then_left_and_the_pod_is_as_it_was,
    a_label_of_the_template_stays_even_after_a_crash,
    two_hundred_members_reach_an_actor_once_each,
    a_missing_pod_and_a_bad_name_fail_soon_and_say_what_to_do,
    a_missing_verb_fails_soon_and_shows_the_rule,
    an_unusable_record_hides_nobody_else,
    removed_keys_are_restored,
    edits_by_another_controller_are_not_lost,
    a_restart_at_the_same_address_is_a_new_member_that_the_old_leave_spares,
    a_live_member_whose_predecessors_exit_is_reported_late_is_a_member_again,
    crash_loops_and_finished_pods_are_no_members,
    a_failed_probe_is_the_same_member,
    a_terminating_pod_leaves_when_its_grace_is_over,
    dual_stack_pods_give_a_family_that_both_have,
    a_force_deleted_member_is_evicted_and_spares_the_next_pod,
}

async fn any_kind_round_trips_and_one_label_is_added(bed: Bed) {
    let kinds =
        ["hotel.contracts/ProviderGrain/v1", "a;b", "$topic", "购物车", &"k".repeat(300), " \"\\\n<&>"];
    let watcher = bed.join("watcher").await;
    bed.pod("a").await;
    for kind in kinds {
        let as_label = json!({"metadata": {"labels": {kind: "true"}}}).to_string();
        assert_eq!(http::send(&bed.admin, "PATCH", &bed.pods("/a"), &as_label).await.0, 422, "{kind}");
    }
    let kinds = [&["hotel.contracts/ProviderGrain"], &kinds[..]].concat();
    let a = bed.builder("a").kinds(kinds.clone()).join().await.unwrap();
    assert_eq!(Bed::wait_for(&watcher, 2).await.member(a.id().unwrap()).unwrap().kinds(), kinds);
    assert_eq!(bed.keys("a").await["labels"], json!({"app": "shop", "ractor-kube/cluster": "shop"}));
}

async fn a_leave_is_leaving_then_left_and_the_pod_is_as_it_was(bed: Bed) {
    let watcher = bed.builder("").observe().await.unwrap();
    let mut events = changes(&watcher).await;
    bed.pod("a").await;
    let before = bed.keys("a").await;
    bed.builder("a").join().await.unwrap().leave().await.unwrap();
    expect(&mut events, &["joined a up", "changed a leaving", "left a graceful"]).await;
    assert_eq!(bed.keys("a").await, before);
}

async fn a_label_of_the_template_stays_even_after_a_crash(bed: Bed) {
    for (pod, label) in [("templated", json!("shop")), ("plain", json!(null))] {
        bed.pod(pod).await;
        bed.edit(pod, json!({"labels": {"ractor-kube/cluster": label}})).await;
        let before = bed.keys(pod).await;
        let _predecessor = bed.builder(pod).join().await.unwrap();
        bed.exit(pod, true).await;
        bed.builder(pod).join().await.unwrap().leave().await.unwrap();
        assert_eq!(bed.keys(pod).await, before);
    }
}

struct Listener(mpsc::UnboundedSender<Event>);

impl Actor for Listener {
    type Msg = Event;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Event>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<Event>, event: Event, (): &mut ()) -> Result<(), ActorProcessingErr> {
        Ok(self.0.send(event)?)
    }
}

async fn two_hundred_members_reach_an_actor_once_each(bed: Bed) {
    for index in 0..200 {
        bed.peer(&format!("p{index}")).await;
    }
    let watcher = bed.builder("").observe().await.unwrap();
    for present in [200, 201] {
        let (sender, mut heard) = mpsc::unbounded_channel();
        watcher.subscribe(&Actor::spawn(None, Listener(sender), ()).await.unwrap().0, |event| event);
        bed.peer(&format!("after-{present}")).await;
        let mut seen = BTreeSet::new();
        let mut next = async || timeout(PATIENCE, heard.recv()).await.unwrap().unwrap();
        while let Event::Joined(member) = next().await {
            assert!(seen.insert(member.id().to_owned()));
        }
        assert_eq!(seen.len(), present);
        assert_eq!(next().await.member().unwrap().pod(), format!("after-{present}"));
    }
}

async fn a_missing_pod_and_a_bad_name_fail_soon_and_say_what_to_do(bed: Bed) {
    let error = timeout(seconds(10), bed.builder("nobody").join()).await.unwrap().unwrap_err();
    assert_says(error, &["get pods \"nobody\"", &bed.namespace, "404", "not found", "Set POD_NAME"]);
    let error = Cluster::builder("shop,app=x").client(bed.member.clone()).observe().await.unwrap_err();
    assert_says(error, &["\"shop,app=x\" is not a valid label value", "use 1 to 63"]);
}

async fn a_missing_verb_fails_soon_and_shows_the_rule(bed: Bed) {
    bed.pod("a").await;
    let before = bed.keys("a").await;
    for verb in ["list", "watch", "patch", "get"] {
        bed.forbid("pods", verb).await;
        let error = timeout(seconds(10), bed.builder("a").join()).await.unwrap().unwrap_err();
        assert_eq!((error.kind(), error.status()), (ErrorKind::Refused, Some(403)));
        assert_says(
            error,
            &[&format!("cannot {verb} pods"), &format!("resources: [\"pods\"], verbs: [\"{verb}\"]")],
        );
        bed.forbid("", "").await;
        assert_eq!(bed.keys("a").await, before);
    }
}

async fn an_unusable_record_hides_nobody_else(bed: Bed) {
    bed.peer_with("listed", "{").await;
    let a = bed.join("a").await;
    let mut events = changes(&a).await;
    bed.peer_with("newer", r#"{"v":2}"#).await;
    bed.peer_with("deep", &format!(r#"{{"meta":{}"#, "[".repeat(200_000))).await;
    bed.peer("b").await;
    expect(&mut events, &["joined b up"]).await;
    assert_eq!(a.non_members().iter().map(|it| it.pod()).collect::<Vec<_>>(), ["deep", "listed", "newer"]);
}

async fn removed_keys_are_restored(bed: Bed) {
    let a = bed.join("a").await;
    let mut events = changes(&a).await;
    let before = bed.keys("a").await;
    for keys in [
        json!({"labels": {"ractor-kube/cluster": null}}),
        json!({"annotations": {"ractor-kube/member": "?"}}),
    ] {
        bed.edit("a", keys).await;
        expect(&mut events, &["left a removed", "joined a up"]).await;
        assert_eq!(bed.keys("a").await, before);
    }
}

async fn edits_by_another_controller_are_not_lost(bed: Bed) {
    bed.pod("a").await;
    let controller = async {
        for index in 0..100 {
            bed.edit("a", json!({"labels": {format!("other-{index}"): "x"}})).await;
        }
    };
    let member = async {
        let a = bed.builder("a").join().await.unwrap();
        for index in 0..10 {
            a.set_kinds([format!("kind-{index}")]).await.unwrap();
        }
        a
    };
    let (_, _a) = tokio::join!(controller, member);
    let keys = bed.keys("a").await;
    assert_eq!(keys["labels"].as_object().unwrap().len(), 102);
    assert_says(&keys["annotations"], &["kind-9"]);
}

async fn a_restart_at_the_same_address_is_a_new_member_that_the_old_leave_spares(bed: Bed) {
    let old = bed.join("a").await;
    let watcher = bed.join("watcher").await;
    let mut events = changes(&watcher).await;
    bed.exit("a", true).await;
    let new = bed.builder("a").join().await.unwrap();
    old.leave().await.unwrap();
    bed.peer("marker").await;
    expect(&mut events, &["left a crashed", "joined a up", "joined marker up"]).await;
    assert!(watcher.topology().member(new.id().unwrap()).is_some());
}

async fn a_live_member_whose_predecessors_exit_is_reported_late_is_a_member_again(bed: Bed) {
    let a = bed.join("a").await;
    let mut events = changes(&a).await;
    bed.restart_at_once("a").await;
    expect(&mut events, &["left a crashed", "joined a up"]).await;
    assert_eq!(bed.builder("").observe().await.unwrap().topology().member(a.id().unwrap()), a.me().as_ref());
}

async fn crash_loops_and_finished_pods_are_no_members(bed: Bed) {
    for pod in ["looping", "failed", "succeeded"] {
        bed.peer(pod).await;
    }
    let watcher = bed.join("watcher").await;
    let mut events = changes(&watcher).await;
    bed.exit("looping", false).await;
    bed.exit("looping", true).await;
    bed.report("failed", json!({"phase": "Failed"})).await;
    bed.report("succeeded", json!({"phase": "Succeeded"})).await;
    expect(&mut events, &["left looping crashed", "left failed lost", "left succeeded lost"]).await;
    assert_eq!(bed.builder("").observe().await.unwrap().topology().len(), 1);
}

async fn a_failed_probe_is_the_same_member(bed: Bed) {
    let a = bed.join("a").await;
    let mut events = changes(&a).await;
    bed.set_ready("a", false).await;
    bed.set_ready("a", true).await;
    expect(&mut events, &["changed a not_ready", "changed a up"]).await;
}

async fn a_terminating_pod_leaves_when_its_grace_is_over(bed: Bed) {
    let a = bed.join("a").await;
    let mut events = changes(&a).await;
    bed.delete("a", 4).await;
    expect(&mut events, &["changed a leaving", "left a expired", "evicted"]).await;
}

async fn dual_stack_pods_give_a_family_that_both_have(bed: Bed) {
    bed.peer("dual").await;
    bed.report("dual", json!({"podIPs": [{"ip": "127.0.0.1"}, {"ip": "fd00::5"}]})).await;
    bed.pod("six").await;
    bed.report("six", json!({"podIP": "fd00::6", "podIPs": [{"ip": "fd00::6"}]})).await;
    let address = |cluster: Cluster| cluster.topology().member("dual").unwrap().address().to_string();
    assert_eq!(address(bed.builder("six").join().await.unwrap()), "[fd00::5]:1");
    assert_eq!(address(bed.builder("").observe().await.unwrap()), "127.0.0.1:1");
    assert_eq!(
        address(bed.builder("").address_family(AddressFamily::V6).observe().await.unwrap()),
        "[fd00::5]:1"
    );
}

async fn a_force_deleted_member_is_evicted_and_spares_the_next_pod(bed: Bed) {
    let a = bed.join("a").await;
    let mut events = changes(&a).await;
    bed.delete("a", 0).await;
    bed.pod("a").await;
    let next_pod = bed.get("a").await;
    expect(&mut events, &["left a removed", "evicted"]).await;
    a.leave().await.unwrap();
    assert_eq!(bed.get("a").await, next_pod);
}

#[tokio::test]
async fn a_cluster_spans_named_namespaces() {
    let north = Bed::real().await;
    let south = Bed::real().await;
    let mut members = Vec::new();
    for bed in [&north, &south] {
        bed.pod("a").await;
        members.push(
            bed.builder("a").peer_namespaces([&north.namespace, &south.namespace]).join().await.unwrap(),
        );
    }
    Bed::wait_for(&members[0], 2).await;
    members.remove(0).leave().await.unwrap();
    assert_eq!(Bed::wait_for(&members[0], 1).await.members().next().unwrap().namespace(), south.namespace);
}

#[tokio::test]
async fn a_witness_in_another_namespace_needs_only_list_and_watch_there() {
    let north = Bed::real().await;
    let south = Bed::real().await;
    north.pod("a").await;
    let proxy = proxy::Proxy::start(north.member.clone(), seconds(0)).await;
    let foreign = format!("/namespaces/{}/pods/", south.namespace);
    proxy.rule(move |call| match call.uri.contains(&foreign) {
        true => proxy::Action::Answer(403, "forbidden".into()),
        false => proxy::Action::Pass,
    });
    let builder = north.builder("a").client(proxy.client()).peer_namespaces([&south.namespace]);
    let a = builder.port(0).mesh(SECRET).join().await.unwrap();

    south.pod("b").await;
    let client = Server::shared().await.client("member").await;
    let host = south.builder("b").client(client).peer_namespaces([&north.namespace]).port(0).mesh(SECRET);
    let host = host
        .singleton("s", |_| (Listener(mpsc::unbounded_channel().0), ()))
        .lease_namespace(&south.namespace);
    // Its runtime stops with no leave, as a process that dies does.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let b = runtime.spawn(host.join()).await.unwrap().unwrap();
    eventually(PATIENCE, async || {
        ensure(south.record("b").await["standing"]["witnesses"].is_array(), "none")
    })
    .await;
    runtime.shutdown_background();
    let is_down = |it: &ractor_kube::Topology| {
        it.member(b.id().unwrap()).unwrap().status() == ractor_kube::Status::Down
    };
    a.wait_for(is_down, PATIENCE).await.unwrap();
}

#[tokio::test]
async fn a_role_binding_that_is_a_moment_late_is_waited_for() {
    let bed = Bed::real().await;
    bed.pod("a").await;
    bed.forbid("pods", "get").await;
    let proxy = proxy::Proxy::start(bed.member.clone(), seconds(0)).await;
    let grant = async {
        eventually(PATIENCE, async || ensure(proxy.count("get") >= 3, proxy.verbs())).await;
        bed.forbid("", "").await;
    };
    assert!(tokio::join!(bed.builder("a").client(proxy.client()).join(), grant).0.unwrap().me().is_some());
}

#[tokio::test]
async fn lease_permissions_are_needed_only_for_singletons_and_a_missing_one_is_explained() {
    let missing = LEASE_VERBS.map(async |verb| {
        let bed = Bed::real().await;
        bed.forbid("leases", verb).await;
        bed.join("a").await.leave().await.unwrap();
        let builder = bed.builder("a").singleton("s", |_| (Listener(mpsc::unbounded_channel().0), ()));
        let rule = format!("[\"coordination.k8s.io\"], resources: [\"leases\"], verbs: [\"{verb}\"]");
        assert_says(builder.join().await.unwrap_err(), &[&rule]);
    });
    futures::future::join_all(missing).await;
}

#[tokio::test]
async fn a_singleton_of_any_name_is_watched_for_and_outlives_its_lease() {
    let (bed, name) = (Bed::real().await, format!("调度/{}; $\n", "x".repeat(300)));
    let proxy = proxy::Proxy::start(bed.member.clone(), seconds(0)).await;
    let candidate = async |pod: &str, client| {
        bed.pod(pod).await;
        let builder = bed.builder(pod).client(client).lease_duration(seconds(5));
        builder.singleton(&name, |_| (Listener(mpsc::unbounded_channel().0), ())).join().await.unwrap()
    };
    let a = candidate("a", bed.member.clone()).await;
    let term_after = async |token| {
        eventually(PATIENCE, async || {
            a.holder(&name).await.unwrap().filter(|it| it.token() > token).ok_or("none".into())
        })
        .await
    };
    let first = term_after(0).await;
    let _b = candidate("b", proxy.client()).await;
    let leases = bed.leases();
    let requests = proxy.verbs();
    let mut versions = BTreeSet::new();
    eventually(PATIENCE, async || {
        versions.insert(
            bed.request("GET", &leases, json!(null)).await["items"][0]["spec"]["renewTime"].to_string(),
        );
        ensure(versions.len() > 6, "too few renewals")
    })
    .await;
    assert!(
        proxy.verbs()[requests.len()..].iter().all(|verb| matches!(*verb, "watch" | "probe")),
        "{:?}",
        proxy.verbs()
    );
    assert_eq!(term_after(0).await, first);
    bed.request("DELETE", &leases, json!({})).await;
    term_after(first.token()).await;
}
