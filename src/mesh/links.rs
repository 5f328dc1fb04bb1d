//! The table of links. The connector changes it, and everyone else only reads it.

use std::{collections::BTreeMap, sync::Arc};

use tokio::{sync::watch, time::Instant};

use super::Link;

/// Each peer's link. A member with no link has the instant since when it has had none.
type Table = BTreeMap<String, Result<Arc<Link>, Instant>>;

#[derive(Clone, Default)]
pub(crate) struct Links(watch::Sender<Table>);

impl Links {
    /// The link to a peer, or else since when there has been none.
    pub fn get(&self, peer: &str) -> Result<Arc<Link>, Instant> {
        self.0.borrow().get(peer).cloned().unwrap_or_else(|| Err(Instant::now()))
    }

    pub fn all(&self) -> Vec<Arc<Link>> {
        self.0.borrow().values().flatten().cloned().collect()
    }

    pub(super) fn count(&self) -> usize {
        self.0.borrow().values().flatten().count()
    }

    pub(super) fn has(&self, peer: &str) -> bool {
        self.0.borrow().get(peer).is_some_and(Result::is_ok)
    }

    /// Waits until `condition` holds, checking it whenever a link comes or goes.
    pub(super) async fn until(&self, condition: impl Fn() -> bool) {
        let mut changed = self.0.subscribe();
        while !condition() && changed.changed().await.is_ok() {}
    }

    pub(super) fn insert(&self, link: Arc<Link>) {
        self.0.send_modify(|table| drop(table.insert(link.peer.clone(), Ok(link))));
    }

    /// Notes that a member has no link from now on.
    pub(super) fn mark_missing(&self, peer: &str) {
        self.0.send_modify(|table| drop(table.insert(peer.into(), Err(Instant::now()))));
    }

    pub(super) fn remove(&self, peer: &str) {
        self.0.send_modify(|table| drop(table.remove(peer)));
    }
}
