//! `kubectl-ractor`, from outside.

use std::process::Stdio;

use integration::*;
use serde_json::{Value, json};

use crate::{assert_says, seconds, terms::Terms};

async fn command(bed: &Bed, arguments: &[&str]) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program("kubectl-ractor"));
    command.env_clear().args(arguments).args(["-n", &bed.namespace, "--context", "test", "--kubeconfig"]);
    command.arg(Server::shared().await.kubeconfig("admin"));
    command
}

/// Whether it succeeded, and all that it printed.
pub async fn plugin(bed: &Bed, arguments: &[&str]) -> (bool, String) {
    let mut process = Process::start(&mut command(bed, arguments).await);
    (process.exit().await.success(), process.stdout() + &process.stderr())
}

#[tokio::test]
async fn members_and_owner_show_every_cluster_and_no_control_character() {
    let bed = Bed::real().await;
    let evil = "\u{1b}[2J\u{9b}\u{7f}\u{202e}\n";
    assert_says(plugin(&bed, &["members"]).await.1, &["No members found"]);
    tokio::join!(bed.peer("a"), bed.peer("b"), bed.pod("c"));
    let bank = ractor_kube::Cluster::builder("bank").client(bed.member.clone()).namespace(&bed.namespace);
    let _c = bank.pod_name("c").kind(evil).join().await.unwrap();

    let table = plugin(&bed, &["members"]).await.1;
    let listed = plugin(&bed, &["members", "-o", "json"]).await.1;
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

#[tokio::test]
async fn status_shows_members_singletons_and_findings_in_every_format() {
    let bed = Bed::real().await;
    let terms = Terms::default();
    tokio::join!(bed.pod("a"), bed.pod_behind_proxy("b"));
    let a = terms.candidate(bed.builder("a").kind("cart"), "a", false).join().await.unwrap();
    let _b = bed.builder("b").kinds(["cart", "no: \"\u{9b}\n#"]).join().await.unwrap();
    let token = terms.after(1).await[0].1;

    let screen = plugin(&bed, &["status"]).await.1;
    let lines = Vec::from_iter(screen.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    assert!(lines.contains(&format!("boss a {token}")) && !screen.contains('\u{9b}'), "{screen}");
    assert_says(
        lines.join("\n"),
        &["POD NODE STATUS REASON AGE PROTOCOL KINDS\na node up <none>", "s 0 cart\n"],
    );
    assert_says(
        &screen,
        &["warning  all 2 hosts of kind \"cart\" are on one node", "warning  pod b has only guessed"],
    );
    assert!(plugin(&bed, &["doctor"]).await.0);
    assert_says(plugin(&bed, &["status", "-o", "wide"]).await.1, &["WITNESSES", a.id().unwrap()]);
    assert_says(plugin(&bed, &["members", "-owide"]).await.1, &["NODE", "node"]);
    for command in ["status", "members"] {
        assert_eq!(plugin(&bed, &[command, "-o", "name"]).await.1, "pod/a\npod/b");
        let as_json = plugin(&bed, &[command, "-ojson"]).await.1;
        let as_yaml = plugin(&bed, &[command, "-oyaml"]).await.1;
        assert_eq!(serde_saphyr::from_str::<Value>(&as_yaml).unwrap(), as_json.parse::<Value>().unwrap());
    }

    let mut watching = Process::start(&mut command(&bed, &["status", "--watch"]).await);
    watching.line(&["2 members, 2 up"]).await;
    a.stand_aside().await.unwrap();
    watching.line(&["a ", "aside", "requested"]).await;
    watching.line(&["problem  singleton \"boss\" has no holder"]).await;
    let (healthy, report) = plugin(&bed, &["doctor"]).await;
    assert!(!healthy && report.contains("warning  pod a stands aside: the application"), "{report}");
    assert_says(plugin(&bed, &["explain", "boss", ""]).await.1, &["owner    <none>", "has no holder"]);
}

#[tokio::test]
async fn explain_names_the_owner_or_why_there_is_none() {
    let bed = Bed::real().await;
    bed.peer("a").await;
    let explain = async |kind| plugin(&bed, &["explain", kind, "user-1"]).await;
    let (works, text) = explain("cart").await;
    assert!(works && text.contains("owner    pod a on node node, up"), "{text}");
    assert_says(explain("Cart").await.1, &["no member hosts the kind \"Cart\"; the kinds are cart"]);
    bed.set_ready("a", false).await;
    let (works, text) = explain("cart").await;
    assert!(
        !works
            && text.contains("no host of kind \"cart\" is up")
            && text.contains("pod a owns nothing: its pod is not Ready"),
        "{text}"
    );
    until_problem(&bed, &["doctor"], &["problem  no host of kind \"cart\" is up"]).await;
    bed.pod("b").await;
    let _b = bed.builder("b").kind("cart").join().await.unwrap();
    assert_says(explain("cart").await.1, &["problem  pod b has no mesh"]);
}

#[tokio::test]
async fn kubectls_flags_work_and_a_namespaces_administrator_can_run_doctor() {
    let bed = Bed::real().await;
    let other = Bed::real().await;
    tokio::join!(bed.peer("here"), other.peer("there"));
    let listed = plugin(&bed, &["members", "-A", "--cluster", "shop", "--request-timeout", "1m"]).await.1;
    let has = |namespace: &str, pod| {
        listed.lines().any(|line| line.split_whitespace().take(3).eq([namespace, "shop", pod]))
    };
    assert!(
        listed.starts_with("NAMESPACE") && has(&bed.namespace, "here") && has(&other.namespace, "there"),
        "{listed}"
    );
    let (works, text) = plugin(&bed, &["members", "--cluster", "kind-prod"]).await;
    assert!(works);
    assert_says(
        text,
        &["no cluster \"kind-prod\"; the clusters there are: shop", "unlike kubectl's flag", "--context"],
    );

    let rbac = format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}", bed.namespace);
    let rule = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]});
    bed.request("POST", &format!("{rbac}/roles"), json!({"metadata": {"name": "all"}, "rules": [rule]}))
        .await;
    let binding = json!({"metadata": {"name": "all"}, "subjects": [{"kind": "Group", "name": "team"}], "roleRef": {"kind": "Role", "name": "all"}});
    bed.request("POST", &format!("{rbac}/rolebindings"), binding).await;
    bed.forbid("pods", "patch").await;
    assert_says(plugin(&bed, &["doctor", "--as", "kim"]).await.1, &["User \"kim\" cannot list"]);
    assert_says(
        plugin(&bed, &["doctor", "--as", "kim", "--as-group", "team"]).await.1,
        &["default cannot patch pods"],
    );
}

