//! What the machine is told: the present situation, and the outcomes of its actions.

use std::sync::Arc;

use tokio::time::Instant;

/// All that is true of an identity at one moment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Situation {
    pub ownership: Ownership,
    pub backlog: Backlog,
    pub actor: ActorStatus,
}

/// Whether this member may run the identity. Each role has its own source for these facts.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ownership {
    pub right: Right,
    /// How often the identity has been lost or regained. Each such change also pauses the identity's mailbox.
    pub changes: u64,
    /// The lease is held, and a token can be issued.
    pub has_token: bool,
    /// The actor may take no further step, not even `post_stop`.
    pub is_revoked: bool,
    /// It matters only while the identity is lost, or this member is leaving.
    pub successor: Successor,
    /// Set once this member is leaving. The identity has to be gone by this time.
    pub leave_by: Option<Instant>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Right {
    #[default]
    Pending,
    /// The identity is ours once the peer with this id has said that it no longer has the identity.
    HeldBy(Arc<str>),
    Granted,
    /// With `is_exclusive`, the right had been granted. No other member can then start the identity before it is gone
    /// from here.
    Lost {
        is_exclusive: bool,
    },
}

/// The member that would take the identity's messages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Successor {
    #[default]
    None,
    /// There should be such a member soon, but nothing can be sent yet.
    Expected,
    Reachable,
}

/// What the identity's mailbox holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backlog {
    /// Calls or casts wait for the actor.
    pub has_waiting: bool,
    /// When the first delayed cast falls due.
    pub next_due: Option<Instant>,
    /// An earlier activation had a subscription, so the actor should start even without a message.
    pub wants_restart: bool,
    /// How many calls have ever come from other actors. An earlier owner has to hear of each, to find cycles.
    pub calls_from_actors: u64,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        !self.has_waiting && self.next_due.is_none() && !self.wants_restart
    }
}

/// What the present activation is doing. It means nothing while there is no actor.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ActorStatus {
    /// A durable actor waits for its state.
    pub is_loading: bool,
    pub has_started: bool,
    /// The actor will handle nothing more, because it has failed or has begun `post_stop`.
    pub is_ending: bool,
    /// The mailbox gives the actor no further message.
    pub is_paused: bool,
    /// The actor has not finished the message that the mailbox has given it.
    pub has_message: bool,
    /// Since when a handler has been running, for any message.
    pub handling_since: Option<Instant>,
    /// That handler has hung, so a worker has to be replaced.
    pub has_hung: bool,
    /// Until this time, a message that has to wait behind a handler does not wake the machine. So a busy actor costs
    /// few wake-ups, and a handler that has hung is still noticed.
    pub busy_until: Option<Instant>,
    /// Set while the actor owes replies. After this time, nobody waits for those replies.
    pub owed_until: Option<Instant>,
    /// A durable actor waits for the store to confirm its turns, or to give its messages.
    pub awaits_store: bool,
    /// When the last call or cast came.
    pub last_used: Option<Instant>,
    /// [`Action::StopIfIdle`](super::Action::StopIfIdle) has not been carried out yet.
    pub awaits_idle_stop: bool,
}

/// The outcome of an action.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Event {
    /// The peer that was asked for a release has answered, or could not be asked.
    Asked {
        has_released: bool,
    },
    /// With `is_above_cap`, the actor may start although `max_active` is reached.
    SlotReserved {
        is_above_cap: bool,
    },
    /// The actor exists, and has begun to start.
    Spawned,
    OwnMessagesFinished,
    /// The actor is gone, or its factory has failed.
    Ended(Ending),
    Forwarded {
        /// The backlog has become shorter.
        has_progress: bool,
        /// A cast may have reached the new owner, so no later cast may be handled here.
        may_have_arrived: bool,
    },
}

/// How an activation ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Ending {
    /// A hook or the factory failed or panicked, or the actor was killed.
    pub has_failed: bool,
    /// Whether the actor began a message from the mailbox, and whether it finished such a message.
    pub has_begun: bool,
    pub has_finished: bool,
    pub left_messages: bool,
    pub was_subscribed: bool,
}
