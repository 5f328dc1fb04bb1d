//! Puts messages into an actor's mailbox, and waits until the actor has worked through them.

use ractor::{ActorCell, message::SerializedMessage};

use super::{loss::Loss, thread_local::typed_delivery};
use crate::runtime::{Receipt, send_marker};

/// Gives a peer's message to a local actor. Only the messages of a registered thread-local actor have receipts.
pub(super) fn send(actor: &ActorCell, message: SerializedMessage) -> Result<Option<Receipt>, Loss> {
    match typed_delivery(actor) {
        Some(deliver) => deliver(actor, message),
        None => actor.send_serialized(message).map(|()| None).map_err(|_| Loss::Stopped),
    }
}

/// Ends when the actor has handled the messages that [`send`] has given it, or has stopped. `last_receipt` is the
/// latest receipt of those messages.
pub(super) async fn handled(actor: &ActorCell, last_receipt: Option<Receipt>) {
    if let Some(receipt) = last_receipt {
        let _ = receipt.await;
    } else if typed_delivery(actor).is_none() {
        worked_through(actor).await;
    }
}

/// Ends when the actor has handled all that is in its mailbox now, or has stopped. The actor must not be thread-local.
pub(super) async fn worked_through(actor: &ActorCell) {
    if let Some(dropped) = send_marker(actor) {
        let _ = dropped.await;
    } else {
        // An actor that drains takes no marker, and holds its messages until it stops.
        let _ = actor.wait(None).await;
    }
}
