//! Tells operators what only this member knows: why it cannot link, what its actors wait for, and how much it has
//! queued.

mod load;
mod waits;

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

pub(super) use self::{load::answer_load_questions, waits::record_long_waits};
use crate::{
    Member, Status,
    durable::Storage,
    host::MemberContext,
    membership::{Aside, MemberKey, Unlinked},
    provider::Registrar,
    runtime::{Condition, ServingState},
};

/// A member that is shut out waits this long for more causes, before it writes those that it has.
const GATHERING: Duration = Duration::from_secs(1);
/// Link faults that keep changing cause at most one write to the record in this time.
const REST: Duration = Duration::from_secs(4);
/// How many writes may follow each other without a rest. One fault's effects arrive one by one.
const BURST: u32 = 3;
/// How many unlinked peers the record names. A few names show what is wrong as well as the full list would.
const MOST_UNLINKED: usize = 8;
const SAMPLE: Duration = Duration::from_secs(2);

/// Limits the rate at which one loop writes to the record.
struct WriteLimit {
    rest: Duration,
    /// When the rests for all writes so far are over.
    rested: Instant,
}

impl WriteLimit {
    fn new(rest: Duration) -> Self {
        Self { rest, rested: Instant::now() }
    }

    /// Counts a write, and waits until the next write is allowed.
    async fn rest(&mut self) {
        self.rested = self.rested.max(Instant::now()) + self.rest;
        sleep((self.rested - Instant::now()).saturating_sub(BURST * self.rest)).await;
    }
}

/// Writes the causes of failed links to the record, but only while this member stands aside because of its links.
/// If every member wrote its causes, one dead peer would cost a write from each member.
pub(super) async fn record_link_faults(
    member: Arc<MemberContext>,
    registrar: Arc<Registrar>,
    mut serving_states: watch::Receiver<ServingState>,
) {
    let is_shut_out = |serving: &ServingState| {
        matches!(serving.condition, Condition::Aside(Aside::Starting | Aside::Unreachable))
    };
    let mut written = registrar.record().unlinked;
    let mut limit = WriteLimit::new(REST);
    let mut faults = member.links.watch_faults();
    let mut links = member.links.watch();
    faults.mark_changed();
    loop {
        // Dials fail all the time on a member that has a dead peer, so only a member that is shut out listens to them.
        let has_news: bool = if written.is_empty() && !is_shut_out(&serving_states.borrow_and_update()) {
            serving_states.wait_for(is_shut_out).await.is_ok()
        } else {
            tokio::select! {
                biased;
                changed = serving_states.changed() => changed.is_ok(),
                changed = faults.changed() => changed.is_ok(),
                changed = links.changed() => changed.is_ok(),
            }
        };
        sleep(GATHERING).await;
        if !has_news || member.shutdown.is_ending() {
            return;
        }
        let topology = member.topology.current();
        let is_aside = is_shut_out(&serving_states.borrow());
        let is_wanted = |peer: &&Member| is_aside && !matches!(peer.status(), Status::Leaving | Status::Down);
        let fault = |peer: &Member| {
            Some(Unlinked { member: MemberKey::of(peer.id()), cause: member.links.fault(peer.id())? })
        };
        let unlinked: Vec<Unlinked> =
            topology.members().filter(is_wanted).filter_map(fault).take(MOST_UNLINKED).collect();
        if unlinked != written {
            written.clone_from(&unlinked);
            // The registrar logs a failure, and tries again.
            let _ = registrar.amend(|record| record.unlinked = unlinked).await;
            limit.rest().await;
        }
    }
}

/// The sizes of the queues change with every message, so the gauges are sampled and not updated on each change.
pub(super) async fn sample_queues(member: Arc<MemberContext>, storage: Option<Arc<Storage>>) {
    let gauge = |queue: &'static str| metrics::gauge!("ractor_kube_queued_bytes", "cluster" => member.cluster.clone(), "queue" => queue);
    loop {
        gauge("actors").set(member.budgets.waiting.bytes() as f64);
        gauge("delayed").set(member.budgets.delayed.bytes() as f64);
        gauge("links").set(member.links.all().iter().map(|link| link.queued()).sum::<usize>() as f64);
        storage.iter().for_each(|storage| gauge("store").set(storage.held_bytes() as f64));
        sleep(SAMPLE).await;
    }
}
