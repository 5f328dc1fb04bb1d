//! Singletons whose terms a test can see.

use std::{sync::Arc, time::Duration};

use integration::*;
use parking_lot::Mutex;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{Builder, Event};
use serde_json::json;
use tokio::time::Instant;

use crate::seconds;

/// A term's pod, its token, when it began, and whether it is running.
type Term = (String, u64, Instant, bool);

#[derive(Clone, Default)]
pub struct Terms(Arc<Mutex<Vec<Term>>>);

struct Holder {
    terms: Terms,
    index: usize,
    fails: bool,
}

impl Actor for Holder {
    type Msg = Event;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Event>, (): ()) -> Result<(), ActorProcessingErr> {
        if self.fails { Err("its database is gone".into()) } else { Ok(()) }
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        self.terms.0.lock()[self.index].3 = false;
    }
}

impl Terms {
    /// Makes the member a candidate. A term that overlaps another is noted with the pod `overlap`.
    pub fn candidate(&self, builder: Builder, pod: &str, fails: bool) -> Builder {
        let terms = self.clone();
        let pod = pod.to_owned();
        builder.singleton("boss", move |term| {
            let mut all = terms.0.lock();
            let pod = if all.iter().any(|it| it.3) { "overlap" } else { &pod };
            all.push((pod.into(), term.token(), Instant::now(), true));
            (Holder { terms: terms.clone(), index: all.len() - 1, fails }, ())
        })
    }

    /// Waits for this many terms, and returns the pod and the token of all so far.
    pub async fn after(&self, count: usize) -> Vec<(String, u64)> {
        let all = || Vec::from_iter(self.0.lock().iter().map(|it| (it.0.clone(), it.1)));
        eventually(PATIENCE, async || ensure(all().len() >= count, all()).map(|()| all())).await
    }

    pub fn is_running(&self) -> bool {
        self.0.lock().iter().any(|it| it.3)
    }
}

#[tokio::test]
async fn a_singleton_that_always_fails_is_started_after_growing_delays() {
    let bed = Bed::real().await;
    let terms = Terms::default();
    bed.pod("a").await;
    let _a = terms.candidate(bed.builder("a"), "a", true).join().await.unwrap();
    terms.after(5).await;
    let gaps: Vec<Duration> = terms.0.lock().array_windows().map(|[last, next]| next.2 - last.2).collect();
    assert!(gaps[2] >= seconds(2) && gaps[3] >= seconds(4), "{gaps:?}");
}

#[tokio::test]
async fn the_templates_deletion_cost_is_put_back_after_a_term_and_after_a_crash() {
    const COST: &str = "controller.kubernetes.io/pod-deletion-cost";
    let bed = Bed::real().await;
    let terms = Terms::default();
    let costs = async |pod: &str, cost: &str| {
        eventually(PATIENCE, async || {
            let keys = bed.keys(pod).await;
            ensure(keys["annotations"][COST] == cost, keys)
        })
        .await
    };
    for (pod, template) in [("a", "50"), ("b", "1000")] {
        bed.pod_with(pod, json!({"annotations": {COST: template}}), "node", "127.0.0.1").await;
        let count = terms.after(0).await.len();
        let member =
            terms.candidate(bed.builder(pod), pod, false).holder_deletion_cost(1000).join().await.unwrap();
        terms.after(count + 1).await;
        costs(pod, "1000").await;
        let has_cost = async || ensure(bed.record(pod).await["replacedCost"] == template, "not noted");
        eventually(PATIENCE, has_cost).await;
        bed.edit(pod, json!({"annotations": {"ractor-kube/member": null}})).await;
        eventually(PATIENCE, has_cost).await;
        member.leave().await.unwrap();
        assert_eq!(bed.keys(pod).await["annotations"], json!({COST: template}));
    }

    let mut crashed = Counter::start_in(&bed, "a", &[], &[]).await;
    costs("a", "1000").await;
    crashed.process.kill().await;
    bed.exit("a", true).await;
    let _successor = bed.builder("a").holder_deletion_cost(1000).join().await.unwrap();
    costs("a", "50").await;
}
