//! Finds out when an actor has worked through the messages in its mailbox.
//!
//! ractor does not tell the length of a mailbox. So a *marker* is sent behind the messages: a call with a variant
//! that no actor has. ractor drops the marker when the actor comes to it, and that closes the marker's reply port.

use ractor::{ActorCell, message::SerializedMessage};
use tokio::sync::oneshot;

/// The variant of a marker.
pub(super) const MARKER: &str = "ractor-kube marker";

/// Ends when the actor has handled all that is in its mailbox now, or has stopped.
pub(super) async fn worked_through(actor: &ActorCell) {
    let (reply, dropped) = oneshot::channel::<Vec<u8>>();
    let marker = SerializedMessage::Call {
        variant: MARKER.into(),
        args: Vec::new(),
        reply: reply.into(),
        metadata: None,
    };
    if actor.send_serialized(marker).is_ok() {
        let _ = dropped.await;
    } else {
        // An actor that drains takes no marker, and holds its messages until it stops.
        let _ = actor.wait(None).await;
    }
}
