//! Real members under a seeded mix of churn and faults.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use fastrand::Rng;
use ractor_kube::{Member, Status, local::Fault};
use tokio::{
    task::{LocalSet, spawn_local},
    time::sleep,
};

use crate::{support::*, *};

const SLOTS: usize = 4;

/// One pod name, and what the test knows to be true of it.
struct Slot {
    pod: Pod,
    ready: bool,
    /// Counts processes, so that the end of a slow join or leave can tell that it is out of date.
    process: u32,
    busy: bool,
    healthy: Option<(Cluster, String)>,
}

#[derive(Default)]
struct World {
    slots: Vec<Slot>,
    /// The ids that have left with success, and so may have no record.
    departed: BTreeSet<String>,
    /// What each member has been told.
    told: BTreeMap<String, BTreeMap<String, Member>>,
    /// Members whose pods were taken from under them.
    zombies: Vec<Cluster>,
    violations: Vec<String>,
}

type Shared = Rc<RefCell<World>>;

#[test]
fn every_view_is_right_through_churn_and_faults() {
    for_each_seed(200, |random| LocalSet::new().block_on(&paused_runtime(), simulate(random)));
}

async fn simulate(random: &mut Rng) {
    let kubernetes = Kubernetes::new();
    let world = Shared::default();
    for index in 0..SLOTS {
        let pod = kubernetes.add_pod(&format!("p{index}"));
        world.borrow_mut().slots.push(Slot { pod, ready: true, process: 0, busy: false, healthy: None });
        spawn_local(start(world.clone(), index));
    }
    for _ in 0..40 {
        let longest = random.choice([2, 300, 3000, 15_000]).unwrap();
        sleep(millis(random.u64(..longest))).await;
        step(&kubernetes, &world, random).await;
    }
    kubernetes.repair_api();
    // Long enough for every late write, grace period, silent watch and backoff.
    sleep(seconds(90)).await;
    for index in 0..SLOTS {
        let name = format!("p{index}");
        let departed = world.borrow().departed.clone();
        let record = record(&kubernetes, &name).await.unwrap_or_default();
        assert!(
            !departed.iter().any(|id| record.contains(&format!("\"{id}\""))),
            "outlived a leave: {record}"
        );
    }

    let world = world.borrow();
    assert_eq!(world.violations, [""; 0]);
    let healthy = || world.slots.iter().filter_map(|slot| Some((slot, slot.healthy.as_ref()?)));
    let status = |slot: &Slot| if slot.ready { Status::Up } else { Status::NotReady };
    let truth: BTreeMap<_, _> =
        healthy().map(|(slot, (it, kind))| (it.id().unwrap(), (status(slot), kind))).collect();
    for (_, (cluster, _)) in healthy() {
        let topology = cluster.topology();
        let view: BTreeMap<_, _> =
            topology.members().map(|it| (it.id(), (it.status(), &it.kinds()[0]))).collect();
        assert_eq!(view, truth, "the view of {cluster:?}");
        assert!(!topology.is_stale() && topology.members().eq(world.told[cluster.id().unwrap()].values()));
    }
    assert!(world.zombies.iter().all(|zombie| !zombie.health().is_live()), "a member outlived its pod");
}

