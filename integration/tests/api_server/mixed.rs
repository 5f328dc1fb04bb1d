//! Members of release 1 and of the present code in one cluster.

use std::time::Duration;

use integration::*;
use serde_json::Value;

/// An answer comes from the same activation or term as the last one, or else from a new one. If two
/// ran at once, calls through different members would go back and forth between them.
fn may_follow(last: &Value, next: &Value) -> bool {
    let number = |answer: &Value, field: &str| answer[field].as_u64().unwrap();
    match (last["pod"] == next["pod"], next.get("count").is_some()) {
        (same_pod, true) => next["count"] == 1 || (same_pod && next["count"] == number(last, "count") + 1),
        (same_pod, false) => number(next, "token") >= number(last, "token") + u64::from(!same_pod),
    }
}

#[tokio::test]
async fn an_upgrade_and_a_rollback_under_load_fail_no_call_and_overlap_nothing() {
    let mut bed = Bed::real().await;
    let pods = |set: &str| [0, 1, 2].map(|index| format!("{set}-{index}"));
    bed.release_1_pods = [pods("old"), pods("back")].concat();
    let mut counters = Vec::new();
    for pod in pods("old") {
        counters.push(Counter::start(&bed, &pod).await);
    }
    let load =
        Load::start(&counters, &Vec::from_iter((0..24).map(|it| it.to_string())), Duration::from_millis(40));

    for pod in [pods("new"), pods("back")].concat() {
        load.run_for(10).await;
        counters.push(Counter::start(&bed, &pod).await);
        let says_protocol = bed.record(&pod).await["protocol"].as_u64() >= Some(1);
        assert_eq!(says_protocol, pod.starts_with("new"), "{pod} runs the wrong build");
        load.add(counters.last().unwrap()).await;
        load.run_for(10).await;

        let mut replaced = counters.remove(0);
        load.remove(&replaced).await;
        replaced.process.signal("TERM");
        assert!(replaced.process.exit().await.success(), "{}", replaced.process.stderr());
        bed.delete(&replaced.pod, 0).await;
    }
    load.run_for(10).await;
    let (mut calls, mut moves) = (0, 0);
    for (path, history) in load.finish().await {
        let answers: Vec<_> = history.into_iter().map(|call| call.outcome.unwrap()).collect();
        for [last, next] in answers.array_windows() {
            assert!(may_follow(last, next), "{path} answered {next} after {last}");
            moves += usize::from(last["pod"] != next["pod"]);
        }
        calls += answers.len();
    }
    println!("measured: {calls} calls and {moves} moves in an upgrade and a rollback");
    assert!(
        moves >= 50,
        "every counter and the coordinator must have moved twice, but there were {moves} moves"
    );
}

#[tokio::test]
async fn a_record_says_whether_its_member_has_a_mesh() {
    let bed = Bed::real().await;
    let _plain = bed.join("plain").await;
    assert_eq!(bed.record("plain").await["protocol"], 0);
}

#[tokio::test]
async fn members_of_release_1_keep_a_present_one_running_and_leave_out_one_that_stands_aside() {
    let mut bed = Bed::real().await;
    bed.release_1_pods = vec!["a".into(), "b".into()];
    let (a, _b) = (Counter::start(&bed, "a").await, Counter::start(&bed, "b").await);
    let c = Counter::start(&bed, "c").await;
    let identity = a.find("c").await;
    let first = c.count(&identity).await.unwrap();

    bed.pod("odd").await;
    let arguments = ["--cluster", "shop", "--port", "0", "--http", "0"];
    let _odd = Process::start(
        bed.command("examples/counter", "odd")
            .env("RACTOR_KUBE_COOKIE", "swordfish-swordfish")
            .args(arguments),
    );
    a.process.logs("member is unreachable").await;
    let load =
        Load::start([&a, &c], &Vec::from_iter((0..24).map(|it| it.to_string())), Duration::from_millis(200));
    load.run_for(20).await;
    assert!(load.finish().await.values().flatten().all(|call| call.outcome.is_ok()));
    assert_eq!(c.count(&identity).await.unwrap()["token"], first["token"]);
    // With no witnesses, it would have read its own pod every 2 s if their answers did not count.
    let metrics = c.get("/metrics").await.1;
    let reads = metrics.lines().find(|line| line.contains("verb=\"get\",resource=\"pods\"")).unwrap();
    assert!(reads.rsplit(' ').next().unwrap().parse::<u32>().unwrap() <= 6, "{reads}");
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Add {
    amount: u64,
}

ractor_kube::messages! {
    enum Several { Add(Add) -> Value }
}

#[tokio::test]
async fn what_a_member_of_release_1_cannot_do_is_a_clear_error_and_harms_nothing() {
    use ractor_kube::{CallError, CallErrorKind::*, Headers, Kind, PerMessage, Topic};

    const COUNTER: Kind<Add, Value> = Kind::new("counter");
    let mut bed = Bed::real().await;
    bed.release_1_pods = vec!["old".into()];
    let old = Counter::start(&bed, "old").await;
    bed.pod("new").await;
    let new = bed.builder("new").port(0).mesh(SECRET).join().await.unwrap();
    let (counter, add) = (new.entity(COUNTER, "x"), || Add { amount: 1 });
    let traced =
        Headers::default().with("traceparent", "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01");
    assert_eq!(traced.scope(counter.call(add())).await.unwrap()["count"], 1);

    let refused = |error: Option<CallError>, kind, words: &[&str]| {
        assert_eq!(
            error.as_ref().map(|it| (it.kind(), it.may_have_been_delivered())),
            Some((kind, false)),
            "{error:?}"
        );
        crate::assert_says(error.unwrap(), words);
    };
    let tenant = Headers::default().with("tenant", "acme");
    refused(tenant.scope(counter.call(add())).await.err(), Unsupported, &["old (", "release 1", "headers"]);
    refused(new.worker(COUNTER).call(add()).await.err(), Unsupported, &["release 1", "no workers"]);
    refused(new.hosts(COUNTER).call(add()).await.remove(0).1.err(), Unsupported, &["no workers"]);
    refused(
        new.hosts(COUNTER).cast_to_active(add()).await.remove(0).1.err(),
        Unsupported,
        &["active entities"],
    );
    let several = new.entity(Kind::<Several, PerMessage>::new("counter"), "x");
    refused(several.call(add()).await.err(), Undecodable, &["cannot decode the message"]);

    let topic = Topic::<u64>::new("news");
    let mut subscription = new.subscribe_to(&topic).await.unwrap();
    new.publish(&topic, &7).await.unwrap();
    assert_eq!(subscription.recv().await, Some(Ok(7)));
    assert_eq!(old.count("x").await.unwrap()["count"], 2);
    assert!(!old.process.stderr().contains("WARN"), "{}", old.process.stderr());
}