#[tokio::test]
async fn a_silent_server_is_given_up_after_the_request_timeout() {
    let mut bed = Bed::real().await;
    let silent = proxy::Proxy::start(bed.member.clone(), seconds(0)).await;
    silent.rule(|_| proxy::Action::Silence);
    bed.route_through(&silent);
    let mut status = bed.run("kubectl-ractor", "", &["status", "--request-timeout=300ms"]);
    assert!(!status.exit().await.success());
    assert_says(status.stderr(), &["no answer in 300ms"]);
}

#[tokio::test]
async fn kubectl_completes_the_plugins_words() {
    let folder = Server::shared().await.directory.join("plugins");
    std::fs::create_dir(&folder).unwrap();
    for name in ["kubectl-ractor", "kubectl_complete-ractor"] {
        std::os::unix::fs::symlink(program("kubectl-ractor"), folder.join(name)).unwrap();
    }
    let run = async |arguments: &[&str]| {
        let mut kubectl = Process::start(
            tokio::process::Command::new(asset("kubectl")).env_clear().env("PATH", &folder).args(arguments),
        );
        kubectl.exit().await;
        kubectl.stdout()
    };
    assert_eq!(run(&["__complete", "ractor", "st"]).await, "status\n:4");
    assert_eq!(run(&["__complete", "ractor", "status", "-o", "y"]).await, "yaml\n:4");
    assert_eq!(run(&["__complete", "ractor", "doctor", "--si"]).await, "--singletons\n:4");
    assert_says(run(&["ractor", "completion", "bash"]).await, &["--request-timeout", "complete -F"]);
}

/// Waits until the command fails, with all these words.
async fn until_problem(bed: &Bed, arguments: &[&str], words: &[&str]) {
    eventually(PATIENCE, async || {
        let (is_well, text) = plugin(bed, arguments).await;
        ensure(!is_well && words.iter().all(|word| text.contains(word)), text)
    })
    .await;
}

