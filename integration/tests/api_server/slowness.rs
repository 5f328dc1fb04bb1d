//! An API server that is slow, or asks its clients to wait.

use std::time::Duration;

use integration::{
    proxy::{Action, Proxy},
    *,
};

use crate::{seconds, terms::Terms};

fn delay_writes(proxy: &Proxy, resource: &'static str, delay: Duration) {
    proxy.rule(move |call| match call.uri.contains(resource) && matches!(call.verb, "patch" | "create") {
        true => Action::Delay(delay),
        false => Action::Pass,
    });
}

#[tokio::test]
async fn a_term_begins_and_holds_through_slow_writes_with_a_warning() {
    let mut bed = Bed::real().await;
    let proxy = Proxy::start(bed.member.clone(), seconds(0)).await;
    bed.route_through(&proxy);
    delay_writes(&proxy, "/leases", Duration::from_millis(2300));
    let a = Counter::start(&bed, "a").await;
    let first = a.term_after(0).await;
    for delay in [2300, 4000] {
        delay_writes(&proxy, "/leases", Duration::from_millis(delay));
        let writes = proxy.count("patch");
        eventually(PATIENCE, async || ensure(proxy.count("patch") >= writes + 5, proxy.verbs())).await;
    }
    let log = a.process.stderr();
    assert!(a.term_after(0).await == first && !log.contains("a term ends"), "{log}");
    assert_eq!(log.lines().filter(|line| line.contains("WARN") && line.contains("slow")).count(), 1, "{log}");
}

#[tokio::test]
async fn a_leave_is_graceful_through_slow_writes() {
    let bed = Bed::real().await;
    let proxy = Proxy::start(bed.member.clone(), seconds(0)).await;
    let b = bed.join("b").await;
    bed.pod("a").await;
    let a = bed.builder("a").client(proxy.client()).join().await.unwrap();
    Bed::wait_for(&b, 2).await;
    let mut events = changes(&b).await;
    proxy.rule(|call| Action::Delay(Duration::from_millis(if call.verb == "get" { 1600 } else { 400 })));
    a.leave().await.unwrap();
    expect(&mut events, &["changed a leaving", "left a graceful"]).await;
}

#[tokio::test]
async fn every_request_waits_for_as_long_as_retry_after_says() {
    let throttled = async |verb: &'static str, resource: &'static str, wait: u64| {
        let bed = Bed::real().await;
        let terms = Terms::default();
        let proxy = Proxy::start(bed.member.clone(), seconds(0)).await;
        bed.pod("a").await;
        let builder = bed.builder("a").client(proxy.client()).watch_timeout(seconds(6)).mesh(SECRET).port(0);
        let _a = terms.candidate(builder, "a", false).join().await.unwrap();
        terms.after(1).await;
        let before = proxy.calls().len();
        let is_it = move |call: &proxy::Call| call.verb == verb && call.uri.contains(resource);
        let (refused, mut times) = tokio::sync::mpsc::unbounded_channel();
        proxy.rule(move |call| match is_it(call) && refused.send(call.at).is_ok() {
            true => Action::Throttle(wait),
            false => Action::Pass,
        });
        let mut next = async || tokio::time::timeout(PATIENCE, times.recv()).await.unwrap().unwrap();
        let first = next().await;
        let second = next().await;
        assert!(second - first >= seconds(wait), "{verb} {resource}: {:?}", &proxy.calls()[before..]);
    };
    let paths =
        [("patch", "/leases", 3), ("get", "/pods", 3), ("watch", "/pods", 10), ("watch", "/leases", 10)];
    futures::future::join_all(paths.map(|(verb, resource, wait)| throttled(verb, resource, wait))).await;
}

#[tokio::test]
async fn a_candidate_whose_bids_land_too_late_lets_another_have_the_term() {
    let bed = Bed::real().await;
    let terms = Terms::default();
    let proxy = Proxy::start(bed.member.clone(), seconds(0)).await;
    proxy.rule(|call| match call.uri.contains("/leases") && call.uri.contains("?fieldManager") {
        true => Action::LoseAnswer,
        false => Action::Pass,
    });
    tokio::join!(bed.pod("a"), bed.pod("b"));
    let join = async |pod, client| {
        terms
            .candidate(
                bed.builder(pod)
                    .client(client)
                    .lease_duration(seconds(4))
                    .retry(ractor_kube::Retry::exponential(seconds(1), seconds(1))),
                pod,
                false,
            )
            .join()
            .await
            .unwrap()
    };
    let a = join("a", proxy.client()).await;
    eventually(PATIENCE, async || a.holder("boss").await.unwrap().ok_or("no bid yet".into())).await;
    let _b = join("b", bed.member.clone()).await;
    assert_eq!(terms.after(1).await[0].0, "b");
}
