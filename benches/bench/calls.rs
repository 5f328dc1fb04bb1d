//! Remote calls beside Erlang and bare ractor_cluster, and what entities cost in memory.

use std::path::Path;

use integration::{Bed, Server, free_port};
use tokio::process::Command;

use crate::{
    percentile, ratio,
    subject::{Subject, warm_memory},
};

const ROUNDS: usize = 5;
const WAYS: [&str; 4] = ["entity", "erlang", "erlang-tls", "bare"];
/// A title, a command for `benches/caller.rs`, and whether the 99th percentile follows.
const ROWS: [(&str, &str, bool); 6] = [
    ("One call at a time, 8 bytes", "one 1 5000 8", true),
    ("One call at a time, 1 KiB", "one 1 5000 1024", true),
    ("One call at a time, 64 KiB", "one 1 1000 65536", true),
    ("256 in flight, 8 bytes", "one 256 200 8", false),
    ("256 in flight, 1 KiB", "one 256 200 1024", false),
    ("256 in flight, 64 KiB", "one 256 10 65536", false),
];
const FIRST_CALLS: &str = "new 100 1000 8";
const ENTITIES: f64 = 100_000.0;

async fn started(command: &mut Command) -> Subject {
    let mut subject = Subject::start(command);
    subject.line("").await;
    subject
}

/// A host and its caller.
async fn pair(server: &Server, way: &str) -> [Subject; 2] {
    let bed = Bed::on(server).await;
    let port = free_port().to_string();
    let mut pair = Vec::new();
    for role in ["host", "caller"] {
        bed.pod(role).await;
        let mut command = match way {
            "erlang" => erlang(role, &port, None),
            "erlang-tls" => erlang(role, &port, Some(&server.directory)),
            _ => bed.command("caller", role),
        };
        pair.push(started(command.args([&format!("{way}-{role}"), &port])).await);
    }
    pair.try_into().ok().unwrap()
}

/// It needs no epmd, and only the host listens, on loopback.
fn erlang(role: &str, port: &str, tls_files: Option<&Path>) -> Command {
    let mut command = Command::new("erl");
    if let Some(directory) = tls_files {
        command.args(["-proto_dist", "inet_tls", "-ssl_dist_opt", "client_verify", "verify_none"]);
        command.arg("server_certfile").arg(directory.join("tls.crt"));
        command.arg("server_keyfile").arg(directory.join("tls.key"));
    }
    command.arg("-pa").arg(integration::program("echo.beam").parent().unwrap());
    command.args([
        "-noshell",
        "-name",
        &format!("{role}@127.0.0.1"),
        "-setcookie",
        "secret",
        "-start_epmd",
        "false",
    ]);
    command.args(["-erl_epmd_port", port, "-dist_listen", &(role == "host").to_string()]);
    command.args(["-kernel", "inet_dist_use_interface", "{127,0,0,1}", "-s", "echo", role, "-extra"]);
    command
}

fn print_row(title: &str, samples: &[Vec<f64>]) {
    let medians: Vec<f64> = samples.iter().map(|it| percentile(it.clone(), 50) * 1e6).collect();
    let cell = |index: usize| medians.get(index).map(|theirs| ratio(medians[0], *theirs)).unwrap_or_default();
    println!("| {title} | {} | {} | {} |", cell(1), cell(2), cell(3));
}

pub async fn measure() {
    let server = Server::start("").await;
    let mut pairs: Vec<[Subject; 2]> = Vec::new();
    for way in WAYS {
        pairs.push(pair(&server, way).await);
    }
    println!(
        "\n| µs for each call | Against Erlang | Against Erlang with TLS | Against bare ractor_cluster |\n|---|---|---|---|"
    );
    for (title, command, has_tail) in ROWS {
        let [mut means, mut tails]: [[Vec<f64>; WAYS.len()]; 2] = Default::default();
        for index in (0..WAYS.len()).cycle().take(WAYS.len() * ROUNDS) {
            means[index].push(pairs[index][1].ask(command).await);
            tails[index].push(pairs[index][1].ask("slowest").await);
        }
        print_row(title, &means);
        if has_tail {
            print_row("Its 99th percentile", &tails);
        }
    }
    drop(pairs);

    // New processes each time, because a larger heap costs more.
    let [mut times, mut memory]: [[Vec<f64>; 3]; 2] = Default::default();
    for (index, way) in WAYS[..3].iter().enumerate().cycle().take(3 * ROUNDS) {
        let [host, mut caller] = pair(&server, way).await;
        let before = [host.peak_memory(), caller.peak_memory()];
        warm_memory(4096);
        times[index].push(caller.ask(FIRST_CALLS).await);
        memory[index] = vec![host.peak_memory() - before[0], caller.peak_memory() - before[1]];
    }
    print_row("First calls to new entities, 100 in flight", &times);
    let [mut bare, _] = pair(&server, "bare").await;
    let before = bare.peak_memory();
    let kib = |mib: f64| mib * 1024.0 / ENTITIES;
    warm_memory(4096);
    let spawn = bare.ask(&format!("spawn {ENTITIES}")).await;
    println!(
        "\nan idle entity against a bare actor, KiB: {}",
        ratio(kib(memory[0][0]), kib(bare.peak_memory() - before))
    );
    println!(
        "a gen_server takes {:.1} KiB, and ractor {:.1} µs to start a bare actor",
        kib(memory[1][0]),
        spawn * 1e6
    );
    println!("{ENTITIES} entities add {:.2} MiB to a peer that calls them all", memory[0][1]);

    let [host, mut caller] = pair(&server, "entity").await;
    let before = caller.peak_memory();
    integration::freeze(host.id()).await;
    let failed = caller.ask("frozen").await;
    println!(
        "{failed} failed calls to a frozen owner add {:.2} MiB to the caller",
        caller.peak_memory() - before
    );
}
