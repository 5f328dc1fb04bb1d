//! Remote calls beside bare ractor_cluster, and what entities cost a peer.

use integration::{Bed, Server, free_port};

use crate::{percentile, subject::Subject};

const ROUNDS: usize = 7;

pub async fn measure() {
    let server = Server::start("").await;
    let (bed, port) = (Bed::on(&server).await, free_port().to_string());
    let start = async |role: &str| {
        bed.pod(role).await;
        let mut subject = Subject::start(bed.command("caller", role).args([role, &port]));
        subject.line("").await;
        subject
    };
    let (host, mut caller) = (start("entity-host").await, start("entity-caller").await);
    let (_bare_host, mut bare_caller) = (start("bare-host").await, start("bare-caller").await);

    let (before, host_before) = (caller.peak_memory(), host.peak_memory());
    caller.ask("activate").await;
    let (added, on_host) = (caller.peak_memory() - before, host.peak_memory() - host_before);
    println!("100,000 entities add {added:.2} MiB to a peer, and {on_host:.0} MiB to their host");

    let mut compare = async |command: &str| {
        let (mut ours, mut bare): (Vec<f64>, Vec<f64>) = Default::default();
        for _ in 0..ROUNDS {
            ours.push(caller.ask(command).await);
            bare.push(bare_caller.ask(command).await);
        }
        (percentile(ours, 50), percentile(bare, 50))
    };
    let (ours, bare) = compare("latency").await;
    println!("one call at a time: {:.1} / {:.1} µs = {:.2}", ours * 1e6, bare * 1e6, ours / bare);
    let (ours, bare) = compare("throughput").await;
    println!("256 in flight: {:.0} / {:.0} calls a second = {:.2}", 1.0 / ours, 1.0 / bare, bare / ours);

    let before = caller.peak_memory();
    integration::freeze(host.id()).await;
    let failed = caller.ask("frozen").await;
    println!(
        "{failed} failed calls to a frozen owner add {:.2} MiB to the caller",
        caller.peak_memory() - before
    );
}
