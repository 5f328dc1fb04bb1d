//! The states of an identity. The diagram in `mod.rs` shows the transitions.

use std::fmt;

/// What an identity is doing, or what it waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    /// The identity is not certainly this member's yet.
    #[default]
    AwaitingOwnership,
    /// An earlier owner may still have the identity's actor, or some of its messages.
    AwaitingRelease,
    /// The kind's `max_active` or `max_starting` is reached.
    AwaitingSlot,
    /// The member's lease has run out, or its peers have yet to allow higher tokens.
    AwaitingToken,
    /// A durable actor waits for the store.
    Loading,
    Starting,
    Running,
    Stopping(StopStep),
    /// The identity is lost and has no actor. Its messages are on their way to the new owner.
    HandingOver,
    /// The actor has failed, and starts again after a delay.
    BackingOff,
    /// No actor is needed now. The identity stays for its delayed casts, or so that its failures are remembered.
    Dormant,
    Gone,
}

/// The steps of a stop, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum StopStep {
    /// The actor finishes the message that it has been given.
    FinishingMessage,
    /// The actor still has to answer a call, or to open a request that it has put aside.
    AwaitingReplies,
    /// The actor handles the messages that it has sent to itself.
    FinishingOwnMessages,
    /// The actor runs `post_stop`, or ends by itself.
    Ending,
    Killed,
}

impl State {
    pub fn has_actor(self) -> bool {
        matches!(self, Self::Loading | Self::Starting | Self::Running | Self::Stopping(_))
    }

    /// The name for logs, reports and records.
    pub fn name(self) -> &'static str {
        match self {
            Self::AwaitingOwnership => "awaiting_ownership",
            Self::AwaitingRelease => "awaiting_release",
            Self::AwaitingSlot => "awaiting_slot",
            Self::AwaitingToken => "awaiting_token",
            Self::Loading => "loading",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stopping(_) => "stopping",
            Self::HandingOver => "handing_over",
            Self::BackingOff => "backing_off",
            Self::Dormant => "dormant",
            Self::Gone => "gone",
        }
    }

    /// What an identity waits for if it stays long in this state.
    pub fn waits_for(self) -> &'static str {
        match self {
            Self::AwaitingOwnership => "its peers to agree that this member is its owner",
            Self::AwaitingRelease => "its earlier owner to stop it",
            Self::AwaitingSlot => "room under `max_active` or `max_starting`",
            Self::AwaitingToken => "this member's lease",
            Self::Loading => "the store to give its state",
            Self::Starting => "`pre_start` or `post_start` to return",
            Self::Running | Self::Stopping(StopStep::FinishingMessage | StopStep::FinishingOwnMessages) => {
                "its handler to return"
            }
            Self::Stopping(StopStep::AwaitingReplies) => {
                "its actor to answer the calls that it has put aside"
            }
            Self::Stopping(StopStep::Ending) => "`post_stop` to return",
            Self::Stopping(StopStep::Killed) => "its killed actor to stop blocking a thread",
            Self::HandingOver => "its new owner to take its messages",
            Self::BackingOff => "the delay after a failure to end",
            Self::Dormant => "a delayed cast to fall due",
            Self::Gone => "nothing",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
