//! Tells operators what only this member knows: why it cannot link, and how much it has queued.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    Member, Status,
    host::MemberContext,
    membership::{Aside, MemberKey, Unlinked},
    provider::Registrar,
    runtime::{Condition, ServingState},
};

const LOOK: Duration = Duration::from_secs(1);
/// Link faults that keep changing cause at most one write to the record in this time.
const REST: Duration = Duration::from_secs(4);
/// How many writes may follow each other without that delay. One fault's causes arrive one by one, as each dial
/// ends.
const BURST: u32 = 3;
/// How many unlinked peers the record names. A few names show what is wrong as well as the full list would.
const MOST_UNLINKED: usize = 8;
const SAMPLE: Duration = Duration::from_secs(2);

/// Writes the causes of failed links to the record, but only while this member stands aside because of its links.
/// If every member wrote its causes, one dead peer would cost a write from each member.
pub(super) async fn record_link_faults(
    member: Arc<MemberContext>,
    registrar: Arc<Registrar>,
    serving_states: watch::Receiver<ServingState>,
) {
    let is_shut_out = |serving: &ServingState| {
        matches!(serving.condition, Condition::Aside(Aside::Starting | Aside::Unreachable))
    };
    let mut written = registrar.record().unlinked;
    let mut rested = Instant::now();
    loop {
        sleep(LOOK).await;
        let topology = member.topology.current();
        let is_aside = is_shut_out(&serving_states.borrow());
        let is_wanted = |peer: &&Member| is_aside && !matches!(peer.status(), Status::Leaving | Status::Down);
        let fault = |peer: &Member| {
            Some(Unlinked { member: MemberKey::of(peer.id()), cause: member.links.fault(peer.id())? })
        };
        let unlinked: Vec<Unlinked> =
            topology.members().filter(is_wanted).filter_map(fault).take(MOST_UNLINKED).collect();
        if unlinked != written && !member.shutdown.is_ending() {
            written.clone_from(&unlinked);
            // The registrar logs a failure, and tries again.
            let _ = registrar.amend(|record| record.unlinked = unlinked).await;
            rested = rested.max(Instant::now()) + REST;
            sleep((rested - Instant::now()).saturating_sub(BURST * REST)).await;
        }
    }
}

/// The sizes of the queues change with every message, so the gauges are sampled and not updated on each change.
pub(super) async fn sample_queues(member: Arc<MemberContext>) {
    let gauge = |queue: &'static str| metrics::gauge!("ractor_kube_queued_bytes", "cluster" => member.cluster.clone(), "queue" => queue);
    loop {
        gauge("actors").set(member.budgets.waiting.bytes() as f64);
        gauge("delayed").set(member.budgets.delayed.bytes() as f64);
        gauge("links").set(member.links.all().iter().map(|link| link.queued()).sum::<usize>() as f64);
        sleep(SAMPLE).await;
    }
}
