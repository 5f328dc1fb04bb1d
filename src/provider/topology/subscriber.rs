//! The two ways to receive events: an actor's mailbox, and a stream.

use std::{
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Waker},
};

use futures::Stream;
use parking_lot::Mutex;
use ractor::{ActorRef, ActorStatus, Message};

use crate::{Event, membership::Backlog};

pub(crate) trait Subscriber: Send {
    /// Sends an event, and never blocks. Returns whether the subscriber wants more events.
    fn send(&mut self, event: &Event) -> bool;

    fn is_open(&self) -> bool;
}

impl<M: Message, F: Fn(Event) -> M + Send> Subscriber for (ActorRef<M>, F) {
    fn send(&mut self, event: &Event) -> bool {
        let (actor, wrap) = self;
        // A panic in one subscriber's closure must not keep the other subscribers from getting their events.
        catch_unwind(AssertUnwindSafe(|| actor.cast(wrap(event.clone())).is_ok())).unwrap_or(false)
    }

    fn is_open(&self) -> bool {
        self.0.get_status() < ActorStatus::Stopping
    }
}

/// The events of a cluster, as a [`Stream`]. The stream ends when the member has left.
///
/// A reader that falls more than 1,024 events behind gets each member's events merged into the
/// few that have the same effect.
pub struct Events(Arc<Mutex<Inbox>>);

#[derive(Default)]
struct Inbox {
    backlog: Backlog,
    reader: Option<Waker>,
    ended: bool,
}

pub(super) struct EventSender(Arc<Mutex<Inbox>>);

impl Events {
    pub(super) fn new() -> (EventSender, Self) {
        let inbox: Arc<Mutex<Inbox>> = Arc::default();
        (EventSender(inbox.clone()), Self(inbox))
    }

    /// The next event, or `None` once the member has left. Safe to cancel.
    pub async fn recv(&mut self) -> Option<Event> {
        futures::StreamExt::next(self).await
    }
}

impl Stream for Events {
    type Item = Event;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        let mut inbox = self.0.lock();
        let event = inbox.backlog.pop();
        if event.is_none() && !inbox.ended {
            inbox.reader = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(event)
    }
}

impl fmt::Debug for Events {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

impl EventSender {
    fn change(&self, change: impl FnOnce(&mut Inbox)) {
        let mut inbox = self.0.lock();
        change(&mut inbox);
        if let Some(reader) = inbox.reader.take() {
            drop(inbox);
            reader.wake();
        }
    }
}

impl Subscriber for EventSender {
    fn send(&mut self, event: &Event) -> bool {
        self.change(|inbox| inbox.backlog.push(event.clone()));
        self.is_open()
    }

    fn is_open(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Drop for EventSender {
    fn drop(&mut self) {
        self.change(|inbox| inbox.ended = true);
    }
}
