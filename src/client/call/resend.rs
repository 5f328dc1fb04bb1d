//! Sends a call to a durable actor again if its host has died with it. The actor recognizes the call by its number.

use super::Call;
use crate::{
    Member,
    client::failure::Failure,
    message::{CallErrorKind::OutcomeUnknown, RESEND_WINDOW, chain},
};

/// A call that makes its host's process crash should not go on to every host.
const MOST_RESENDS: u32 = 3;

/// An attempt that may have been stored.
pub(super) struct Doubt {
    cause: String,
    resends: u32,
}

impl Call<'_> {
    fn is_for_durable_actor(&self, host: &Member) -> bool {
        let head = &self.head;
        let is_ordinary_call: bool = head.wants_reply && head.notice.is_none() && head.message_id.is_none();
        is_ordinary_call && head.to.is_for_queue() && head.to.role().is_durable_on(host, head.kind)
    }

    /// Numbers the call before its first attempt on a durable actor.
    pub(super) fn number_for(&mut self, host: &Member) {
        if self.numbered.is_none() && self.is_for_durable_actor(host) {
            let numbered = self.caller.numbers.next(chain::key(self.head.kind, self.target.identity()));
            self.head.once.get_or_insert_default().number = Some(self.numbered.insert(numbered).number);
        }
    }

    /// Makes the failure transient if the call can safely be sent again.
    pub(super) fn consider_resend(&mut self, host: &Member, failure: Failure) -> Failure {
        let resends: u32 = self.doubt.as_ref().map_or(0, |doubt| doubt.resends);
        if !failure.is_interruption() || resends == MOST_RESENDS || !self.is_for_durable_actor(host) {
            return failure;
        }
        self.deadline = self.deadline.min(self.began + RESEND_WINDOW);
        self.head.once.get_or_insert_default().is_resent = true;
        self.doubt = Some(Box::new(Doubt { cause: failure.cause.clone(), resends: resends + 1 }));
        failure.transient(true)
    }

    /// A later attempt that was not delivered says nothing about an earlier attempt.
    pub fn conclude(&self, failure: Failure) -> Failure {
        match self.doubt.as_ref().filter(|_| !failure.delivered) {
            Some(doubt) => Failure::new(
                OutcomeUnknown,
                format_args!("{}; it was sent again, but {}", doubt.cause, failure.cause),
            ),
            None => failure,
        }
    }
}
