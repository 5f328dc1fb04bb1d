//! Finds out when an actor has worked through the messages in its mailbox.
//!
//! ractor does not tell the length of a mailbox. So a *marker* is sent behind the messages: a call with a variant
//! that no actor has. ractor drops the marker when the actor comes to it, and that closes the marker's reply port.
//!
//! A marker ends a `ThreadLocalActor`. For an actor that may be thread-local, see `receipt`.

use ractor::{ActorCell, message::SerializedMessage};
use tokio::sync::oneshot;

/// The variant of a marker.
pub(crate) const MARKER: &str = "ractor-kube marker";

/// The returned receiver fails when ractor drops the marker. `None` if the actor takes no more messages.
pub(crate) fn send_marker(actor: &ActorCell) -> Option<oneshot::Receiver<Vec<u8>>> {
    let (reply, dropped) = oneshot::channel::<Vec<u8>>();
    let marker = SerializedMessage::Call {
        variant: MARKER.into(),
        args: Vec::new(),
        reply: reply.into(),
        metadata: None,
    };
    actor.send_serialized(marker).is_ok().then_some(dropped)
}
