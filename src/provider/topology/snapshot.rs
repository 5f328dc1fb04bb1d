//! Everything that the topology actor knows at one moment. Other parts read a snapshot without messaging the actor.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use crate::{
    Event, Topology,
    membership::{Findings, Profiles},
};

#[derive(Clone)]
pub(crate) struct Snapshot {
    pub topology: Topology,
    pub findings: Findings,
    pub profiles: Profiles,
    /// The newest resource version from each namespace, in the order of the namespaces' names.
    pub versions: Arc<[u64]>,
    /// How many full lists the view has taken in. Each list may have skipped changes that a watch would have shown.
    pub lists: u64,
    /// The last `Synced` or `Stale`.
    pub(super) freshness: Option<Event>,
    pub(super) unreachable: Arc<BTreeSet<String>>,
    pub(super) evicted: bool,
    /// The events that come after this snapshot.
    pub(super) later: Cursor,
}

/// A place in the sequence of events. The events before the earliest cursor are freed.
#[derive(Clone, Default)]
pub(super) struct Cursor(Arc<OnceLock<(Vec<Event>, Cursor)>>);

impl Snapshot {
    pub(super) fn empty() -> Self {
        Self {
            topology: Topology::new(),
            findings: Findings::default(),
            profiles: Profiles::default(),
            versions: Arc::default(),
            lists: 0,
            freshness: None,
            unreachable: Arc::default(),
            evicted: false,
            later: Cursor::default(),
        }
    }

    /// The events that describe this snapshot to a new subscriber.
    pub(super) fn replay(&self) -> impl Iterator<Item = Event> {
        let unreachable = self.unreachable.iter().filter_map(|id| self.topology.member(id)).cloned();
        (self.topology.members().cloned().map(Event::Joined))
            .chain(self.freshness.clone())
            .chain(unreachable.map(Event::Unreachable))
            .chain(self.evicted.then_some(Event::Evicted))
    }
}

impl Cursor {
    /// Adds events at the end of the sequence, and moves this cursor past them. The cursor must be at the end.
    pub fn append(&mut self, events: Vec<Event>) {
        *self = self.0.get_or_init(|| (events, Self::default())).1.clone();
    }

    /// Visits the events from here to the end, and stops early if `visit` returns false. Returns true if `visit`
    /// returned true for every event.
    pub fn all(mut self, mut visit: impl FnMut(&Event) -> bool) -> bool {
        while let Some((events, next)) = self.0.get() {
            if !events.iter().all(&mut visit) {
                return false;
            }
            self = next.clone();
        }
        true
    }
}

/// Frees the events in a loop, because dropping a long sequence recursively would overflow the stack.
impl Drop for Cursor {
    fn drop(&mut self) {
        let take_next = |cursor: &mut Self| Arc::get_mut(&mut cursor.0)?.take().map(|(_, next)| next);
        let mut next = take_next(self);
        while let Some(mut cursor) = next {
            next = take_next(&mut cursor);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_that_is_far_behind_is_dropped_without_overflowing_the_stack() {
        let first = Cursor::default();
        let mut last = first.clone();
        (0..200_000).for_each(|_| last.append(vec![Event::Synced]));
        let mut count = 0;
        assert!(!first.clone().all(|_| std::mem::replace(&mut count, 1) == 0));
        drop(first);
    }
}
