//! Delivers peers' messages to a `ThreadLocalActor`.
//!
//! Such an actor fails on a marker, so each of its messages needs a receipt. Only a typed message can have a receipt,
//! and an `ActorCell` tells neither the sort of its actor nor how to decode its messages. So the application registers
//! the actor's type.

use std::{any::TypeId, collections::BTreeMap};

use parking_lot::RwLock;
use ractor::{ActorCell, Message, message::SerializedMessage, thread_local::ThreadLocalActor};

use super::loss::Loss;
use crate::runtime::{Receipt, contain, send_in_span};

/// Decodes a message and sends it to the actor. A message that cannot be decoded is dropped, and has no receipt.
type TypedDelivery = fn(&ActorCell, SerializedMessage) -> Result<Option<Receipt>, Loss>;

/// By the type of the messages. It serves the whole process, as ractor's process groups do.
static DELIVERIES: RwLock<BTreeMap<TypeId, TypedDelivery>> = RwLock::new(BTreeMap::new());

/// Lets thread-local actors of type `A` take messages from other members through ractor's process groups.
///
/// Call this function before the first such actor joins a group. Without the call, the actor fails once a peer has
/// sent it a message. An ordinary [`Actor`](ractor::Actor) needs no registration.
///
/// The delivery uses a private `tracing` subscriber, and so ends `tracing`'s fallback to the `log` crate. To see this
/// library's log, install a `tracing` subscriber.
pub fn register_thread_local<A: ThreadLocalActor>() {
    DELIVERIES.write().insert(TypeId::of::<A::Msg>(), decode_and_send::<A::Msg>);
}

/// `None` unless the application has registered an actor with the same type of messages.
pub(super) fn typed_delivery(actor: &ActorCell) -> Option<TypedDelivery> {
    DELIVERIES.read().get(&actor.get_type_id()).copied()
}

fn decode_and_send<M: Message>(
    actor: &ActorCell,
    message: SerializedMessage,
) -> Result<Option<Receipt>, Loss> {
    let Ok(Ok(message)) = contain(|| M::deserialize(message)) else {
        tracing::debug!(actor = %actor.get_id(), "dropping a peer's message that the actor cannot decode");
        return Ok(None);
    };
    send_in_span(actor, message).map(Some).ok_or(Loss::Stopped)
}
