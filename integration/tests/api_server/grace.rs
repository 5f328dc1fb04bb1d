//! A leave takes its time from the pod's grace period.

use std::time::Duration;

use integration::*;
use jiff::Timestamp;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{Kind, Request};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::seconds;

const SAVER: Kind<(), ()> = Kind::new("saver").stop_timeout(Duration::from_secs(3600));

/// Never finishes its `post_stop`.
struct Saver;

impl Actor for Saver {
    type Msg = Request<(), ()>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        request: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        request.into_parts().1.send(());
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<Self::Msg>, (): &mut ()) -> Result<(), ActorProcessingErr> {
        std::future::pending().await
    }
}

/// The pod's own grace period is 30 s. The pod is deleted with 120 s, and during the leave again with 20 s.
#[tokio::test]
async fn a_leave_lasts_until_just_before_the_grace_period_ends() {
    let bed = Bed::real().await;
    bed.pod("a").await;
    let builder = bed.builder("a").port(0).mesh(SECRET).entity(SAVER, |_| (Saver, ()));
    let host = builder.join().await.unwrap();
    host.entity(SAVER, "x").timeout(PATIENCE).call(()).await.unwrap();

    let deleted = Instant::now();
    bed.delete("a", 120).await;
    let delete_again = async {
        eventually(PATIENCE, async || ensure(bed.record("a").await["leaving"] == true, "not leaving yet"))
            .await;
        bed.delete("a", 20).await;
    };
    let (outcome, ()) = tokio::join!(host.leave(), delete_again);
    let took = deleted.elapsed();
    assert!((seconds(15)..seconds(20)).contains(&took), "{took:?}");
    assert_eq!((outcome, host.entities_killed()), (Ok(()), 1));
    assert!(bed.record("a").await.is_null());
}

#[tokio::test]
async fn the_stand_in_keeps_grace_periods_as_the_real_server_does() {
    for bed in [Bed::real().await, Bed::stand_in()] {
        bed.pod("a").await;
        let grace = async || {
            let metadata = bed.get("a").await["metadata"].take();
            let end: Timestamp = metadata["deletionTimestamp"].as_str().unwrap().parse().unwrap();
            (end.as_second(), metadata["deletionGracePeriodSeconds"].as_i64().unwrap())
        };
        assert_eq!(bed.get("a").await["spec"]["terminationGracePeriodSeconds"], 30);
        bed.request("DELETE", &bed.pods("/a"), json!({})).await;
        let (end, period) = grace().await;
        assert_eq!(period, 30);

        // A second later, a grace period that counted from the later deletion would end at another time.
        sleep(seconds(1)).await;
        bed.delete("a", 60).await;
        assert_eq!(grace().await, (end, 30));
        bed.delete("a", 25).await;
        assert_eq!(grace().await, (end - 5, 25));
    }
}
