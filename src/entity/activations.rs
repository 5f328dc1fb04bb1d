//! The table of one kind's running entities.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::Code;
use crate::{
    membership::placement,
    ownership::{Host, OwnershipHandle, Permit},
    runtime::{Instance, Lifecycle, LocalLease, Mailbox},
    time::after,
};

const ENTITY_LIMIT: usize = 1_000_000;
/// An entity that is past its idle timeout but still busy is looked at again no sooner than this.
const BUSY_RECHECK: Duration = Duration::from_secs(1);

/// The right of one activation to run.
#[derive(Clone)]
pub(crate) struct Grant {
    pub token: u64,
    pub lease: LocalLease,
    alive: Weak<()>,
    killed: CancellationToken,
}

impl Grant {
    pub fn is_current(&self) -> bool {
        self.alive.strong_count() > 0 && !self.killed.is_cancelled() && self.lease.is_held()
    }
}

pub(crate) struct Activations {
    cluster: Arc<str>,
    kind: &'static str,
    idle_timeout: Duration,
    stop_timeout: Duration,
    ownership: OwnershipHandle,
    lifecycle: Lifecycle,
    killed: CancellationToken,
    table: Mutex<Table>,
    emptied: Notify,
}

#[derive(Default)]
struct Table {
    entries: BTreeMap<Arc<str>, Activation>,
    permit: Option<Permit>,
    /// For each ended epoch, how many of its activations have not stopped yet.
    held: BTreeMap<u64, usize>,
}

struct Activation {
    key: u64,
    stage: Stage,
    used: Instant,
    /// The epoch whose region has to stay claimed until this entity has stopped.
    holds: Option<u64>,
}

enum Stage {
    /// The factory is running.
    Reserved,
    /// Dropping the mailbox is what tells the entity to stop.
    Running(Arc<Mailbox>),
    Stopping,
}

impl Activations {
    pub fn new(
        cluster: Arc<str>,
        kind: &'static str,
        idle_timeout: Duration,
        stop_timeout: Duration,
        ownership: OwnershipHandle,
        lifecycle: Lifecycle,
    ) -> Self {
        let (killed, (table, emptied)) = (lifecycle.stopped.child_token(), Default::default());
        Self { cluster, kind, idle_timeout, stop_timeout, ownership, lifecycle, killed, table, emptied }
    }

    /// The mailbox of an identity. If it is not running, `start` is called, with no lock held.
    pub fn mailbox(
        self: &Arc<Self>,
        identity: &str,
        start: impl FnOnce(Grant) -> Option<(Instance, Arc<Mailbox>)>,
    ) -> Result<Arc<Mailbox>, Code> {
        let (mut guard, now) = (self.table.lock(), Instant::now());
        let table = &mut *guard;
        let permit = table.permit.as_ref().filter(|permit| permit.lease.is_held()).ok_or(Code::NotHere)?;
        if let Some(activation) = table.entries.get_mut(identity) {
            let Stage::Running(mailbox) = &activation.stage else { return Err(Code::NotHere) };
            activation.used = now;
            return Ok(mailbox.clone());
        }
        let key = placement::key(self.kind, identity);
        if self.lifecycle.is_ending() || self.killed.is_cancelled() {
            return Err(Code::NotHere);
        } else if table.entries.len() >= ENTITY_LIMIT {
            return Err(Code::Overloaded);
        }
        let token = permit.start(key, now).ok_or(Code::NotHere)?;
        let (identity, lease): (Arc<str>, _) = (identity.into(), permit.lease.clone());
        table
            .entries
            .insert(identity.clone(), Activation { key, stage: Stage::Reserved, used: now, holds: None });
        drop(guard);

        let alive: Arc<()> = Arc::default();
        let grant =
            Grant { token, lease: lease.clone(), alive: Arc::downgrade(&alive), killed: self.killed.clone() };
        let Some((instance, mailbox)) = start(grant) else {
            self.remove(&identity);
            return Err(Code::Dropped);
        };
        // If it was told to stop meanwhile, it gets the caller's message and no other.
        if let Some(Activation { stage: stage @ Stage::Reserved, .. }) =
            self.table.lock().entries.get_mut(&identity)
        {
            *stage = Stage::Running(mailbox.clone());
        }
        self.gauge().increment(1);
        metrics::counter!("ractor_kube_activations_total", "cluster" => self.cluster.clone(), "kind" => self.kind)
            .increment(1);
        self.lifecycle.tasks.spawn(self.clone().supervise(identity, instance, lease, alive));
        Ok(mailbox)
    }

    /// Runs until one entity is gone. If it has failed, the next message starts it anew.
    async fn supervise(
        self: Arc<Self>,
        identity: Arc<str>,
        mut instance: Instance,
        lease: LocalLease,
        alive: Arc<()>,
    ) {
        let orderly = async {
            tokio::select! {
                biased;
                () = instance.ended_or_closed() => {}
                () = self.close_when_idle(&identity) => {}
            }
            instance.stop(self.stop_timeout).await;
        };
        tokio::select! {
            biased;
            () = self.killed.cancelled() => {}
            () = lease.revoked() => {}
            () = orderly => {}
        }
        drop(alive);
        instance.kill().await;
        self.gauge().decrement(1);
        self.remove(&identity);
    }

    async fn close_when_idle(&self, identity: &str) {
        let mut due = after(self.idle_timeout);
        loop {
            sleep_until(due).await;
            let mut table = self.table.lock();
            let Some(activation) = table.entries.get_mut(identity) else { return };
            let busy =
                matches!(&activation.stage, Stage::Running(mailbox) if mailbox.waiting.load(Relaxed) > 0);
            due =
                match self.idle_timeout.checked_sub(activation.used.elapsed()).filter(|left| !left.is_zero())
                {
                    Some(left) => after(left),
                    None if busy => after(self.idle_timeout.max(BUSY_RECHECK)),
                    None => return activation.stage = Stage::Stopping,
                };
        }
    }

    fn remove(&self, identity: &str) {
        let table = &mut *self.table.lock();
        if let Some(epoch) = table.entries.remove(identity).and_then(|activation| activation.holds)
            && let Some(count) = table.held.get_mut(&epoch)
        {
            *count -= 1;
            if *count == 0 {
                table.held.remove(&epoch);
                self.ownership.release(self.kind, epoch);
            }
        }
        if table.entries.is_empty() {
            self.emptied.notify_waiters();
        }
    }

    /// Once the member is leaving or evicted, stops every entity and waits for them.
    pub async fn drain(&self) {
        self.table.lock().entries.values_mut().for_each(|activation| activation.stage = Stage::Stopping);
        loop {
            let emptied = self.emptied.notified();
            if self.table.lock().entries.is_empty() {
                return;
            }
            emptied.await;
        }
    }

    /// Kills every entity, and starts no more.
    pub fn kill(&self) {
        self.killed.cancel();
    }

    fn gauge(&self) -> metrics::Gauge {
        metrics::gauge!("ractor_kube_entities", "cluster" => self.cluster.clone(), "kind" => self.kind)
    }
}

impl Host for Activations {
    fn kind(&self) -> &'static str {
        self.kind
    }

    fn permit(&self, permit: Permit, ended: Option<u64>) -> bool {
        let table = &mut *self.table.lock();
        let permit = table.permit.insert(permit);
        let Some(epoch) = ended else { return false };
        for activation in table.entries.values_mut().filter(|it| it.holds.is_none() && !permit.owns(it.key)) {
            (activation.stage, activation.holds) = (Stage::Stopping, Some(epoch));
            *table.held.entry(epoch).or_default() += 1;
        }
        table.held.contains_key(&epoch)
    }
}
