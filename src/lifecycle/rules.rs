//! The timeouts of a kind, and the deadlines that follow from them.

use std::time::Duration;

use tokio::time::Instant;

use super::KillCause;
use crate::time::{DEFAULT_STOP_TIMEOUT, later};

/// Under the default `stop_timeout`, the least and the most time that a stopping actor gets to answer the calls that
/// it has put aside. The most is below the default timeout of a call, so the calls at the new owner still succeed.
const SHORTEST_REPLY_WAIT: Duration = Duration::from_millis(2500);
const LONGEST_REPLY_WAIT: Duration = Duration::from_secs(8);

/// The time for `post_stop` after a handler that has outlasted the default `stop_timeout`.
const AFTER_LAST_CALLER: Duration = Duration::from_secs(60);

/// The settings that the machine follows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    /// The actor runs with or without messages, and never goes idle.
    pub always_runs: bool,
    pub idle_timeout: Duration,
    pub start_timeout: Duration,
    /// `None` if the application has set no timeout.
    pub stop_timeout: Option<Duration>,
}

/// When a stopping actor is killed, and why.
#[derive(Clone, Copy)]
pub(super) struct StopDeadline {
    pub at: Instant,
    pub cause: KillCause,
}

/// The time after which an actor gets no more of its backlog. The last tenth of its time is for `post_stop`.
pub(crate) fn last_feed(since: Instant, deadline: Instant) -> Instant {
    deadline - deadline.saturating_duration_since(since) / 10
}

impl Rules {
    /// The deadline of an actor that has had to stop `since` this time. Callers wait for its handlers up to
    /// `awaited_until`.
    pub(super) fn stop_deadline(
        &self,
        since: Instant,
        awaited_until: Option<Instant>,
        leave_by: Option<Instant>,
    ) -> StopDeadline {
        let timeout: Duration = self.stop_timeout.unwrap_or(DEFAULT_STOP_TIMEOUT);
        // By default, a handler has not hung for as long as a caller waits for it.
        let awaited_until: Option<Instant> = awaited_until.filter(|_| self.stop_timeout.is_none());
        let at: Instant =
            later(since, timeout).max(awaited_until.map_or(since, |until| until + AFTER_LAST_CALLER));
        match leave_by {
            Some(leave_by) if leave_by < at => StopDeadline { at: leave_by, cause: KillCause::LeaveTimeout },
            _ => StopDeadline { at, cause: KillCause::StopTimeout(timeout) },
        }
    }

    /// Until when an actor that finished its last message at `since` may answer calls and handle its own messages.
    /// At least half of the time to the `deadline` is left for `post_stop`.
    pub(super) fn settle_by(
        &self,
        since: Instant,
        deadline: Instant,
        owed_until: Option<Instant>,
    ) -> Instant {
        let halfway: Instant = since + deadline.saturating_duration_since(since) / 2;
        if self.stop_timeout.is_some() {
            return halfway;
        }
        let wanted: Instant = owed_until.unwrap_or(since);
        wanted.clamp(since + SHORTEST_REPLY_WAIT, since + LONGEST_REPLY_WAIT).min(halfway)
    }
}
