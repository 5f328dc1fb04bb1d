//! The ownership actor panics halfway through a change.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use ractor_kube::local::Fault;
use tokio::sync::Notify;
use tracing::{Event, Subscriber, field::Field};
use tracing_subscriber::{Layer, layer::Context, prelude::*};

use crate::{losses::Reports, *};

/// Panics in the first member that declares a peer. That member logs the declaration after it has used up the read
/// of the peer's pod, and before it has given the peer up.
#[derive(Clone, Default)]
struct Trap {
    has_sprung: Arc<AtomicBool>,
    sprung: Arc<Notify>,
}

impl<S: Subscriber> Layer<S> for Trap {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| text.push_str(&format!("{value:?}")));
        if text.contains("declaring a member") && !self.has_sprung.swap(true, SeqCst) {
            self.sprung.notify_one();
            panic!("a bug in ownership");
        }
    }
}

async fn token(caller: &Cluster, identity: &str) -> u64 {
    caller.entity(PROBE, identity).timeout(seconds(30)).call(Order::Token).await.unwrap().parse().unwrap()
}

/// One of `N` hosts goes silent, and one of the others panics while it declares the silent host.
async fn panic_among<const N: usize>() {
    let _warnings_stay_on = Reports::capture();
    let trap = Trap::default();
    let _guard = tracing::subscriber::set_default(tracing_subscriber::registry().with(trap.clone()));
    let fixture = Fixture::default();
    let hosts: [(Pod, Cluster); N] = fixture.hosts().await;
    let identities: Vec<String> = hosts.iter().map(|(_, host)| owned_by(host, "e")).collect();
    let caller = &hosts[1].1;
    let mut before: Vec<u64> = Vec::new();
    for identity in &identities {
        before.push(token(caller, identity).await);
    }

    let silent = &hosts[0].0;
    silent.break_api(Fault::Down);
    fixture.kubernetes.partition([silent]);
    tokio::time::timeout(seconds(30), trap.sprung.notified()).await.unwrap();
    sleep(millis(1)).await;
    let killed: Vec<usize> = (1..N).filter(|index| fixture.running(&identities[*index]).is_empty()).collect();
    let [panicked] = killed[..] else { panic!("the entities of the hosts {killed:?} were killed") };
    assert_eq!(fixture.journal.lock().unwrap().orderly_stops, 0);

    // The host takes part again, and no healthy host has lost an entity.
    sleep(seconds(20)).await;
    for (index, identity) in identities.iter().enumerate() {
        let after = token(caller, identity).await;
        if index == 0 || index == panicked {
            assert!(after > before[index], "{identity}");
        } else {
            assert_eq!(after, before[index], "{identity}");
        }
    }
    let host = &hosts[panicked].1;
    assert_eq!(fixture.running(&identities[panicked]), [host.id().unwrap()]);
    host.stand_aside().await.unwrap();
    host.leave().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_panic_kills_the_members_actors_at_once_and_the_member_begins_a_new_run() {
    panic_among::<4>().await;
}

#[tokio::test(start_paused = true)]
async fn a_sole_survivor_that_panics_still_takes_over() {
    panic_among::<2>().await;
}
