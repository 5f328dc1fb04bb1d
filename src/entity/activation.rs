//! One run of an actor that is fed from a mailbox, with the deadlines of its start and its stop.

use std::{future::pending, pin::Pin, sync::Arc, time::Duration};

use ractor::ActorCell;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{backoff::STABLE, mailbox::Mailbox};
use crate::{
    runtime::{Instance, send_marker},
    time::after,
};

/// How many rounds of messages a stopping actor may send to itself. Some actors never stop sending them.
const ROUNDS: usize = 1024;
/// The least time between checks of an entity that is past its idle timeout but still busy.
const BUSY_RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Activation {
    instance: Instance,
    mailbox: Arc<Mailbox>,
    began: Instant,
    start_by: Instant,
    missed: Option<Missed>,
}

/// Which deadline an actor has missed, and was killed for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Missed {
    Start,
    Stop,
}

/// How an activation ended.
pub(super) struct Ending {
    pub failure: Option<String>,
    pub missed: Option<Missed>,
    /// Whether the actor began a message from our mailbox, and whether it finished such a message.
    pub has_begun: bool,
    pub has_finished: bool,
    /// The actor had started, and ran long enough to count as healthy.
    pub was_stable: bool,
}

impl Ending {
    pub fn unstarted(cause: String) -> Self {
        Self { failure: Some(cause), missed: None, has_begun: false, has_finished: false, was_stable: false }
    }
}

/// The time after which a stopping actor gets no more of its backlog, so that it has time for `post_stop`.
pub(super) fn last_feed(deadline: Instant, stop_timeout: Duration) -> Instant {
    deadline.checked_sub(stop_timeout / 10).unwrap_or(deadline)
}

impl Activation {
    pub fn new(instance: Instance, mailbox: Arc<Mailbox>) -> Self {
        let start_by = after(mailbox.context.settings.start_timeout);
        Self { instance, mailbox, began: Instant::now(), start_by, missed: None }
    }

    /// Waits for the first sign that the actor will end, and pauses the mailbox once the actor is idle. Call
    /// [`run`](Self::run) afterwards. An idle entity spends its life in this future, so the future holds one timer
    /// and little else.
    pub async fn serve(&mut self, idle_timeout: Duration) {
        let mut idle_by = after(idle_timeout);
        loop {
            let changed = self.mailbox.changed();
            let (is_paused, has_started, takes_messages) = self
                .mailbox
                .read(|state| (state.paused, state.actor.has_started, state.actor.takes_messages()));
            let due = if !is_paused && has_started && takes_messages {
                idle_by
            } else if !is_paused && !has_started && Instant::now() < self.start_by {
                idle_by.min(self.start_by)
            } else {
                return;
            };
            tokio::select! {
                biased;
                () = self.instance.ended() => return,
                () = changed => {}
                () = sleep_until(due) => {}
            }
            if idle_by <= Instant::now() {
                self.mailbox.pause_if(|state| state.is_unused() && state.used.0.elapsed() >= idle_timeout);
                let left = idle_timeout.saturating_sub(self.mailbox.read(|state| state.used.0.elapsed()));
                idle_by = after(if left.is_zero() { idle_timeout.max(BUSY_RECHECK) } else { left });
            }
        }
    }

    /// Returns when the actor is gone, or has missed a deadline. The future `stop` completes when the actor should
    /// stop, and gives the deadline for the stop.
    pub async fn run(&mut self, stop: Pin<&mut impl Future<Output = Instant>>) {
        let mailbox = &*self.mailbox;
        let cell = self.instance.cell.clone();
        let start_by = self.start_by;
        // An actor can begin to end by itself.
        let unasked = async {
            let ending = || mailbox.until(|state| state.actor.has_started && !state.actor.takes_messages());
            let is_late = timeout_at(start_by, ending()).await.is_err();
            if is_late && !mailbox.read(|state| state.actor.has_started) {
                return Missed::Start;
            }
            ending().await;
            sleep_until(after(mailbox.context.stop_timeout)).await;
            Missed::Stop
        };
        let stop = async {
            let deadline = stop.await;
            let _ = timeout_at(deadline, wind_down(mailbox, &cell, deadline)).await;
            Missed::Stop
        };
        self.missed = tokio::select! {
            biased;
            () = self.instance.ended() => None,
            missed = unasked => Some(missed),
            missed = stop => Some(missed),
        };
    }

    /// Kills the actor, unless it is gone.
    pub async fn end(mut self) -> Ending {
        self.mailbox.ending();
        self.instance.kill().await;
        let actor = self.mailbox.ended().await;
        let context = &self.mailbox.context;
        let killed = self.missed.map(|missed| match missed {
            Missed::Start => {
                format!("it did not start within {:?}, and was killed", context.settings.start_timeout)
            }
            Missed::Stop => format!("it did not stop within {:?}, and was killed", context.stop_timeout),
        });
        let failure = self.instance.failure().map(String::from).or(killed);
        let has_begun = actor.has_begun;
        let has_finished = actor.has_finished;
        let was_stable = actor.has_started && self.began.elapsed() >= STABLE;
        Ending { failure, missed: self.missed, has_begun, has_finished, was_stable }
    }
}

/// Lets the actor finish what it has begun, and stops the actor. Unless the mailbox is paused, the actor first
/// handles its backlog. This function never returns.
async fn wind_down(mailbox: &Mailbox, actor: &ActorCell, deadline: Instant) {
    mailbox.watch();
    let worked_off = mailbox.until(|state| state.paused || state.is_idle());
    let _ = timeout_at(last_feed(deadline, mailbox.context.stop_timeout), worked_off).await;
    mailbox.pause();
    mailbox.until(|state| state.is_free()).await;

    // A reply may depend on a message that the actor has yet to send itself. Wait for such replies for half of the
    // remaining time, and leave the other half for `post_stop`.
    let halfway = after(deadline.saturating_duration_since(Instant::now()) / 2);
    let _ = timeout_at(halfway, mailbox.until(|state| state.actor.owed == 0)).await;
    // ractor's `drain` would refuse the actor's messages to itself, and so fail their handlers.
    for _ in 0..ROUNDS {
        let handled = mailbox.read(|state| state.actor.handled);
        let Some(marker) = send_marker(actor) else { break };
        let _ = marker.await;
        if mailbox.read(|state| state.actor.handled) == handled || halfway <= Instant::now() {
            break;
        }
    }
    actor.stop(None);
    pending().await
}
