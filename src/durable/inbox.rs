//! Decides when an activation reads its stored messages, and which of the messages that it has read may still be handled.
//!
//! An activation reads one *page* of messages at a time, always from the first. It reads again only when the store has
//! confirmed the turns of the last page. So no message is read twice, and no cursor can pass a message that commits late.

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::SystemTime,
};

use crate::store::{Effects, Message};

#[derive(Default)]
pub(super) struct Inbox {
    phase: Phase,
    /// The store may have messages that no read has shown.
    is_wanted: bool,
    /// The reminders that have been cancelled or replaced, and that the present read may show all the same.
    cancelled: BTreeSet<String>,
    are_all_cancelled: bool,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    Reading,
    /// The page lasts for as long as one of its seats does. `next` is the seat whose turn comes next.
    Handling {
        page: Weak<()>,
        next: usize,
    },
}

/// A message's place in its page.
pub(super) struct Seat {
    pub page: Arc<()>,
    pub index: usize,
}

impl Inbox {
    pub fn notice(&mut self) {
        self.is_wanted = true;
    }

    pub fn is_reading(&self) -> bool {
        matches!(self.phase, Phase::Reading)
    }

    /// Returns whether to send a read now. `unconfirmed` are the effects that the store has not confirmed.
    pub fn begin_read<'a>(&mut self, unconfirmed: impl Iterator<Item = &'a Effects> + Clone) -> bool {
        if matches!(&self.phase, Phase::Handling { page, .. } if page.strong_count() == 0) {
            *self = Self { is_wanted: self.is_wanted, ..Self::default() };
        }
        let is_due: bool = self.is_wanted && matches!(self.phase, Phase::Idle);
        if !is_due || unconfirmed.clone().any(|effects| !effects.moves.is_empty()) {
            return false;
        }
        *self = Self { phase: Phase::Reading, ..Self::default() };
        unconfirmed.for_each(|effects| self.note(effects));
        true
    }

    /// A turn with these effects has ended.
    pub fn note(&mut self, effects: &Effects) {
        if !matches!(self.phase, Phase::Idle) {
            self.are_all_cancelled |= effects.cancels_all;
            self.cancelled.extend(effects.cancelled.iter().cloned());
        }
    }

    pub fn begin_page(&mut self, page: &Arc<()>) {
        self.phase = Phase::Handling { page: Arc::downgrade(page), next: 0 };
    }

    /// Whether the message in this seat may be handled now. A message that comes out of turn may not, because the mailbox
    /// has dropped a message before it.
    pub fn admit(&mut self, seat: &Seat, reminder: Option<&str>) -> bool {
        let Phase::Handling { page, next } = &mut self.phase else { return false };
        let is_next: bool = page.as_ptr() == Arc::as_ptr(&seat.page) && seat.index == *next;
        *next += usize::from(is_next);
        is_next && !self.is_cancelled(reminder)
    }

    pub fn is_cancelled(&self, reminder: Option<&str>) -> bool {
        reminder.is_some_and(|name| self.are_all_cancelled || self.cancelled.contains(name))
    }
}

/// How many of a page's first messages may be tried now. A message that has failed before is tried alone, so that a write
/// which the store rejects is known to be that message's fault.
pub(super) fn count_due(messages: &[Message], now: SystemTime) -> usize {
    let due: usize = messages.iter().take_while(|message| message.progress.not_before <= now).count();
    messages[..due].iter().position(|message| message.progress.attempts > 0).map_or(due, |place| place.max(1))
}
