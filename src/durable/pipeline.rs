//! Decides which of an activation's changes is written next, and which waiters may be released.
//!
//! A *waiter* is anything that must not be seen before the turns so far are stored, such as a reply. One write is in
//! flight at a time. The turns that end meanwhile are merged into the next write, so an entity does not wait for the
//! store.

use std::{sync::Arc, time::SystemTime};

use bytes::Bytes;

use crate::store::{Effects, Key, Message, NewState, Row, Write};

/// What turns leave in the store.
#[derive(Default)]
pub(crate) struct Change {
    /// `None` if the state is as it was.
    pub state: Option<NewState>,
    /// With a new state: the row will not expire before this time. `None` if it never does.
    pub kept_until: Option<SystemTime>,
    pub effects: Option<Arc<Effects>>,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.state.is_none() && self.effects.is_none()
    }

    fn merge(&mut self, later: Self) {
        if later.state.is_some() {
            self.state = later.state;
            self.kept_until = later.kept_until;
        }
        if let Some(later) = later.effects {
            merge_effects(Arc::make_mut(self.effects.get_or_insert_default()), Arc::unwrap_or_clone(later));
        }
    }
}

/// A store cancels before it inserts, so a reminder that `later` cancels is taken out here.
fn merge_effects(effects: &mut Effects, later: Effects) {
    if later.cancels_all || !later.cancelled.is_empty() {
        let is_cancelled = |message: &Message| {
            message.reminder.as_ref().is_some_and(|name| later.cancels_all || later.cancelled.contains(name))
        };
        effects.messages.retain(|message| !is_cancelled(message));
        effects.cancelled.retain(|name| !later.cancelled.contains(name));
    }
    effects.keys.retain(|record| later.keys.iter().all(|later| later.key != record.key));
    effects.moves.extend(later.moves);
    effects.cancels_all |= later.cancels_all;
    effects.cancelled.extend(later.cancelled);
    effects.messages.extend(later.messages);
    effects.keys.extend(later.keys);
}

/// What the store has confirmed of an activation's row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Position {
    pub key: Key,
    pub token: u64,
    pub fence: u64,
    pub sequence: u64,
    /// See [`Change::kept_until`].
    pub kept_until: Option<SystemTime>,
}

/// What a read shows about a [`Position`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Finding {
    /// The row is still the activation's, and has all confirmed writes.
    Intact,
    /// Another activation has claimed the row.
    Taken,
    /// The row has expired, and has been removed.
    Expired,
    /// The store has lost something that it had confirmed, unless a successor has deleted the entity.
    WentBack,
}

impl Position {
    /// `row` has to be from a read that began after the store confirmed this position. `now` is the store's time.
    pub fn compare(&self, row: Option<&Row>, now: SystemTime) -> Finding {
        match row {
            None if self.kept_until.is_some_and(|time| time <= now) => Finding::Expired,
            Some(row) if row.fence == self.fence && row.sequence >= self.sequence => Finding::Intact,
            Some(row) if row.fence != self.fence && row.token >= self.token => Finding::Taken,
            None | Some(_) => Finding::WentBack,
        }
    }
}

pub(crate) struct Pipeline<W> {
    stored: Position,
    /// The turns whose write has been sent. That write is sent again unchanged until its outcome is known.
    in_flight: Option<Group<W>>,
    /// The turns that have ended since.
    next: Option<Group<W>>,
}

/// Turns that are stored by one write.
struct Group<W> {
    change: Change,
    /// Set when the write is first sent.
    receipts: Bytes,
    waiters: Vec<W>,
}

impl<W> Pipeline<W> {
    pub fn new(loaded: Position) -> Self {
        Self { stored: loaded, in_flight: None, next: None }
    }

    pub fn stored(&self) -> Position {
        self.stored
    }

    /// Whether every turn so far is stored.
    pub fn is_empty(&self) -> bool {
        self.in_flight.is_none() && self.next.is_none()
    }

    /// The effects that the store has not confirmed, the latest first.
    pub fn effects(&self) -> impl Iterator<Item = &Effects> + Clone {
        self.next.iter().chain(&self.in_flight).filter_map(|group| group.change.effects.as_deref())
    }

    /// The waiters of the write that has been sent.
    pub fn waiters_in_flight(&self) -> impl Iterator<Item = &W> {
        self.in_flight.iter().flat_map(|group| &group.waiters)
    }

