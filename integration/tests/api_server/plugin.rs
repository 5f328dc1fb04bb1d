//! `kubectl-ractor`, from outside.

use std::process::Stdio;

use integration::*;
use serde_json::{Value, json};

use crate::assert_says;

async fn command(bed: &Bed, arguments: &[&str]) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program("kubectl-ractor"));
    command.env_clear().args(arguments).args(["-n", &bed.namespace, "--context", "test", "--kubeconfig"]);
    command.arg(Server::shared().await.kubeconfig("admin"));
    command
}

/// Whether it succeeded, and all that it printed.
async fn plugin(bed: &Bed, arguments: &[&str]) -> (bool, String) {
    let mut process = Process::start(&mut command(bed, arguments).await);
    (process.exit().await.success(), process.stdout() + &process.stderr())
}

#[tokio::test]
async fn members_and_owner_show_every_cluster_and_no_control_character() {
    let (bed, evil) = (Bed::real().await, "\u{1b}[2J\u{9b}\u{7f}\u{202e}\n");
    assert_says(plugin(&bed, &["members"]).await.1, &["No members found"]);
    tokio::join!(bed.peer("a"), bed.peer("b"), bed.pod("c"));
    let bank = ractor_kube::Cluster::builder("bank").client(bed.member.clone()).namespace(&bed.namespace);
    let _c = bank.pod_name("c").kind(evil).join().await.unwrap();

    let (table, listed) =
        (plugin(&bed, &["members"]).await.1, plugin(&bed, &["members", "-o", "json"]).await.1);
    assert!(!(table.clone() + &listed).contains(['\u{1b}', '\u{9b}', '\u{7f}', '\u{202e}']), "{table:?}");
    let pods: Vec<_> =
        table.lines().map(|line| line.split_whitespace().take(3).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(pods, ["CLUSTER POD STATUS", "bank c up", "shop a up", "shop b up"]);
    assert_eq!(serde_json::from_str::<Value>(&listed).unwrap()[0]["kinds"], json!([evil]));

    let topology = bed.builder("").observe().await.unwrap().topology();
    for identity in ["user-1", "user-2", "user-3"] {
        let owner: Value =
            serde_json::from_str(&plugin(&bed, &["owner", "cart", identity, "-ojson"]).await.1).unwrap();
        assert_eq!(owner["id"], topology.owner("cart", identity).unwrap().id());
    }
    assert!(!plugin(&bed, &["owner", "cart", "x", "--cluster", "bank"]).await.0);
}

#[tokio::test]
async fn watch_prints_changes_and_a_closed_pipe_is_no_error() {
    let bed = Bed::real().await;
    bed.peer("a").await;
    let mut watching = Process::start(&mut command(&bed, &["members", "--watch"]).await);
    watching.line(&["joined", " a "]).await;
    let mut piped = command(&bed, &["members", "--watch"])
        .await
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    tokio::io::AsyncReadExt::read_u8(&mut piped.stdout.take().unwrap()).await.unwrap();
    bed.delete("a", 0).await;
    watching.line(&["left", " a "]).await;
    let output = tokio::time::timeout(PATIENCE, piped.wait_with_output()).await.unwrap().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[tokio::test]
async fn doctor_explains_each_pod_and_each_missing_permission() {
    let bed = Bed::real().await;
    bed.peer("well").await;
    let (healthy, report) = plugin(&bed, &["doctor", "--singletons"]).await;
    assert!(healthy && report.contains("default has every permission"), "{report}");
    assert!(!plugin(&bed, &["doctor", "--service-account", "nobody"]).await.0);

    tokio::join!(bed.peer("dead"), bed.peer_with("garbled", "{\"v\":\"\u{1b}"), bed.pod("silent"));
    bed.exit("dead", true).await;
    bed.edit("silent", json!({"labels": {"ractor-kube/cluster": "shop"}})).await;
    bed.forbid("pods", "patch").await;
    let (healthy, report) = plugin(&bed, &["doctor"]).await;
    assert!(!healthy && report.matches("problem").count() == 4 && !report.contains('\u{1b}'), "{report}");
    assert_says(
        report,
        &[
            "dead is no member: its container has exited",
            "garbled is no member: its record cannot be used",
            "silent is no member: it has the label but no record",
            "default cannot patch pods",
        ],
    );
}
