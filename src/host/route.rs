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

    /// Like `deliver`, unless the member is too busy for a new call.
    fn admit(&self, head: &Head<'_>, envelope: Envelope, sender: &str) -> Result<(), Refused> {
        let context: &KindContext = self.context();
        if envelope
            .timeout_of_new_work()
            .is_some_and(|timeout| !context.member.congestion.admits(timeout, envelope.metadata.arrived))
        {
            context.warn_of_overload(head.identity, "this member's threads cannot keep up with its calls");
            return Err(Refused(Code::Overloaded, envelope));
        }
        self.deliver(head, envelope, sender).inspect_err(|Refused(code, _)| {
            if *code == Code::Overloaded {
                context.warn_of_overload(head.identity, "they come faster than they are handled");
            }
        })
    }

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
