//! Process groups and remote actors, between processes of the program `node`.

use std::{collections::BTreeSet, fs, process::Stdio};

use integration::*;
use tokio::time::Instant;

const MIB: u64 = 1 << 20;

/// A `node` that follows commands. `integration/src/bin/node/script.rs` has them.
struct Node(Process);

impl Node {
    async fn start(bed: &Bed, pod: &str) -> Self {
        bed.pod(pod).await;
        let mut command = bed.command("node", pod);
        command.envs([("SCRIPTED", "1"), ("NO_COLOR", "1")]).stdin(Stdio::piped()).args(["shop", "0"]);
        let mut node = Self(Process::start(&mut command));
        node.ask("members nobody").await;
        node
    }

    async fn ask(&mut self, command: &str) -> String {
        self.0.say(command).await;
        self.0.line(&["= "]).await[2..].to_owned()
    }

    /// Repeats a command until it gives this answer.
    async fn until(&mut self, command: &str, wanted: &str) {
        eventually(PATIENCE, async || {
            let answer: String = self.ask(command).await;
            ensure(answer == wanted, (command, answer))
        })
        .await;
    }

    /// Waits for a line that is no answer to a command.
    async fn prints(&self, line: &str) {
        eventually(PATIENCE, async || ensure(self.0.stdout().contains(line), (line, self.0.stdout()))).await;
    }

    /// Starts an actor on `host` in a group of the same name, and has this node find the actor.
    async fn find_new(&mut self, host: &mut Node, name: &str) {
        host.ask(&format!("spawn {name}; join {name} {name}")).await;
        self.until(&format!("find {name}"), "done").await;
    }

    async fn losses(&mut self, reason: &str) -> u64 {
        self.ask(&format!("metric remote_losses_total \"{reason}\"")).await.parse().unwrap()
    }

    /// The most memory that the process has ever had, in bytes.
    fn peak_memory(&self) -> u64 {
        let status: String = fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let line: &str = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.split_whitespace().next().unwrap().parse::<u64>().unwrap() * 1024
    }

    fn assert_no_link_ended(&self) {
        let log: String = self.0.stderr();
        assert!(log.contains("linked") && !log.contains("a link ended"), "{log}");
    }
}

async fn pair(bed: &Bed) -> (Node, Node) {
    tokio::join!(Node::start(bed, "a"), Node::start(bed, "b"))
}

/// The TCP ports on which a process listens.
fn listening_ports(process: u32) -> Vec<u64> {
    let descriptors = fs::read_dir(format!("/proc/{process}/fd")).unwrap();
    let files: BTreeSet<String> = descriptors
        .filter_map(|descriptor| Some(fs::read_link(descriptor.ok()?.path()).ok()?.display().to_string()))
        .collect();
    let table = |name: &str| fs::read_to_string(format!("/proc/{process}/net/{name}")).unwrap_or_default();
    let sockets: String = table("tcp") + &table("tcp6");
    let ports = sockets.lines().filter_map(|line| {
        let columns: Vec<&str> = line.split_whitespace().collect();
        let is_listening: bool = columns[3] == "0A";
        let is_ours: bool = files.contains(&format!("socket:[{}]", columns[9]));
        (is_listening && is_ours)
            .then(|| u64::from_str_radix(columns[1].rsplit(':').next().unwrap(), 16).unwrap())
    });
    // The kernel can show a socket twice if the table changes while it is read.
    BTreeSet::from_iter(ports).into_iter().collect()
}

#[tokio::test]
async fn groups_of_every_scope_follow_the_actor_and_a_reference_outlives_them() {
    let bed = Bed::real().await;
    let mut a = Node::start(&bed, "a").await;
    a.ask("spawn ada; join ada early").await;
    let mut b = Node::start(&bed, "b").await;
    b.until("find early", "done").await;
    a.ask("join ada scope/late").await;
    b.until("members scope/late", "0 local, 1 remote").await;
    assert_eq!(b.ask("members late").await, "0 local, 0 remote");

    a.ask("leave ada early; leave ada scope/late").await;
    b.until("members early", "0 local, 0 remote").await;
    b.until("members scope/late", "0 local, 0 remote").await;
    assert_eq!(b.ask("on early cast 3 0; on early tally").await, "3 in order");

    a.ask("join ada early").await;
    b.until("members early", "0 local, 1 remote").await;
    assert_eq!(b.ask("on early quit").await, "bye");
    b.until("members early", "0 local, 0 remote").await;
    b.until("on early tally", "refused").await;
}

