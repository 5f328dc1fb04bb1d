//! `examples/counter`, from outside.

use integration::*;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{assert_says, seconds};

/// An answer without its token, which has to be there.
fn plain(mut answer: Value) -> Value {
    assert!(answer.as_object_mut().unwrap().remove("token").unwrap().as_u64() > Some(0));
    answer
}

#[tokio::test]
async fn any_pod_counts_on_the_owner_and_a_leave_fails_no_call() {
    let bed = Bed::real().await;
    let mut a = Counter::start(&bed, "a").await;
    let b = Counter::start(&bed, "b").await;
    let identity = b.find("a").await;
    let (holder, token) = b.term_after(0).await;
    assert_eq!(
        (holder, a.count(&identity).await.map(plain)),
        ("a".into(), Ok(json!({"pod": "a", "count": 2})))
    );
    assert_eq!(b.count("%E8%B4%AD%2F%0A").await.unwrap()["count"], 1);

    a.process.signal("TERM");
    for count in 3.. {
        let answer = plain(b.count(&identity).await.unwrap());
        if answer != json!({"pod": "a", "count": count}) {
            assert_eq!(answer, json!({"pod": "b", "count": 1}));
            break;
        }
    }
    assert!(a.process.exit().await.success());
    assert_eq!(b.term_after(token).await, ("b".into(), token + 1));
    assert_eq!(bed.keys("a").await, json!({"labels": {"app": "shop"}, "annotations": null}));
    assert_eq!(b.get("/livez").await.0, 200);
    let metrics = [
        "ractor_kube_members{cluster=\"shop\",status=\"up\"} 1",
        "ractor_kube_members{cluster=\"shop\",status=\"leaving\"} 0",
        "ractor_kube_joins_total{cluster=\"shop\"} 2",
        "ractor_kube_leaves_total{cluster=\"shop\",reason=\"graceful\"} 1",
        "ractor_kube_links{cluster=\"shop\"} 0",
        "ractor_kube_view_age_seconds",
        "ractor_kube_api_requests_total",
        "ractor_kube_activations_total",
        "ractor_kube_call_seconds",
        "ractor_kube_singleton_held{cluster=\"shop\",singleton=\"coordinator\"} 1",
    ];
    eventually(PATIENCE, async || {
        let text = b.get("/metrics").await.1;
        ensure(metrics.iter().all(|metric| text.contains(metric)) && !text.contains(&identity), text)
    })
    .await;
}

#[tokio::test]
async fn a_frozen_owner_fails_the_call_under_way_within_five_seconds_and_wakes_to_find_its_term_over() {
    let bed = Bed::real().await;
    let a = Counter::start(&bed, "a").await;
    let b = Counter::start(&bed, "b").await;
    let identity = b.find("a").await;
    let (_, token) = b.term_after(0).await;
    a.process.freeze().await;
    assert_says(
        timeout(seconds(5), b.count(&identity)).await.unwrap().unwrap_err(),
        &["503", "{\"error\":", &identity],
    );
    assert_eq!(b.count(&identity).await.map(plain), Ok(json!({"pod": "b", "count": 1})));
    let term = b.term_after(token).await;
    a.process.signal("CONT");
    assert_eq!((a.term_after(0).await, &*term.0), (term.clone(), &*b.pod));
}

#[tokio::test]
async fn a_reported_crash_moves_the_counters_and_the_coordinator() {
    let bed = Bed::real().await;
    let mut a = Counter::start(&bed, "a").await;
    let b = Counter::start(&bed, "b").await;
    let identity = b.find("a").await;
    let (_, token) = b.term_after(0).await;
    a.process.signal("KILL");
    a.process.exit().await;
    bed.exit("a", false).await;
    assert_eq!(b.count(&identity).await.map(plain), Ok(json!({"pod": "b", "count": 1})));
    // Waiting for the Lease to run out would take 8 s at the least.
    assert_eq!(timeout(seconds(6), b.term_after(token)).await.unwrap().0, "b");
}
