//! A member whose threads are busy or blocked, or that has no file descriptors left. These are rows 106, 107 and 109.

use std::process::Stdio;

use integration::*;
use serde_json::Value;
use tokio::{net::TcpStream, time::Instant};

use crate::{assert_says, seconds};

struct Mill {
    grinder: Process,
    peers: [Counter; 2],
    tokens: Value,
}

impl Mill {
    async fn start(bed: &Bed) -> Self {
        let peers = [Counter::start(bed, "a").await, Counter::start(bed, "b").await];
        bed.pod("grinder").await;
        let grinder = Process::start(bed.command("grinder", "grinder").stdin(Stdio::piped()));
        let mut mill = Self { grinder, peers, tokens: Value::Null };
        mill.tokens = mill.ask("tokens", "tokens").await;
        assert!(mill.tokens["tokens"][19].is_u64(), "{}", mill.grinder.stderr());
        mill
    }

    async fn ask(&mut self, command: &str, answer: &str) -> Value {
        self.grinder.say(command).await;
        self.grinder.json(&[answer]).await
    }

    async fn assert_untouched(&mut self) {
        assert_eq!(self.ask("tokens", "tokens").await, self.tokens, "{}", self.grinder.stderr());
        for peer in &self.peers {
            assert!(!peer.process.stderr().contains("declaring"), "{}", peer.process.stderr());
        }
    }
}

#[tokio::test]
async fn a_member_whose_threads_are_overloaded_keeps_its_lease_and_refuses_calls() {
    let bed = Bed::real().await;
    let mut mill = Mill::start(&bed).await;
    bed.pod("caller").await;
    let mut caller = Process::start(bed.command("grinder", "caller").arg("caller").stdin(Stdio::piped()));
    let per_second = std::env::var("CALLS").unwrap_or("400".into());
    caller.say(&format!("load {per_second} 24")).await;
    let calls = caller.json(&["served"]).await;
    println!("measured: 16 s of {per_second} calls a second, of which the threads can take 200: {calls}");
    assert!(calls["served"].as_u64() > calls["failed"].as_u64() && calls["refused"] != 0, "{calls}");
    mill.ask("crowd 600 3", "crowd").await;
    mill.assert_untouched().await;
    assert_says(mill.grinder.stderr(), &["refusing messages as `Overloaded`"]);
}

#[tokio::test]
async fn blocked_threads_cost_no_lease_until_they_have_been_blocked_for_thirty_seconds() {
    let bed = Bed::real().await;
    let mut mill = Mill::start(&bed).await;
    for threads in [1, 2] {
        mill.ask(&format!("block {threads} 6"), "blocked").await;
        mill.assert_untouched().await;
    }
    assert_says(mill.grinder.stderr(), &["an actor has blocked its thread", "blocker-0"]);

    let began = Instant::now();
    mill.grinder.say("block 4 3600").await;
    mill.grinder.logs("giving up the member's lease").await;
    mill.peers[0].process.logs("declaring a member that has gone silent").await;
    println!("measured: {:.1?} until a member that is blocked for good is declared", began.elapsed());
    assert!(began.elapsed() > seconds(25));
}

#[tokio::test]
async fn a_member_with_no_file_descriptors_left_says_so_and_recovers() {
    let bed = Bed::real().await;
    let a = Counter::start(&bed, "a").await;
    let limit = |files: &str| {
        let arguments = [format!("--pid={}", a.process.id()), format!("--nofile={files}:")];
        assert!(std::process::Command::new("prlimit").args(arguments).status().unwrap().success());
    };
    let port = bed.record("a").await["port"].as_u64().unwrap() as u16;
    // The probes reuse the connection that is open by now.
    limit("3");
    let _dialer = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    eventually(PATIENCE, async || {
        let (status, text) = a.get("/readyz").await;
        ensure(status == 503 && text.contains("cannot accept links: Too many open files"), text)
    })
    .await;
    limit("1024");
    a.ready().await;
}
