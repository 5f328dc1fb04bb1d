//! Finds out when an actor has handled one message, with no marker behind the message. A marker would end a
//! `ThreadLocalActor`, because such an actor fails on any message that it cannot decode.
//!
//! ractor stores the sender's current `tracing` span in each typed message, and drops that span once the handler has
//! returned. So the message is sent under a private `tracing` subscriber, which sees its span being dropped.
//! A serialized message carries no span, so this works only where the message's type is known.

use std::{
    cell::Cell,
    collections::HashMap,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use ractor::{ActorCell, Message};
use tokio::sync::oneshot;
use tracing_core::{
    Dispatch, Event, Kind, Level, LevelFilter, Metadata, Subscriber,
    callsite::DefaultCallsite,
    dispatcher,
    span::{Attributes, Current, Id, Record},
};

use super::send_marker;

/// Resolves, always with an error, when the actor has handled the message or has stopped.
pub(crate) type Receipt = oneshot::Receiver<Vec<u8>>;

/// Dropping this resolves a receipt.
type ReceiptSender = oneshot::Sender<Vec<u8>>;

/// One subscriber serves the whole process, because `tracing` visits every log statement for each new subscriber.
static DISPATCH: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(ReceiptSpans::default()));

static CALLSITE: DefaultCallsite = DefaultCallsite::new(&METADATA);
static METADATA: Metadata<'static> = tracing_core::metadata! {
    name: "receipt",
    target: module_path!(),
    level: Level::TRACE,
    fields: &[],
    callsite: &CALLSITE,
    kind: Kind::SPAN,
};

thread_local! {
    /// Belongs to the message that this thread is sending.
    static SENDING: Cell<Option<ReceiptSender>> = const { Cell::new(None) };
}

/// Sends a message to an actor of any sort. `None` if the actor takes no more messages.
///
/// A marker takes the span's place in two cases. A message to a remote actor is serialized, and so carries no span.
/// And a program that reads `tracing`'s events through the `log` crate would lose them, because `tracing` stops passing
/// events to `log` once any subscriber has been used.
pub(crate) fn send_with_receipt<M: Message>(actor: &ActorCell, message: M) -> Option<Receipt> {
    let relies_on_log: bool = !dispatcher::has_been_set() && log::max_level() != log::LevelFilter::Off;
    if relies_on_log || !actor.get_id().is_local() {
        actor.send_message(message).ok()?;
        send_marker(actor)
    } else {
        send_in_span(actor, message)
    }
}

/// Sends a message to a local actor, and never sends a marker. `None` if the actor takes no more messages.
pub(crate) fn send_in_span<M: Message>(actor: &ActorCell, message: M) -> Option<Receipt> {
    let (sender, receipt) = oneshot::channel::<Vec<u8>>();
    SENDING.set(Some(sender));
    let sent = dispatcher::with_default(&DISPATCH, || actor.send_message(message));
    SENDING.set(None);
    sent.is_ok().then_some(receipt)
}

/// A subscriber that records nothing. Each span that ractor takes from it keeps one receipt open.
#[derive(Default)]
struct ReceiptSpans {
    spans_made: AtomicU64,
    open: Mutex<HashMap<Id, ReceiptSender>>,
}

impl ReceiptSpans {
    fn next_id(&self) -> Id {
        Id::from_u64(self.spans_made.fetch_add(1, Relaxed) + 1)
    }
}

impl Subscriber for ReceiptSpans {
    fn current_span(&self) -> Current {
        let id: Id = self.next_id();
        if let Some(sender) = SENDING.take() {
            self.open.lock().insert(id.clone(), sender);
        }
        Current::new(id, &METADATA)
    }

    fn try_close(&self, id: Id) -> bool {
        let sender: Option<ReceiptSender> = self.open.lock().remove(&id);
        sender.is_some()
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        false
    }

    /// Without this hint, `tracing` would assume that some subscriber wants events of every level.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        self.next_id()
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &Event<'_>) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