#[tokio::test]
async fn a_call_ends_with_its_timeout_its_dropped_port_or_its_link() {
    let bed = Bed::real().await;
    let (mut a, mut b) = pair(&bed).await;
    a.find_new(&mut b, "bob").await;
    assert_eq!(a.ask("on bob ignore").await, "failed");

    let began = Instant::now();
    a.ask("on bob later 300").await;
    a.prints("later call: ").await;
    assert!(began.elapsed().as_millis() >= 300 && !a.0.stdout().contains("call: late"));

    a.ask("on bob later 3600000").await;
    let has_both_calls = async || ensure(b.0.stdout().matches("a call waits").count() == 2, b.0.stdout());
    eventually(PATIENCE, has_both_calls).await;
    b.0.kill().await;
    let have_both_ended = async || ensure(a.0.stdout().matches("later call: ").count() == 2, a.0.stdout());
    eventually(PATIENCE, have_both_ended).await;
    a.until("members bob", "0 local, 0 remote").await;
}

#[tokio::test]
async fn a_member_listens_on_its_own_port_and_no_other() {
    let bed = Bed::real().await;
    let (mut a, mut b) = pair(&bed).await;
    a.find_new(&mut b, "bob").await;
    assert_eq!(a.ask("on bob echo 1").await, "same");
    for (pod, node) in [("a", a), ("b", b)] {
        assert_eq!(listening_ports(node.0.id()), [bed.record(pod).await["port"].as_u64().unwrap()]);
    }
}

#[tokio::test]
async fn a_local_actor_keeps_its_name_when_a_remote_actor_of_that_name_goes() {
    let bed = Bed::real().await;
    let (mut a, mut b) = pair(&bed).await;
    a.ask("spawn stops; spawn leaves").await;
    for name in ["stops", "leaves", "remote"] {
        a.find_new(&mut b, name).await;
    }
    assert_eq!(a.ask("is-registered remote").await, "false");
    a.ask("on stops quit").await;
    a.until("on stops tally", "refused").await;
    b.ask("leave-cluster").await;
    for name in ["stops", "leaves"] {
        a.until(&format!("members {name}"), "0 local, 0 remote").await;
        assert_eq!(a.ask(&format!("is-registered {name}")).await, "true");
        assert_eq!(b.ask(&format!("is-registered {name}")).await, (name == "leaves").to_string());
    }
}

#[tokio::test]
async fn stop_kill_and_drain_reach_the_actor_and_touch_no_other_call() {
    let bed = Bed::real().await;
    let (mut a, mut b) = pair(&bed).await;
    for name in ["stopped", "killed", "drained", "other"] {
        a.find_new(&mut b, name).await;
    }
    a.until("call-entity-of b", "done").await;
    a.ask("on other later 50000").await;
    b.prints("an entity waits").await;
    b.prints("a call waits").await;

    a.ask("on drained block; on drained cast 100 100000; on drained drain").await;
    a.ask("on stopped stop; on killed kill").await;
    b.until("is-registered killed", "false").await;
    b.prints("stopped stopped after 0 casts.").await;
    b.ask("open").await;
    b.prints("drained stopped after 100 casts.").await;

    a.prints("entity call: Ok(())").await;
    a.prints("later call: late").await;
    assert!(!b.0.stdout().contains("killed stopped"));
    a.assert_no_link_ended();
    b.assert_no_link_ended();
}

