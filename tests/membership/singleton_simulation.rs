//! Real candidates under pauses, clock drift, lost replies and outages.
//!
//! Each has a runtime of its own, and so its own clock. The test runs them in turn, a slice at a time.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use ractor_kube::{Error, local::Fault};
use tokio::{runtime::Runtime, task::JoinHandle, time::sleep};

use crate::{support::*, *};

const SLICE: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Ledger {
    /// The node and token of each actor that exists.
    alive: Vec<(usize, u64)>,
    /// A frozen process cannot stop its actor. It only has to handle nothing more.
    frozen: [bool; 3],
    /// With a mesh, a member without its lease keeps its actor, suspended. It too may handle nothing more.
    can_suspend: bool,
    /// The slices since each node's actor last ran. Its timer fires in one of any two.
    silence: [u32; 3],
    newest: u64,
    handled: u64,
    violations: Vec<String>,
}

impl Ledger {
    fn is_running(&self, node: usize) -> bool {
        let is_suspended = self.can_suspend && self.silence[node] > 2;
        !self.frozen[node] && !is_suspended
    }
}

struct Worker(Arc<Mutex<Ledger>>, usize, u64);

impl Actor for Worker {
    type Msg = Event;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Event>, (): ()) -> Result<(), ActorProcessingErr> {
        let ledger = &mut *self.0.lock().unwrap();
        let token = self.2;
        if token <= ledger.newest || ledger.alive.iter().any(|(node, _)| ledger.is_running(*node)) {
            ledger
                .violations
                .push(format!("{token} began after {} beside {:?}", ledger.newest, ledger.alive));
        }
        (ledger.newest, ledger.silence[self.1]) = (token, 0);
        ledger.alive.push((self.1, token));
        myself.send_interval(SLICE, || Event::Synced);
        Ok(())
    }

    async fn handle(&self, _: ActorRef<Event>, _: Event, (): &mut ()) -> Result<(), ActorProcessingErr> {
        let mut ledger = self.0.lock().unwrap();
        ledger.handled += 1;
        ledger.silence[self.1] = 0;
        if self.2 != ledger.newest {
            ledger.violations.push(format!("{} handled a message after its term", self.2));
        }
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<Event>, (): &mut ()) -> Result<(), ActorProcessingErr> {
        let mut ledger = self.0.lock().unwrap();
        if self.2 != ledger.newest {
            ledger.violations.push(format!("{} ran post_stop after its term", self.2));
        }
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.lock().unwrap().alive.retain(|(_, token)| *token != self.2);
    }
}

struct Node {
    pod: Pod,
    member: JoinHandle<Result<Cluster, Error>>,
    runtime: Runtime,
    /// How fast its clock runs.
    rate: f64,
    /// The slices that it has yet to sleep through, and those that it has.
    pause: (u32, u32),
}

#[test]
fn no_two_terms_overlap() {
    for_each_seed(40, simulate);
}

fn simulate(random: &mut Rng) {
    let kubernetes = Kubernetes::new();
    let ledger = Arc::<Mutex<Ledger>>::default();
    // With a mesh, a term also ends when its holder is declared down.
    let meshed = cfg!(feature = "cluster") && random.u8(..3) == 0;
    ledger.lock().unwrap().can_suspend = meshed;
    let member = |pod: &Pod| match meshed {
        #[cfg(feature = "cluster")]
        true => member(pod).mesh("secret"),
        _ => member(pod),
    };
    let candidate = |runtime: &Runtime, pod: &Pod, index: usize| {
        let _context = runtime.enter();
        let ledger = ledger.clone();
        runtime.spawn(
            member(pod).singleton("s", move |term| (Worker(ledger.clone(), index, term.token()), ())).join(),
        )
    };
    let mut nodes = [0, 1, 2].map(|index| {
        let runtime = paused_runtime();
        let pod = kubernetes.add_pod(&format!("p{index}"));
        Node {
            member: candidate(&runtime, &pod, index),
            pod,
            runtime,
            rate: 0.92 + 0.16 * random.f64(),
            pause: (0, 0),
        }
    });
    for round in 0..41 {
        let holder = ledger.lock().unwrap().alive.last().map(|(node, _)| *node);
        let index = holder.filter(|_| random.u8(..4) > 0).unwrap_or(random.usize(..3));
        let late = Fault::LateWrites(millis(random.u64(..2) * random.u64(..15_000)));
        let node = &mut nodes[index];
        let fault = random.choice([Fault::Down, Fault::Silent, late, late]).unwrap();
        match random.u8(..8) {
            _ if round == 40 => {
                kubernetes.repair_api();
                // A join may have given up during an outage, and its container is then restarted.
                for (index, node) in nodes.iter_mut().enumerate() {
                    if node.member.is_finished() {
                        let joined = node.runtime.block_on(&mut node.member).unwrap();
                        node.member = match joined {
                            Ok(cluster) => node.runtime.spawn(async { Ok(cluster) }),
                            Err(_) => candidate(&node.runtime, &node.pod, index),
                        };
                    }
                }
            }
            0 | 1 => node.pause.0 = random.u32(1..200),
            2 | 3 => node.pod.break_api(fault),
            4 => kubernetes.break_api(fault),
            5 if node.pause == (0, 0) => {
                node.runtime.block_on(node.pod.crash());
                node.pod.restart();
                node.member = candidate(&node.runtime, &node.pod, index);
            }
            _ => kubernetes.repair_api(),
        }
        for _ in 0..if round == 40 { 700 } else { random.u32(1..120) } {
            nodes.iter_mut().enumerate().for_each(|(index, node)| node.run(index, &ledger));
        }
    }
    let (violations, alive, handled) = {
        let ledger = ledger.lock().unwrap();
        (ledger.violations.clone(), ledger.alive.len(), ledger.handled)
    };
    assert_eq!(violations, [""; 0]);
    assert!(alive == 1 && handled > 0, "no term runs once the faults are over");
}

impl Node {
    fn run(&mut self, index: usize, ledger: &Mutex<Ledger>) {
        ledger.lock().unwrap().silence[index] += 1;
        if self.pause.0 > 0 {
            self.pause = (self.pause.0 - 1, self.pause.1 + 1);
            ledger.lock().unwrap().frozen[index] = true;
            return;
        }
        let slice = SLICE.mul_f64(self.rate);
        let missed = std::mem::take(&mut self.pause.1);
        self.runtime.block_on(async {
            tokio::time::advance(slice * missed).await;
            sleep(slice).await;
        });
        ledger.lock().unwrap().frozen[index] = false;
    }
}
