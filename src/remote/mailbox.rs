//! Waits until an actor has worked through the messages in its mailbox.

use ractor::ActorCell;

use crate::runtime::send_marker;

/// Ends when the actor has handled all that is in its mailbox now, or has stopped.
pub(super) async fn worked_through(actor: &ActorCell) {
    if let Some(dropped) = send_marker(actor) {
        let _ = dropped.await;
    } else {
        // An actor that drains takes no marker, and holds its messages until it stops.
        let _ = actor.wait(None).await;
    }
}
