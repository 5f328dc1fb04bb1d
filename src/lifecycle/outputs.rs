//! What the machine asks its driver to do.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Next {
    /// Carry out the action, and call `advance` again.
    Do(Action),
    /// Call `advance` again after an event, after a change of the situation, or at this time.
    Wait(Option<Instant>),
}

/// Of `AskForRelease`, `ReserveSlot` and `Forward`, only one is under way at a time. Each replaces the last.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    /// Ask this peer to answer once it no longer has the identity. Gives `Event::Asked`.
    AskForRelease(Arc<str>),
    /// Wait until the kind's limits allow a start. Gives `Event::SlotReserved`.
    ReserveSlot,
    /// Send the calls back to their callers, and some casts to the new owner. Gives `Event::Forwarded`.
    ///
    /// A probe sends one cast, and keeps the cast even if the new owner cannot read it. If the probe is refused, the
    /// whole backlog can still be handled here, in order.
    Forward {
        is_probe: bool,
    },
    /// Abandon the one of these three actions that is under way. Casts go back into the mailbox.
    CancelRequest,
    /// Issue a token, resume the mailbox and spawn the actor. Gives `Event::Spawned` or `Event::Ended`, or no event if
    /// the situation has changed meanwhile.
    Start,
    /// Move the delayed casts that are due to the end of the queue.
    QueueDueCasts,
    /// Pause the mailbox, unless a message has come after this time. The driver may put this off, to spread the work.
    StopIfIdle {
        last_used: Instant,
    },
    Pause,
    /// Resume the mailbox of a lost identity, unless its ownership has changed again.
    Resume,
    /// Let the actor handle the messages that it sends itself, up to this time. Gives `Event::OwnMessagesFinished`.
    FinishOwnMessages {
        until: Instant,
    },
    /// Ask the actor to run `post_stop`.
    Stop,
    Kill(KillCause),
    /// Set `Backlog::wants_restart`.
    RequestRestart,
    /// Fail the waiting calls, because the actor keeps failing to start.
    RefuseCalls,
    /// Empty the mailbox. The calls go back to their callers, and the casts are dead letters.
    Discard(LossCause),
    /// Tell operators that the identity has been waiting since this time, in its present state.
    ReportWait {
        since: Instant,
    },
    /// Forget the identity, unless a message has come meanwhile. The machine's work is then over.
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum KillCause {
    StartTimeout(Duration),
    StopTimeout(Duration),
    /// The time for this member's leave is up.
    LeaveTimeout,
    /// The actor is still loading, and has nothing to do any more.
    Unneeded,
    Revoked,
    /// A worker's handler has run for too long.
    Hung,
}

/// Why the machine gives up on messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LossCause {
    NoStart,
    NoSuccessor,
    Revoked,
}

/// The frequent changes that have to wake the machine. Every other change of the situation always wakes it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Interests {
    /// The actor finishes a message, or answers a call.
    pub progress: bool,
    /// The peers' claims, the view, the links or the lease change.
    pub cluster: bool,
}