async fn step(kubernetes: &Kubernetes, world: &Shared, random: &mut Rng) {
    let index = random.usize(..SLOTS);
    let pod = world.borrow().slots[index].pod.clone();
    let faults = [
        Fault::Down,
        Fault::Silent,
        Fault::Status(500),
        Fault::Status(429),
        Fault::Status(404),
        Fault::Status(403),
    ];
    let late = Fault::LateWrites(millis(random.u64(..2) * random.u64(..30_000)));
    let fault = if random.bool() { late } else { random.choice(faults).unwrap() };
    match random.u8(..16) {
        0..=2 => drop(spawn_local(start(world.clone(), index))),
        3 | 4 => drop(spawn_local(leave(world.clone(), index))),
        5 => exit(world, index).await,
        6 => {
            match end_process(world, index) {
                Some(member) => world.borrow_mut().zombies.push(member),
                // A join that is still under way would take the next pod of this name for its own.
                None => pod.crash().await,
            }
            if random.bool() {
                pod.terminate(seconds(3));
                sleep(seconds(random.u64(..6))).await;
            }
            let slot = &mut world.borrow_mut().slots[index];
            (slot.pod, slot.ready, slot.busy) = (kubernetes.add_pod_at(pod.name(), pod.ip()), true, false);
        }
        7 => {
            let slot = &mut world.borrow_mut().slots[index];
            slot.ready = !slot.ready;
            pod.set_ready(slot.ready);
        }
        8 | 9 => {
            if let Some((cluster, kind)) = &mut world.borrow_mut().slots[index].healthy {
                *kind = format!("k{}", random.u8(..2));
                // The change is made at the first poll, and goes on without its caller.
                futures::FutureExt::now_or_never(cluster.set_kinds([kind.clone()]));
            }
        }
        10 => kubernetes.break_api(fault),
        11 => pod.break_api(fault),
        12 => kubernetes.expire_watches(),
        _ => kubernetes.repair_api(),
    }
}

fn end_process(world: &Shared, index: usize) -> Option<Cluster> {
    let slot = &mut world.borrow_mut().slots[index];
    (slot.process, slot.busy) = (slot.process + 1, true);
    slot.healthy.take().map(|(cluster, _)| cluster)
}

/// The process ends, and the kubelet starts the container again.
async fn exit(world: &Shared, index: usize) {
    let _member = end_process(world, index);
    let pod = world.borrow().slots[index].pod.clone();
    pod.crash().await;
    pod.restart();
    world.borrow_mut().slots[index].busy = false;
}

async fn start(world: Shared, index: usize) {
    let (pod, process) = {
        let slot = &mut world.borrow_mut().slots[index];
        if slot.healthy.is_some() || std::mem::replace(&mut slot.busy, true) {
            return;
        }
        (slot.pod.clone(), slot.process)
    };
    let joined = Cluster::builder("shop").kind("k0").local(&pod).join().await;
    if world.borrow().slots[index].process != process {
        return;
    }
    let Ok(cluster) = joined else { return exit(&world, index).await };
    spawn_local(listen(world.clone(), cluster.id().unwrap().into(), cluster.events()));
    let slot = &mut world.borrow_mut().slots[index];
    (slot.healthy, slot.busy) = (Some((cluster, "k0".into())), false);
}

async fn leave(world: Shared, index: usize) {
    if world.borrow().slots[index].healthy.is_none() {
        return;
    }
    let cluster = end_process(&world, index).unwrap();
    let process = world.borrow().slots[index].process;
    let left = cluster.leave().await;
    if world.borrow().slots[index].process != process {
        return;
    } else if left.is_err() {
        return exit(&world, index).await;
    }
    let mut world = world.borrow_mut();
    world.departed.insert(cluster.id().unwrap().into());
    world.slots[index].busy = false;
}

async fn listen(world: Shared, me: String, mut events: ractor_kube::Events) {
    let mut gone = BTreeSet::new();
    while let Some(event) = events.recv().await {
        let world = &mut *world.borrow_mut();
        let told = world.told.entry(me.clone()).or_default();
        let healthy =
            |id: &str| world.slots.iter().flat_map(|slot| &slot.healthy).any(|(it, _)| it.id() == Some(id));
        let in_order = match event.clone() {
            Event::Joined(it) => !gone.contains(it.id()) && told.insert(it.id().into(), it).is_none(),
            Event::Changed(it) => told.insert(it.id().into(), it.clone()).is_some_and(|old| old != it),
            Event::Left(it, _) => {
                told.remove(it.id()).is_some() && gone.insert(it.id().to_owned()) && !healthy(it.id())
            }
            Event::Evicted => !healthy(&me),
            _ => true,
        };
        if !in_order {
            world.violations.push(format!("{me} was wrongly told: {event}"));
        }
    }
}
