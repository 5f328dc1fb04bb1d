//! A rollout on a real API server, and what `kubectl ractor hosts` shows of it.

use integration::*;
use serde_json::{Value, json};

use crate::{assert_says, plugin::plugin};

/// The pod has no process yet.
async fn create(bed: &Bed, pod: &str, deployment: &str, revision: &str) {
    let metadata = json!({"generateName": format!("{deployment}-{revision}-"), "labels": {"pod-template-hash": revision}});
    bed.pod_with(pod, metadata, pod, "127.0.0.1").await;
}

async fn start(bed: &Bed, pod: &str, revision: &str) -> Counter {
    create(bed, pod, "shop", revision).await;
    Counter::start_in(bed, pod, &[], &[]).await
}

/// Waits until the pod's row meets the condition.
async fn row(bed: &Bed, pod: &str, condition: impl Fn(&Value) -> bool) -> Value {
    eventually(PATIENCE, async || {
        let rows: Vec<Value> =
            serde_json::from_str(&plugin(bed, &["hosts", "counter", "-ojson"]).await.1).unwrap();
        rows.iter().find(|row| row["pod"] == pod && condition(row)).cloned().ok_or(format!("{rows:?}"))
    })
    .await
}

#[tokio::test]
async fn an_old_pod_serves_until_a_new_pod_inherits_its_seat_and_the_plugin_shows_each_step() {
    let bed = Bed::real().await;
    let mut a = start(&bed, "a", "old").await;
    let b = start(&bed, "b", "old").await;
    let seat = row(&bed, "a", |row| row["share"] == 0.5).await["seat"]["number"].clone();
    let (of_a, of_b) = (b.find("a").await, b.find("b").await);

    create(&bed, "c", "shop", "new").await;
    bed.delete("a", 120).await;
    a.process.signal("TERM");
    row(&bed, "a", |row| row["waitingFor"] == "a new pod to take its seat").await;
    let answer = b.count(&of_a).await.unwrap();
    assert!(answer["pod"] == "a" && answer["count"] == 2, "{answer}");

    let _c = Counter::start_in(&bed, "c", &[], &[]).await;
    assert!(a.process.exit().await.success());
    assert_eq!(row(&bed, "c", |row| row["share"] == 0.5).await["seat"]["number"], seat);
    assert_eq!(b.count(&of_a).await.unwrap()["pod"], "c");
    assert_eq!(b.count(&of_b).await.unwrap()["count"], 2);
    assert_says(plugin(&bed, &["owner", "counter", &of_a]).await.1, &[" c "]);

    let _d = start(&bed, "d", "new").await;
    row(&bed, "d", |row| row["share"] == 0.0 && row["waitingFor"] == "an old pod's seat, for up to 30 s")
        .await;
    let (has_succeeded, table) = plugin(&bed, &["hosts", "--load"]).await;
    println!("{table}");
    let cells: Vec<&str> = table.lines().nth(2).unwrap().split_whitespace().collect();
    assert!(has_succeeded);
    assert_eq!(
        cells,
        ["shop", "counter", "c", "up", "new", &seat.as_str().unwrap()[..8], "50.0%", "0", "1", "0"]
    );
    assert_says(plugin(&bed, &["hosts", "cart"]).await.1, &["no member lists the kind \"cart\""]);
}

#[tokio::test]
async fn a_scale_down_does_not_wait_for_the_pods_of_another_deployment() {
    let bed = Bed::real().await;
    let mut a = start(&bed, "a", "old").await;
    let _b = start(&bed, "b", "old").await;
    row(&bed, "a", |row| row["share"] == 0.5).await;
    create(&bed, "other", "search", "new").await;
    bed.delete("a", 120).await;
    let began = tokio::time::Instant::now();
    row(&bed, "a", |row| row["seat"]["stage"] == "given_up").await;
    // Not a test of speed: a host that lingers does so for 20 s.
    assert!(began.elapsed() < crate::seconds(15));
    a.process.signal("TERM");
    assert!(a.process.exit().await.success());
}