    /// A turn has something to store.
    pub fn change(&mut self, change: Change) {
        match &mut self.next {
            Some(group) => group.change.merge(change),
            None => self.next = Some(Group { change, receipts: Bytes::new(), waiters: Vec::new() }),
        }
    }

    /// The row has been loaded again, while no write was in flight.
    pub fn rebase(&mut self, loaded: Position) {
        self.stored = loaded;
    }

    /// Holds a waiter until the turns so far are stored. Returns the waiter if they are stored already.
    pub fn hold(&mut self, waiter: W) -> Option<W> {
        match self.next.as_mut().or(self.in_flight.as_mut()) {
            Some(group) => group.waiters.push(waiter),
            None => return Some(waiter),
        }
        None
    }

    /// The write to send. It stays the same until [`confirm`](Self::confirm) is called, because a write that got no
    /// answer may still take effect. `receipts` gives the receipts of the turns so far.
    pub fn write(&mut self, receipts: impl FnOnce() -> Bytes) -> Option<Write> {
        if self.in_flight.is_none() {
            self.in_flight = self.next.take().map(|group| Group { receipts: receipts(), ..group });
        }
        let Group { change: Change { state, effects, .. }, receipts, .. } = self.in_flight.as_ref()?;
        let Position { key, fence, sequence, .. } = self.stored;
        Some(Write {
            key,
            fence,
            sequence: sequence + 1,
            state: state.clone(),
            receipts: receipts.clone(),
            effects: effects.clone(),
        })
    }

    /// The store has confirmed the write. Returns the waiters that may be released.
    pub fn confirm(&mut self) -> Vec<W> {
        let Some(Group { change, waiters, .. }) = self.in_flight.take() else { return Vec::new() };
        self.stored.sequence += 1;
        if change.state.is_some() {
            self.stored.kept_until = change.kept_until;
        }
        waiters
    }

    /// Gives up all turns that are not confirmed. Nobody knows whether the turns of these waiters are stored.
    pub fn abandon(&mut self) -> Vec<W> {
        [self.in_flight.take(), self.next.take()]
            .into_iter()
            .flatten()
            .flat_map(|group| group.waiters)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Content;

    const LOADED: Position =
        Position { key: Key([0; 32]), token: 10, fence: 7, sequence: 3, kept_until: None };

    fn change(state: &'static str) -> Change {
        let content = Some(Content { version: 1, state: state.into() });
        Change { state: Some(NewState { content, summary: None, lifetime: None }), ..Change::default() }
    }

    fn sent(pipeline: &mut Pipeline<&str>) -> Option<(u64, Bytes)> {
        pipeline.write(Bytes::new).map(|write| (write.sequence, write.state.unwrap().content.unwrap().state))
    }

    #[test]
    fn turns_merge_behind_the_write_in_flight_and_a_read_waits_for_the_turns_before_it() {
        let mut pipeline = Pipeline::new(LOADED);
        assert_eq!(pipeline.hold("early read"), Some("early read"));
        pipeline.change(change("a"));
        assert_eq!(pipeline.hold("a"), None);
        assert_eq!(sent(&mut pipeline), Some((4, "a".into())));
        assert_eq!(pipeline.hold("read of a"), None);
        for state in ["b", "c"] {
            pipeline.change(change(state));
            assert_eq!(pipeline.hold(state), None);
        }
        assert_eq!(sent(&mut pipeline), Some((4, "a".into())), "a write is repeated unchanged");
        assert_eq!(pipeline.confirm(), ["a", "read of a"]);
        assert_eq!(sent(&mut pipeline), Some((5, "c".into())));
        assert_eq!(pipeline.confirm(), ["b", "c"]);
        assert!(pipeline.is_empty() && sent(&mut pipeline).is_none());
    }

    #[test]
    fn a_read_tells_a_successor_and_an_expiry_from_a_store_that_went_back() {
        let now = SystemTime::now();
        let find = |token, fence, sequence| {
            LOADED.compare(
                Some(&Row {
                    token,
                    fence,
                    sequence,
                    content: None,
                    receipts: Bytes::new(),
                    expires_at: None,
                }),
                now,
            )
        };
        assert_eq!([find(10, 7, 3), find(10, 7, 4)], [Finding::Intact; 2]);
        assert_eq!(find(11, 8, 3), Finding::Taken);
        assert_eq!([find(10, 7, 2), find(9, 6, 3), LOADED.compare(None, now)], [Finding::WentBack; 3]);
        assert_eq!(Position { kept_until: Some(now), ..LOADED }.compare(None, now), Finding::Expired);
    }
}