#[tokio::test]
async fn a_frozen_member_that_nobody_can_declare_is_named_by_its_lease_and_by_a_newcomer() {
    let bed = Bed::real().await;
    let a = Counter::start(&bed, "a").await;
    a.term_after(0).await;
    a.process.freeze().await;
    for arguments in [&["doctor"][..], &["explain", "counter", "x"]] {
        until_problem(&bed, arguments, &["pod a has let its Lease run out"]).await;
    }
    bed.pod("b").await;
    let _b = bed.run("examples/counter", "b", &["--cluster", "shop", "--port", "0", "--http", "0"]);
    until_problem(&bed, &["doctor"], &["pod a is unreachable from b"]).await;
}

#[tokio::test]
async fn a_newcomer_with_a_wrong_secret_is_named() {
    let bed = Bed::real().await;
    let _a = Counter::start(&bed, "a").await;
    bed.pod("odd").await;
    let _odd = Counter::spawn(&bed, "odd", &[("RACTOR_KUBE_COOKIE", "swordfish-swordfish")], &[]);
    let words = "pod odd stands aside: it cannot link to a: they have different secrets";
    until_problem(&bed, &["doctor"], &[words]).await;
}

/// Creates a pod with no process, whose record has the pod's name as its id, and these fields.
async fn recorded(bed: &Bed, pod: &str, fields: Value) {
    let mut record =
        json!({"v": 1, "id": pod, "port": 1, "kinds": ["cart"], "started": jiff::Timestamp::now()});
    record.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    bed.peer_with(pod, &record.to_string()).await;
}

/// The seed of the id `a`, from the example of placement in `docs/record.md`.
const SEED_OF_A: &str = "e6c632b61e964e1f";

/// The record of a newcomer that cannot link to the member `a`.
fn shut_out(protocol: u32, cause: &str) -> Value {
    let unlinked = json!([{"member": SEED_OF_A, "cause": cause}]);
    json!({"protocol": protocol, "standing": {"generation": 1, "aside": "starting"}, "unlinked": unlinked})
}

#[tokio::test]
async fn mixed_protocols_are_one_problem_that_hides_only_the_faults_that_it_causes() {
    let bed = Bed::real().await;
    recorded(&bed, "a", json!({"protocol": 3})).await;
    recorded(&bed, "later", json!({"protocol": 4})).await;
    recorded(&bed, "plain", json!({"protocol": 0})).await;
    recorded(&bed, "unnamed", json!({"kinds": ["order"]})).await;
    let (is_well, report) = plugin(&bed, &["doctor"]).await;
    assert!(is_well, "these members can share a cluster: {report}");

    recorded(&bed, "old", shut_out(2, "closed")).await;
    recorded(&bed, "odd", shut_out(3, "secret")).await;
    let mixed = "protocol 2 (old) cannot link to protocol 3 (a, odd) or protocol 4 (later)";
    for command in ["doctor", "status"] {
        let report = plugin(&bed, &[command]).await.1;
        let first_problem = report.lines().find(|line| line.starts_with("problem")).expect(&report);
        assert_says(first_problem, &[mixed, "Recreate"]);
        assert_says(&report, &["pod odd stands aside: it cannot link to a: they have different secrets"]);
        assert_says(&report, &["pod old stands aside: it cannot link to the pods of another protocol"]);
        assert!(!report.contains("port"), "{report}");
    }
    assert!(!plugin(&bed, &["doctor"]).await.0);
    assert_says(plugin(&bed, &["explain", "cart", "user-1"]).await.1, &[mixed, "Recreate"]);

    recorded(&bed, "unnamed-host", json!({})).await;
    assert_says(plugin(&bed, &["doctor"]).await.1, &["protocol 1 (unnamed-host) or protocol 2 (old) cannot"]);
}

#[tokio::test]
async fn a_wrong_key_and_an_expired_certificate_each_come_with_advice() {
    let bed = Bed::real().await;
    recorded(&bed, "a", json!({"protocol": 3})).await;
    recorded(&bed, "b", shut_out(3, "key")).await;
    recorded(&bed, "c", shut_out(3, "expired")).await;
    for arguments in [&["doctor"][..], &["status"], &["explain", "cart", "user-1"]] {
        let report = plugin(&bed, arguments).await.1;
        let line_about = |words: &str| report.lines().find(|line| line.contains(words)).expect(&report);
        assert_says(line_about("pod b stands aside"), &["not the key in its record", "proxy"]);
        assert_says(line_about("pod c stands aside"), &["certificate has expired", "renew"]);
    }
}
