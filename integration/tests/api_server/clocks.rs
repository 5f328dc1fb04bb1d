//! A neighbour's record, and then a Lease, holds the largest possible number.

use integration::*;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::assert_says;

#[tokio::test]
async fn the_largest_clock_in_a_record_or_a_lease_is_ignored_and_reported() {
    let bed = Bed::real().await;
    let a = Counter::start(&bed, "a").await;
    let first = a.count("before").await.unwrap()["token"].as_u64().unwrap();
    let (_, first_term) = a.term_after(0).await;

    let record = json!({
        "v": 1, "id": "odd", "port": 1, "kinds": [], "started": Timestamp::now(), "protocol": 3,
        "standing": {"generation": 1, "clock": u64::MAX},
    });
    bed.peer_with("odd", &record.to_string()).await;
    a.process.logs("odd is no member").await;
    assert_says(a.process.stderr(), &[&u64::MAX.to_string(), "ahead of the API server's time"]);

    // The first member saw the record on its watch. The second finds it in its first list.
    let b = Counter::start(&bed, "b").await;
    b.process.logs("odd is no member").await;
    for pod in ["a", "b"] {
        let token = b.count(&b.find(pod).await).await.unwrap()["token"].as_u64().unwrap();
        assert!(
            first < token && token <= Timestamp::now().as_microsecond().unsigned_abs() + 1_000_000,
            "{token}"
        );
    }

    let lease = bed.request("GET", &bed.leases(), Value::Null).await["items"][0]["metadata"].take();
    let mut term: Value =
        serde_json::from_str(lease["annotations"]["ractor-kube/term"].as_str().unwrap()).unwrap();
    term["token"] = json!(u64::MAX);
    let path = format!("{}/{}", bed.leases(), lease["name"].as_str().unwrap());
    bed.request("PATCH", &path, json!({"metadata": {"annotations": {"ractor-kube/term": term.to_string()}}}))
        .await;
    b.process.logs("ignoring the term of a Lease").await;
    let (_, next_term) = b.term_after(first_term).await;
    assert!(next_term <= Timestamp::now().as_millisecond().unsigned_abs() + 1000, "{next_term}");
}
