//! The table of links. The connector changes it, and everyone else only reads it.

use std::{collections::BTreeMap, sync::Arc};

use tokio::{sync::watch, time::Instant};

use super::Link;
use crate::membership::link_fault::LinkFault;

/// Each peer's link. For a member with no link, the time since which the link has been missing.
type Table = BTreeMap<String, Result<Arc<Link>, Instant>>;

#[derive(Clone, Default)]
pub(crate) struct Links {
    table: watch::Sender<Table>,
    /// For each member, why the last dial failed. Only dials since the member last had a link count.
    faults: watch::Sender<BTreeMap<String, LinkFault>>,
}

impl Links {
    /// The link to a peer, or else the time since which the link has been missing.
    pub fn get(&self, peer: &str) -> Result<Arc<Link>, Instant> {
        self.table.borrow().get(peer).cloned().unwrap_or_else(|| Err(Instant::now()))
    }

    pub fn fault(&self, peer: &str) -> Option<LinkFault> {
        let fault: Option<LinkFault> = self.faults.borrow().get(peer).copied();
        fault.filter(|_| !self.has(peer))
    }

    pub(super) fn set_fault(&self, peer: &str, fault: LinkFault) {
        self.faults.send_if_modified(|faults| faults.insert(peer.into(), fault) != Some(fault));
    }

    /// Changes whenever a dial fails for a new cause.
    pub fn watch_faults(&self) -> watch::Receiver<BTreeMap<String, LinkFault>> {
        self.faults.subscribe()
    }

    pub fn all(&self) -> Vec<Arc<Link>> {
        self.table.borrow().values().flatten().cloned().collect()
    }

    pub(super) fn count(&self) -> usize {
        self.table.borrow().values().flatten().count()
    }

    pub(super) fn has(&self, peer: &str) -> bool {
        self.table.borrow().get(peer).is_some_and(Result::is_ok)
    }

    /// Changes whenever a link comes or goes.
    pub fn watch(&self) -> watch::Receiver<Table> {
        self.table.subscribe()
    }

    /// Waits for a link to the peer. The caller has to stop waiting once the peer is gone.
    pub async fn until_linked(&self, peer: &str) -> Arc<Link> {
        loop {
            self.until(|| self.has(peer)).await;
            if let Ok(link) = self.get(peer) {
                return link;
            }
        }
    }

    /// Waits until `condition` holds, checking it whenever a link comes or goes.
    pub(super) async fn until(&self, condition: impl Fn() -> bool) {
        let mut changed = self.table.subscribe();
        while !condition() && changed.changed().await.is_ok() {}
    }

    pub(super) fn insert(&self, link: Arc<Link>) {
        self.table.send_modify(|table| drop(table.insert(link.peer.clone(), Ok(link))));
    }

    /// Notes that a member has no link from now on.
    pub(super) fn mark_missing(&self, peer: &str) {
        self.faults.send_if_modified(|faults| faults.remove(peer).is_some());
        self.table.send_modify(|table| drop(table.insert(peer.into(), Err(Instant::now()))));
    }

    pub(super) fn remove(&self, peer: &str) {
        self.faults.send_if_modified(|faults| faults.remove(peer).is_some());
        self.table.send_modify(|table| drop(table.remove(peer)));
    }
}
