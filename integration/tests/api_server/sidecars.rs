//! Pods in which an injector has put its proxy first. No kubelet has mounted anything here, so a
//! member has to guess its container. `integration/run kind` has the case in which it can know.

use integration::{
    proxy::{Action, Proxy},
    *,
};
use ractor_kube::Cluster;
use serde_json::json;

use crate::{assert_says, terms::Terms};

async fn join(bed: &Bed, terms: &Terms, pod: &str, client: kube::Client) -> Cluster {
    bed.pod_behind_proxy(pod).await;
    terms.candidate(bed.builder(pod).client(client), pod, false).join().await.unwrap()
}

#[tokio::test]
async fn a_restart_of_the_guessed_container_ends_no_term_and_the_member_mends_its_record() {
    let bed = Bed::real().await;
    let terms = Terms::default();
    let proxy = Proxy::start(bed.member.clone(), crate::seconds(0)).await;
    let a = join(&bed, &terms, "a", proxy.client()).await;
    let first = terms.after(1).await;
    let b = join(&bed, &terms, "b", bed.member.clone()).await;
    let mut events = changes(&b).await;

    proxy.rule(|call| match call.verb == "patch" && call.uri.contains("/pods/") {
        true => Action::Answer(503, "later".into()),
        false => Action::Pass,
    });
    bed.exit_of("a", "proxy", true).await;
    let left = next(&mut events).await;
    let writes = proxy.count("patch");
    eventually(PATIENCE, async || ensure(proxy.count("patch") > writes + 3, terms.after(1).await)).await;
    assert_eq!((terms.after(1).await, &*left), (first.clone(), "left a lost"));
    assert!(a.health().is_live() && !a.health().is_ready(), "{}", a.health());

    proxy.rule(|_| Action::Pass);
    expect(&mut events, &["joined a up"]).await;
    eventually(PATIENCE, async || ensure(a.health().is_ready(), a.health())).await;
    let record = bed.record("a").await;
    assert_eq!([&record["container"], &record["containerGuessed"]], [&json!("app"), &json!(true)]);

    // The guess has moved, so the proxy no longer matters. A process outside the pod outlives both.
    bed.exit_of("a", "proxy", true).await;
    bed.peer("marker").await;
    expect(&mut events, &["joined marker up"]).await;
    bed.exit_of("a", "app", true).await;
    expect(&mut events, &["left a lost", "joined a up"]).await;
    assert!(terms.after(1).await == first && terms.is_running());
}

#[tokio::test]
async fn members_with_a_mesh_come_back_from_a_wrong_guess_and_warn_of_it_once() {
    let bed = Bed::real().await;
    let mut counters = Vec::new();
    for pod in ["a", "b"] {
        bed.pod_behind_proxy(pod).await;
        counters.push(Counter::start_in(&bed, pod, &[], &[]).await);
        counters[0].term_after(0).await;
    }
    let identity = counters[1].find("a").await;
    let load = Load::start(&counters, std::slice::from_ref(&identity), crate::seconds(1) / 50);
    load.run_for(5).await;
    bed.exit_of("a", "proxy", true).await;
    counters[1].process.logs("member left").await;
    eventually(PATIENCE, async || {
        let answer = counters[1].count(&identity).await?;
        ensure(answer["pod"] == "a" && bed.record("a").await["container"] == "app", answer)
    })
    .await;
    counters[0].ready().await;
    load.run_for(5).await;
    for (path, calls) in load.finish().await {
        let tokens = calls.iter().flat_map(|call| &call.outcome).map(|answer| answer["token"].as_u64());
        assert!(tokens.is_sorted(), "{path}: {calls:?}");
    }
    assert_eq!(counters[0].process.stderr().matches("has to guess").count(), 1);
}

#[tokio::test]
async fn a_named_container_is_the_only_one_that_counts_and_a_wrong_name_evicts() {
    let bed = Bed::real().await;
    tokio::join!(bed.pod_behind_proxy("right"), bed.pod_behind_proxy("wrong"));
    let right = bed.builder("right").container("app").join().await.unwrap();
    let wrong = bed.builder("wrong").container("proxy").join().await.unwrap();
    Bed::wait_for(&right, 2).await;
    let mut events = changes(&right).await;
    bed.exit_of("right", "proxy", true).await;
    bed.exit_of("wrong", "proxy", true).await;
    expect(&mut events, &["left wrong crashed"]).await;
    eventually(PATIENCE, async || ensure(!wrong.health().is_live(), wrong.health())).await;
    assert_says(right.health(), &["ready"]);
}

#[tokio::test]
async fn a_guess_moves_off_a_container_that_was_down_before_the_join() {
    let bed = Bed::real().await;
    bed.pod_behind_proxy("a").await;
    bed.exit_of("a", "proxy", false).await;
    let a = bed.builder("a").join().await.unwrap();
    Bed::wait_for(&a, 1).await;
    assert_eq!(bed.record("a").await["container"], "app");
}