#[tokio::test]
async fn a_gibibyte_of_casts_to_a_slow_actor_is_bounded_on_both_members_and_every_loss_is_counted() {
    let bed = Bed::real().await;
    let (mut a, mut b) = pair(&bed).await;
    a.find_new(&mut b, "slow").await;
    a.find_new(&mut b, "quick").await;
    assert_eq!(a.losses("overloaded").await, 0);
    let sender_before: u64 = a.peak_memory();
    let receiver_before: u64 = b.peak_memory();

    a.ask(&format!("on slow block; on slow cast 1024 {MIB}")).await;
    // The actors take turns on the link. So with no credit, the slow actor would get 64 MiB meanwhile.
    assert_eq!(a.ask(&format!("on quick cast 64 {MIB}; on quick tally")).await, "64 in order");
    let sender_growth: u64 = (a.peak_memory() - sender_before) / MIB;
    let receiver_growth: u64 = (b.peak_memory() - receiver_before) / MIB;
    println!("measured: the sender grew by {sender_growth} MiB, and the receiver by {receiver_growth} MiB");
    assert!(sender_growth < 512 && receiver_growth < 32);

    b.ask("open").await;
    a.until("metric queued_bytes remote_outgoing", "0").await;
    let tally: String = a.ask("on slow tally").await;
    let lost: u64 = a.losses("overloaded").await;
    assert_eq!(tally, format!("{} in order", 1024 - lost));
    assert!((800..=900).contains(&lost), "{lost}");
    assert!((1..5).contains(&a.0.stderr().matches("were lost").count()), "{}", a.0.stderr());
    b.until("metric queued_bytes remote_incoming", "0").await;
    a.assert_no_link_ended();
}

#[tokio::test]
async fn a_burst_of_casts_to_a_healthy_actor_loses_nothing_even_just_before_a_leave() {
    let bed = Bed::real().await;
    let (mut a, mut b) = pair(&bed).await;
    a.find_new(&mut b, "bob").await;
    a.ask(&format!("on bob cast 30000 10; on bob cast 50 {MIB}; on bob drain; leave-cluster")).await;
    b.prints("bob stopped after 30050 casts.").await;
    for node in [a, b] {
        assert!(!node.0.stderr().contains("were lost"), "{}", node.0.stderr());
    }
}

#[tokio::test]
async fn a_huge_message_and_its_reply_arrive_and_cut_no_link() {
    let bed = Bed::real().await;
    let (mut a, mut b) = pair(&bed).await;
    a.find_new(&mut b, "bob").await;
    assert_eq!(a.ask(&format!("on bob echo {}", 20 * MIB)).await, "same");
    a.assert_no_link_ended();
    b.assert_no_link_ended();
}

#[tokio::test]
async fn processes_with_several_members_show_each_actor_once_for_as_long_as_any_link_is_left() {
    let bed = Bed::real().await;
    let (mut a, mut b) = pair(&bed).await;
    a.find_new(&mut b, "bob").await;
    a.ask("spawn ada; join ada bob").await;
    tokio::join!(bed.pod("a2"), bed.pod("a3"), bed.pod("b2"));
    // The process of a is then linked to itself, and three times to the process of b.
    a.ask("join-cluster shop a2; join-cluster bank a3").await;
    b.ask("join-cluster bank b2").await;
    a.until("metric ractor_kube_links bank", "1").await;
    b.until("metric ractor_kube_links shop", "2").await;
    a.find_new(&mut b, "later").await;
    b.find_new(&mut a, "latest").await;
    for node in [&mut a, &mut b] {
        assert_eq!(node.ask("find bob; members bob").await, "1 local, 1 remote");
    }

    b.ask("leave-cluster").await;
    a.until("find bob; on bob echo 1", "same").await;
    b.until("find bob; on bob echo 1", "same").await;
    for node in [&mut a, &mut b] {
        assert_eq!(node.ask("members bob").await, "1 local, 1 remote");
    }
    b.ask("leave-cluster").await;
    assert_eq!(b.ask("members bob").await, "1 local, 0 remote");
    a.until("members bob", "1 local, 0 remote").await;
}
