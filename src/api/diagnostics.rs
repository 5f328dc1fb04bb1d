//! Tells operators what only this member knows: why it cannot link, and how much it has queued.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    Member, Status,
    entity::MemberContext,
    membership::{Aside, Seed, Unlinked},
    provider::Registrar,
    runtime::{Condition, Mandate},
};

const LOOK: Duration = Duration::from_secs(1);
/// Causes that keep changing cost no more than one write in this time.
const REST: Duration = Duration::from_secs(4);
/// So many writes go without a rest, because one fault's causes come in as each dial ends.
const BURST: u32 = 3;
/// A few names show what is wrong as well as all of them do.
const MOST_UNLINKED: usize = 8;
const SAMPLE: Duration = Duration::from_secs(2);

/// Keeps the causes in the record while the member stands aside for its links. If every member wrote
/// them, one dead peer would cost a write from each.
pub(super) async fn record_link_faults(
    member: Arc<MemberContext>,
    registrar: Arc<Registrar>,
    mandates: watch::Receiver<Mandate>,
) {
    let is_shut_out =
        |it: &Mandate| matches!(it.condition, Condition::Aside(Aside::Starting | Aside::Unreachable));
    let (mut written, mut rested) = (registrar.record().unlinked, Instant::now());
    loop {
        sleep(LOOK).await;
        let (topology, is_aside) = (member.topology.current(), is_shut_out(&mandates.borrow()));
        let is_wanted = |peer: &&Member| is_aside && !matches!(peer.status(), Status::Leaving | Status::Down);
        let fault = |peer: &Member| {
            Some(Unlinked { member: Seed::of(peer.id()), cause: member.links.fault(peer.id())? })
        };
        let unlinked: Vec<Unlinked> =
            topology.members().filter(is_wanted).filter_map(fault).take(MOST_UNLINKED).collect();
        if unlinked != written && !member.lifecycle.is_ending() {
            written.clone_from(&unlinked);
            // The registrar logs a failure, and tries again.
            let _ = registrar.amend(|record| record.unlinked = unlinked).await;
            rested = rested.max(Instant::now()) + REST;
            sleep((rested - Instant::now()).saturating_sub(BURST * REST)).await;
        }
    }
}

/// These change with every message, so they are sampled and not counted.
pub(super) async fn sample_queues(member: Arc<MemberContext>) {
    let gauge = |queue: &'static str| metrics::gauge!("ractor_kube_queued_bytes", "cluster" => member.cluster.clone(), "queue" => queue);
    loop {
        gauge("actors").set(member.budget.bytes() as f64);
        gauge("links").set(member.links.all().iter().map(|link| link.queued()).sum::<usize>() as f64);
        sleep(SAMPLE).await;
    }
}
