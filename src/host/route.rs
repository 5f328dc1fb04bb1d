//! Where the messages for one kind go, whether its actors are entities, a singleton or workers.

use super::KindContext;
use crate::message::{
    CallId, Envelope, Refused, ReplyTo,
    protocol::{Code, Head},
};

pub(crate) trait Route: Send + Sync {
    fn context(&self) -> &KindContext;

    /// Queues an envelope from the member `sender`, and starts its actor if need be.
    fn deliver(&self, head: &Head<'_>, envelope: Envelope, sender: &str) -> Result<(), Refused>;

    /// Takes a call out of its queue, if it is still there. `is_abandoned` says that its caller has gone.
    fn withdraw(&self, identity: &str, call: CallId, is_abandoned: bool);

    /// Serves a request that is for no actor's queue, such as the question whether an identity is gone.
    fn serve(&self, _head: &Head<'_>, _message: &[u8], reply_to: ReplyTo) {
        reply_to.respond(Code::Unsupported, Vec::new());
    }

    /// The bytes that follow the status code in the response to a refused envelope.
    fn detail(&self, _code: Code) -> Vec<u8> {
        Vec::new()
    }
}
