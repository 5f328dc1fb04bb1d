//! The durable entities that store the messages which are sent from outside a turn.
//!
//! Such a message is an ordinary call to an outbox. So it is stored once however often the call is sent, it can have an
//! idempotency key, and its sender needs no store.

use ractor::ActorProcessingErr;

use super::{Durable, Turn, body::Body};
use crate::{
    Request,
    message::{Post, Receiver},
};

pub(crate) struct Outbox;

impl Durable for Outbox {
    type Msg = Request<Post>;
    type State = ();

    async fn handle(
        &mut self,
        turn: &mut Turn<Self::Msg>,
        request: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let (Post { address, message, delay, key }, reply) = request.into_parts();
        let Receiver { role, kind, identity } =
            Receiver::decode(&address).ok_or("the receiver's address is unreadable")?;
        let mut body = Body::new(message, &reply.headers());
        body.key = key;
        turn.plan.send_encoded(role, &kind, &identity, body)?.after(delay);
        Ok(())
    }
}
