//! A flood of large casts under a cap on memory, and 200,000 entities that go idle or leave together.

use integration::{Bed, Server};

use crate::subject::Subject;

/// For the heap and the stacks together.
const CAP_MIB: u64 = 256;

async fn pair(bed: &Bed) -> (Subject, Subject) {
    bed.pod("a").await;
    bed.pod("b").await;
    let mut a = Subject::start(&mut bed.command("host", "a"));
    let mut b = Subject::start(&mut bed.command("host", "b"));
    tokio::join!(a.line(""), b.line(""));
    (a, b)
}

pub async fn measure() {
    let server = Server::start("").await;
    let (host, mut caller) = pair(&Bed::on(&server).await).await;
    let cap = [format!("--pid={}", host.id()), format!("--data={}", CAP_MIB << 20)];
    assert!(std::process::Command::new("prlimit").args(cap).status().unwrap().success());
    let accepted = caller.ask("flood").await;
    let peak = host.peak_memory();
    println!(
        "4,000 casts of 4 MiB to a slow entity, capped at {CAP_MIB} MiB: {accepted} accepted, {peak:.0} MiB at the peak"
    );
    drop((host, caller));

    let (mut host, peer) = pair(&Bed::on(&server).await).await;
    let slowest = host.ask("idle").await;
    let stops = host.ask("stops").await;
    println!(
        "{stops} entities go idle together and run post_stop: the slowest other call took {slowest:.2} s"
    );
    drop((host, peer));

    let (mut leaver, mut successor) = pair(&Bed::on(&server).await).await;
    let count = leaver.ask("fill").await;
    let (slowest, time) = tokio::join!(successor.ask("probe"), leaver.ask("leave"));
    let stops = leaver.ask("stops").await;
    let killed = leaver.ask("killed").await;
    println!(
        "a member with {count} entities leaves in {time:.2} s: {stops} ran post_stop, and {killed} were killed"
    );
    println!("the slowest call to one of them took {slowest:.2} s");
}
