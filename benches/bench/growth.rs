//! What encrypted links and the features of release 3 cost a large mesh, beside a mesh of release 2.

use std::time::{Duration, Instant};

use integration::Server;
use tokio::time::sleep;

use crate::{fleet::Fleet, percentile, ratio};

const PROGRAMS: [&str; 2] = ["mesh-node", "release-2/node"];
const SETTLE: Duration = Duration::from_secs(5);
/// Longer than the time between two watches, and between two probes.
const IDLE: Duration = Duration::from_secs(60);
const ROUNDS: usize = 3;

/// Both meshes idle at the same time, so that they share the machine's noise.
pub async fn measure_idle() {
    const MEMBERS: usize = 50;
    let server = Server::start("").await;
    let mut fleets: Vec<Fleet> = Vec::new();
    for program in PROGRAMS {
        let fleet: &mut Fleet = fleets.push_mut(Fleet::new(&server, program).await);
        fleet.grow(MEMBERS, 10).await;
        fleet.members[0].1.ask("all").await;
    }
    sleep(SETTLE).await;
    let before: Vec<f64> = fleets.iter().map(Fleet::cpu).collect();
    sleep(IDLE).await;
    let [ours, theirs]: [f64; 2] =
        [0, 1].map(|index| (fleets[index].cpu() - before[index]) / IDLE.as_secs_f64() / MEMBERS as f64 * 1e3);
    println!("idle CPU of a member among {MEMBERS} against release 2, ms a second: {}", ratio(ours, theirs));
}

pub async fn measure_link_up() {
    const MEMBERS: usize = 100;
    let mut times: [Vec<f64>; 2] = Default::default();
    for index in [0, 1].repeat(ROUNDS) {
        let server = Server::start("").await;
        let mut fleet = Fleet::new(&server, PROGRAMS[index]).await;
        let began = Instant::now();
        fleet.grow(MEMBERS, 10).await;
        times[index].push(began.elapsed().as_secs_f64());
        eprintln!("{}: {:.1?}", PROGRAMS[index], began.elapsed());
    }
    let [ours, theirs]: [f64; 2] = times.map(|times| percentile(times, 50));
    println!("seconds until {MEMBERS} members are linked, against release 2: {}", ratio(ours, theirs));
}
