//! What is known of the one message that the actor has from us.

use tokio::time::Instant;

use crate::entity::{chain::Chain, letter::Letter, protocol::Stamp, reply_to::CallId};

/// A message that the actor has been sent, or a marker alone.
#[derive(Default)]
pub(super) struct Turn {
    pub number: u64,
    pub stage: Stage,
    pub is_marker_alone: bool,
    pub is_cast: bool,
    /// A handler has begun since it was sent, and a hook has opened or dropped the request.
    pub may_have_begun: bool,
    pub is_opened: bool,
    /// The request was dropped unopened outside the hooks. If the actor ends now, its mailbox did that.
    pub returned: Option<Letter>,
    /// The unanswered call, if entities wait for it.
    pub call: Option<(CallId, Option<Instant>, Chain)>,
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    /// It may not be in ractor's mailbox yet, so a marker could overtake it.
    #[default]
    Sending,
    /// The same, and a handler has returned meanwhile.
    NeedsMarker,
    Sent,
    Marked,
}

impl Turn {
    pub fn is_sending(&self) -> bool {
        matches!(self.stage, Stage::Sending | Stage::NeedsMarker)
    }

    /// Once a marker is out, the handler may have returned and left the reply to a task.
    pub fn chain(&self) -> Option<&Chain> {
        let (_, deadline, chain) = self.call.as_ref().filter(|_| self.stage != Stage::Marked)?;
        deadline.is_none_or(|deadline| Instant::now() < deadline).then_some(chain)
    }

    pub fn forget_caller(&mut self, id: CallId) {
        self.call.take_if(|(call, ..)| *call == id);
    }
}
