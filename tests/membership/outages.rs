//! The figures of `docs/promise-tests.md`. Paused time makes them exact.

use std::sync::{Arc, Mutex};

use ractor_kube::{ErrorKind, local::Fault};
use tokio::time::{Instant, sleep};

use crate::{support::*, *};

type Requests = Arc<Mutex<Vec<(Instant, String)>>>;

/// A member whose requests are recorded.
async fn counted(kubernetes: &Kubernetes, name: &str) -> (Cluster, Requests) {
    let requests = Requests::default();
    let inner = kubernetes.client();
    let log = requests.clone();
    let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
        log.lock().unwrap().push((Instant::now(), format!("{} {}", request.method(), request.uri())));
        let inner = inner.clone();
        async move { inner.send(request).await }
    });
    let cluster =
        member(&kubernetes.add_pod(name)).client(kube::Client::new(service, "default")).join().await.unwrap();
    sleep(seconds(2)).await;
    requests.lock().unwrap().clear();
    (cluster, requests)
}

#[tokio::test(start_paused = true)]
async fn a_steady_cluster_only_renews_its_watch_and_probes() {
    let kubernetes = Kubernetes::new();
    let (_a, requests) = counted(&kubernetes, "a").await;
    sleep(seconds(3600)).await;
    let requests = requests.lock().unwrap();
    let count = |words: &str| requests.iter().filter(|(_, request)| request.contains(words)).count();
    let watches = count("watch=true");
    let probes = count("pods?limit=1&fieldSelector=metadata.name");
    assert!(watches <= 150 && probes <= 170, "{watches} {probes}");
    assert_eq!(
        (count("pods/a"), watches + 2 * probes),
        (probes, requests.len()),
        "a probe also gets one pod"
    );
}

#[tokio::test(start_paused = true)]
async fn a_server_that_only_serves_watches_is_noticed_within_the_watch_timeout_and_never_looks_synced() {
    for (timeout, phase) in
        [2, 7, 35].into_iter().flat_map(|timeout| (0..10).map(move |phase| (timeout, phase)))
    {
        let kubernetes = Kubernetes::new();
        let has_etcd = Arc::new(Mutex::new(true));
        let inner = kubernetes.client();
        let state = has_etcd.clone();
        let service = tower::service_fn(move |request: http::Request<kube::client::Body>| {
            let answers = *state.lock().unwrap() || request.uri().to_string().contains("watch=true");
            let inner = inner.clone();
            async move { if answers { inner.send(request).await } else { std::future::pending().await } }
        });
        let builder = member(&kubernetes.add_pod("a")).client(kube::Client::new(service, "default"));
        let a = builder.watch_timeout(seconds(timeout)).join().await.unwrap();
        sleep(seconds(timeout) * phase / 10).await;
        *has_etcd.lock().unwrap() = false;
        a.wait_for(|it| it.is_stale(), seconds(timeout)).await.unwrap();
        assert!(a.wait_for(|it| !it.is_stale(), seconds(200)).await.is_err());
        *has_etcd.lock().unwrap() = true;
        a.wait_for(|it| !it.is_stale(), seconds(21)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_is_noticed_within_the_watch_timeout() {
    for timeout in [None, Some(seconds(2)), Some(seconds(7))].repeat(10) {
        let kubernetes = Kubernetes::new();
        let builder = member(&kubernetes.add_pod("a"));
        let a = timeout.into_iter().fold(builder, Builder::watch_timeout).join().await.unwrap();
        kubernetes.break_api(Fault::Silent);
        assert_eq!(a.wait_for(|t| t.is_stale(), timeout.unwrap_or(seconds(35))).await.unwrap().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cut_watch_is_back_within_a_second_with_no_event() {
    let kubernetes = Kubernetes::new();
    let (a, requests) = counted(&kubernetes, "a").await;
    let mut events = a.events();
    until(&mut events, |event| *event == Event::Synced).await;
    kubernetes.break_api(Fault::Down);
    sleep(millis(1)).await;
    kubernetes.repair_api();
    assert!(tokio::time::timeout(seconds(1), events.recv()).await.is_err());
    assert_eq!(requests.lock().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_outage_costs_few_requests_out_of_step_and_is_over_within_15_seconds() {
    for fault in [Fault::Down, Fault::Status(403), Fault::Status(429), Fault::Status(503), Fault::Status(410)]
    {
        let kubernetes = Kubernetes::new();
        let (a, of_a) = counted(&kubernetes, "a").await;
        let (_b, of_b) = counted(&kubernetes, "b").await;
        kubernetes.break_api(fault);
        sleep(seconds(12)).await;
        assert!((4..=15).contains(&of_a.lock().unwrap().len()), "{fault:?}: {of_a:?}");
        sleep(seconds(300)).await;
        let last = |requests: &Requests| {
            requests.lock().unwrap().iter().rev().take(3).map(|it| it.0).collect::<Vec<_>>()
        };
        assert_ne!(last(&of_a), last(&of_b));
        assert!(a.topology().is_stale() && a.topology().len() == 2);
        kubernetes.repair_api();
        a.wait_for(|t| !t.is_stale(), seconds(15)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn leave_keeps_its_deadline_whatever_the_server_does() {
    for fault in
        [Fault::Down, Fault::Silent, Fault::Status(403), Fault::Status(500), Fault::LateWrites(seconds(99))]
    {
        let kubernetes = Kubernetes::new();
        let (_, a) = join(&kubernetes, "a").await;
        kubernetes.break_api(fault);
        let began = Instant::now();
        let error = a.leave().await.unwrap_err();
        assert!(began.elapsed() <= seconds(10) && error.to_string().contains("pods \"a\""), "{error}");
        assert_eq!(a.leave().await, Err(error));
    }
}

#[tokio::test(start_paused = true)]
async fn a_join_gives_up_after_a_minute_or_on_a_refusal_within_ten_seconds() {
    for (fault, kind, within) in [
        (Fault::Down, ErrorKind::Timeout, seconds(60)..=seconds(60)),
        (Fault::Silent, ErrorKind::Timeout, seconds(60)..=seconds(60)),
        (Fault::Status(401), ErrorKind::Refused, seconds(5)..=seconds(8)),
        (Fault::Forbidden("patch"), ErrorKind::Refused, seconds(5)..=seconds(8)),
    ] {
        let kubernetes = Kubernetes::new();
        let began = Instant::now();
        kubernetes.break_api(fault);
        let error = member(&kubernetes.add_pod("a")).join().await.unwrap_err();
        assert!(
            error.kind() == kind && within.contains(&began.elapsed()),
            "{error} after {:?}",
            began.elapsed()
        );
        assert!(error.to_string().contains("pods \"a\" in namespace \"default\""), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_late_write_of_an_abandoned_join_leaves_no_record() {
    let kubernetes = Kubernetes::new();
    kubernetes.break_api(Fault::LateWrites(seconds(20)));
    let mut join = Box::pin(member(&kubernetes.add_pod("a")).join());
    assert!(tokio::time::timeout(seconds(1), &mut join).await.is_err());
    kubernetes.repair_api();
    drop(join);
    sleep(seconds(30)).await;
    assert_eq!(record(&kubernetes, "a").await, None);
}
