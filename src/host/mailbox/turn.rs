//! What is known of the one message that we have sent to the actor.

use std::time::Duration;

use tokio::{
    sync::oneshot::{self, error::TryRecvError},
    time::Instant,
};

use crate::message::{CallId, Envelope, Metadata, chain::Chain, protocol::Stamp};

/// A message that the actor has been sent, or a marker alone.
#[derive(Default)]
pub(super) struct Turn {
    pub number: u64,
    pub stage: Stage,
    pub is_marker_alone: bool,
    /// The message is a cast, and its loss would be a dead letter.
    pub is_cast: bool,
    /// A handler has begun that may be the handler of this message.
    pub may_have_begun: bool,
    /// A hook has opened or dropped the request.
    pub is_opened: bool,
    /// The request was dropped unopened outside the hooks. If the actor ends now, ractor dropped the request with
    /// the actor's mailbox.
    pub returned: Option<Envelope>,
    /// The metadata of a cast that the actor's `From` or its handler has taken. The cast can be rebuilt from it.
    pub opened_cast: Option<Box<Metadata>>,
    /// Set if `From` has opened or dropped the request, so that the request cannot show which handler is handling
    /// it. This marker was sent just ahead of the message, so handlers that begin before the marker handle other
    /// messages.
    pub leading_marker: Option<oneshot::Receiver<Vec<u8>>>,
    /// The unanswered call, if entities wait for it.
    pub call: Option<(CallId, Option<Instant>, Chain)>,
    pub stamp: Option<Stamp>,
    /// When a call was sent to the actor, and the call's timeout. `None` again once a handler has begun.
    pub sent: Option<(Instant, Duration)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    /// The actor's `From` is running.
    #[default]
    Converting,
    /// The message may not be in ractor's mailbox yet, so a marker could overtake the message.
    Sending,
    /// As `Sending`, and a handler has returned meanwhile.
    NeedsMarker,
    Sent,
    Marked,
    /// The actor took no more messages.
    Refused,
}

impl Turn {
    pub fn is_sending(&self) -> bool {
        matches!(self.stage, Stage::Converting | Stage::Sending | Stage::NeedsMarker)
    }

    pub fn handler_begins(&mut self) {
        let is_before_marker =
            |marker: &mut oneshot::Receiver<_>| marker.try_recv() == Err(TryRecvError::Empty);
        let has_message: bool = !matches!(self.stage, Stage::Converting | Stage::Refused);
        if has_message && !self.leading_marker.as_mut().is_some_and(is_before_marker) {
            self.may_have_begun = true;
        }
    }

    /// Whether the actor has begun the message that its `From` made of the request. The message must then not be
    /// delivered again.
    pub fn has_begun_converted(&self) -> bool {
        self.leading_marker.is_some() && self.may_have_begun
    }

    /// The chain of the call, while its caller is blocked by this turn. There is none once a marker has been sent,
    /// because the handler may have returned and left the reply to a task.
    pub fn chain(&self) -> Option<&Chain> {
        let (_, deadline, chain) = self.call.as_ref().filter(|_| self.stage != Stage::Marked)?;
        deadline.is_none_or(|deadline| Instant::now() < deadline).then_some(chain)
    }

    pub fn forget_caller(&mut self, id: CallId) {
        self.call.take_if(|(call, ..)| *call == id);
    }
}
