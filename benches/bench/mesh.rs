//! What a mesh costs as it grows, beside that of release 2.

use std::time::{Duration, Instant};

use integration::Server;
use tokio::time::sleep;

use crate::{fleet::Fleet, percentile, plot, subject};

const SIZES: [usize; 5] = [3, 10, 25, 50, 100];
const SETTLE: Duration = Duration::from_secs(3);
const IDLE: Duration = Duration::from_secs(9);
const CHANGES: usize = 6;
const ACTIVATIONS: usize = 5000;
const ROUNDS: usize = 9;

#[derive(Clone, Copy, Debug)]
struct Cost {
    /// Milliseconds a second, for each member.
    idle: f64,
    /// Bytes on each direction of a link.
    change: f64,
    /// Microseconds.
    activation: f64,
}

async fn measure_size(fleet: &mut Fleet, size: usize) -> Cost {
    fleet.grow(size, 10).await;
    fleet.members[0].1.ask("all").await;
    sleep(SETTLE).await;
    let sample = |fleet: &Fleet| (fleet.received(), Instant::now());
    let (bytes, began) = sample(fleet);
    let cpu = fleet.cpu();
    sleep(IDLE).await;
    let idle = (fleet.cpu() - cpu) / began.elapsed().as_secs_f64() / size as f64 * 1e3;

    // One member stands aside and comes back, so that no link is made. What idle links carry meanwhile is taken off.
    let (before, since) = sample(fleet);
    let idle_rate = (before - bytes) / (since - began).as_secs_f64();
    for round in 0..CHANGES {
        fleet.members[1].1.ask(["stand-aside", "come-back"][round % 2]).await;
        fleet.agree(size - 1 + round % 2).await;
        sleep(IDLE / CHANGES as u32).await;
    }
    let (after, until) = sample(fleet);
    let calls = fleet.members[0].1.ask("all").await;
    assert!(calls < 5.0, "the members did not agree after the changes");
    let change =
        (after - before - idle_rate * (until - since).as_secs_f64()) / (CHANGES * size * (size - 1)) as f64;

    let [activation] = activations([fleet]).await;
    Cost { idle, change, activation }
}

/// The microseconds of CPU for an activation in each fleet. They take turns, to share the machine's noise.
async fn activations<const N: usize>(mut fleets: [&mut Fleet; N]) -> [f64; N] {
    // A new process each time, because a larger heap costs more. It is gone before the next size.
    for fleet in &mut fleets {
        fleet.grow(fleet.members.len() + 1, 1).await;
    }
    sleep(SETTLE).await;
    let mut samples: [Vec<f64>; N] = std::array::from_fn(|_| Vec::new());
    for index in (0..N).cycle().take(N * ROUNDS) {
        let (_, host) = fleets[index].members.last_mut().unwrap();
        host.ask(&format!("choose {ACTIVATIONS}")).await;
        subject::warm_memory(512);
        let before = host.cpu();
        host.ask("start").await;
        samples[index].push((host.cpu() - before) / ACTIVATIONS as f64 * 1e6);
    }
    for fleet in fleets {
        let (pod, mut host) = fleet.members.pop().unwrap();
        host.ask("leave").await;
        fleet.bed.delete(&pod, 0).await;
    }
    samples.map(|samples| percentile(samples, 50))
}

pub async fn measure() {
    let mut costs: [Vec<(usize, Cost)>; 2] = Default::default();
    for (program, costs) in ["mesh-node", "release-2/node"].into_iter().zip(&mut costs) {
        let server = Server::start("").await;
        let mut fleet = Fleet::new(&server, program).await;
        for size in SIZES {
            let cost = measure_size(&mut fleet, size).await;
            eprintln!("{program}, {size} members: {cost:.1?}");
            costs.push((size, cost));
        }
        let mut few = Fleet::new(&server, program).await;
        few.grow(SIZES[0], 10).await;
        let [in_many, in_few] = activations([&mut fleet, &mut few]).await;
        let size = fleet.members.len();
        let growth = crate::ratio(in_many, in_few);
        println!("{program}: an activation with {size} peers against {}, CPU µs: {growth}", SIZES[0]);
    }
    let measures: [plot::Measure<Cost>; 3] = [
        ("Idle CPU of a member, ms a second", |it| it.idle),
        ("A change of the view, bytes on a link", |it| it.change),
        ("An activation, CPU µs", |it| it.activation),
    ];
    println!("\n| Members | {} |\n|---|---|---|---|", measures.map(|(title, _)| title).join(" | "));
    for ((size, ours), (_, theirs)) in costs[0].iter().zip(&costs[1]) {
        let cell = |(_, of): plot::Measure<Cost>| crate::ratio(of(*ours), of(*theirs));
        println!("| {size} | {} |", measures.map(cell).join(" | "));
    }
    plot::save("docs/performance-mesh.svg", "release 2", &measures, &costs);
}
