//! Members of release 1 and of the present code in one cluster.

use integration::*;

#[tokio::test]
async fn an_upgrade_and_a_rollback_under_load_fail_no_call_and_overlap_nothing() {
    let mut bed = Bed::real().await;
    let pods = |set: &str| [0, 1, 2].map(|index| format!("{set}-{index}"));
    bed.release_1_pods = [pods("old"), pods("back")].concat();
    let mut counters = Vec::new();
    for pod in pods("old") {
        counters.push(Counter::start(&bed, &pod).await);
    }
    let load = Load::start(&counters);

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
    let (calls, moves) = load.finish().await;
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
