//! `examples/member`, from outside.

use integration::*;
use serde_json::json;

use crate::{assert_says, member};

#[tokio::test]
async fn three_members_find_each_other_with_their_kinds_and_see_each_other_leave() {
    let bed = Bed::real().await;
    let mut members = Vec::new();
    for pod in ["a", "b", "c"] {
        members.push((pod, member(&bed, pod, &[&format!("--kind=购/{pod}"), "--kind=-x"]).await));
    }
    for (_, process) in &mut members {
        let mut joined = Vec::new();
        for _ in 0..3 {
            let mut line = process.json(&["joined"]).await;
            assert_eq!(line.as_object_mut().unwrap().remove("id").unwrap().as_str().unwrap().len(), 32);
            joined.push(line);
        }
        joined.sort_by_key(|line| line["pod"].to_string());
        let line = |pod| json!({"event": "joined", "pod": pod, "address": "127.0.0.1:4697", "status": "up", "kinds": [format!("购/{pod}"), "-x"]});
        assert_eq!(joined, ["a", "b", "c"].map(line));
    }
    while let Some((pod, mut leaver)) = members.pop() {
        leaver.signal(if pod == "a" { "INT" } else { "TERM" });
        assert!(leaver.exit().await.success(), "{}", leaver.stderr());
        for process in members.iter_mut().map(|(_, process)| process).chain([&mut leaver]) {
            let pod = format!("\"pod\":\"{pod}\"");
            process.line(&["changed", "leaving", &pod]).await;
            process.line(&["left", &pod]).await;
        }
    }
}

#[tokio::test]
async fn with_the_nodes_host_name_the_error_says_how_to_set_pod_name() {
    let mut command = Bed::real().await.command("examples/member", "");
    let mut process =
        Process::start(command.env("HOSTNAME", "node-7").args(["--cluster", "shop", "--port", "1"]));
    assert!(!process.exit().await.success());
    assert_says(
        process.stderr(),
        &["pods \"node-7\"", "Set POD_NAME", "fieldPath: metadata.name", "hostNetwork"],
    );
}

#[tokio::test]
async fn with_no_kubernetes_a_member_fails_and_is_no_cluster_of_one() {
    let mut command = Bed::stand_in().command("examples/member", "a");
    let mut process =
        Process::start(command.env("KUBECONFIG", "/nonexistent").args(["--cluster", "shop", "--port", "1"]));
    assert!(!process.exit().await.success() && process.stdout().is_empty());
    assert_says(process.stderr(), &["no usable Kubernetes configuration", "set KUBECONFIG"]);
}

#[tokio::test]
async fn padded_settings_are_read_clean_and_empty_ones_as_unset() {
    let bed = Bed::real().await;
    for (pod, name, host) in [("a", "a\r\n", "node"), ("b", " \n", " b\n")] {
        bed.pod(pod).await;
        let mut command = bed.command("examples/member", name);
        command.env("HOSTNAME", host).env("POD_NAMESPACE", format!(" {} \n", bed.namespace));
        Process::start(command.args(["--cluster", "shop\n", "--port", "1\n"]))
            .line(&[&format!("joined {pod} ")])
            .await;
    }
}

#[tokio::test]
async fn a_peers_text_is_escaped_in_logs_and_a_bad_record_is_warned_of_once() {
    let bed = Bed::real().await;
    bed.pod("a").await;
    let mut a =
        Process::start(bed.command("examples/member", "a").env("RUST_LOG", "ractor_kube=debug").args([
            "--cluster",
            "shop",
            "--port",
            "1",
        ]));
    a.line(&["synced"]).await;
    let evil = "\u{1b}[2J\nFORGED";
    bed.peer_with("bad", &json!({"v": 1, "port": evil}).to_string()).await;
    bed.set_ready("bad", false).await;
    bed.peer_with(
        "b",
        &json!({"v": 1, "id": evil, "port": 1, "kinds": [evil], "started": "2026-01-05T09:30:00Z"})
            .to_string(),
    )
    .await;
    a.line(&["joined b", "FORGED"]).await;
    a.logs("member joined").await;
    let printed = a.stdout() + &a.stderr();
    assert!(!printed.contains('\u{1b}') && !printed.contains("\nFORGED"), "{printed}");
    assert_eq!(printed.matches("bad is no member").count(), 1);
}

#[tokio::test]
async fn a_process_that_is_restarted_within_the_second_of_its_join_leaves_no_ghost() {
    let bed = Bed::real().await;
    let watcher = bed.join("watcher").await;
    let mut events = changes(&watcher).await;
    let mut old = member(&bed, "a", &[]).await;
    expect(&mut events, &["joined a up"]).await;
    old.signal("KILL");
    old.exit().await;
    bed.restart_at_once("a").await;
    bed.peer("marker").await;
    expect(&mut events, &["left a crashed", "joined marker up"]).await;
    assert_eq!(bed.builder("").observe().await.unwrap().non_members()[0].pod(), "a");

    let _new = bed.builder("a").join().await.unwrap();
    expect(&mut events, &["joined a up"]).await;
}
