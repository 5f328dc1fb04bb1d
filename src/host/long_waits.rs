//! The list of a member's actors that have waited long. The lifecycle says when a wait has become long, and a
//! [`WaitReporter`] keeps the wait listed until it ends.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::Mailbox;
use crate::{
    lifecycle::{LONG_WAIT, Lifecycle, State},
    message::Role,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Wait {
    pub state: State,
    pub since: Instant,
}

#[derive(Clone)]
pub(crate) struct LongWait {
    pub kind: &'static str,
    /// Only an entity has an identity.
    pub identity: Option<Arc<str>>,
    pub wait: Wait,
}

#[derive(Default)]
pub(crate) struct LongWaits {
    /// By the address of the mailbox, because workers have no other name.
    listed: Mutex<BTreeMap<usize, LongWait>>,
    changed: Notify,
}

impl LongWaits {
    pub fn all(&self) -> Vec<LongWait> {
        self.listed.lock().values().cloned().collect()
    }

    /// Returns once a wait has been listed or has ended since the last return. Only one task may call this method.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub(super) fn of(&self, mailbox: &Arc<Mailbox>) -> Option<Wait> {
        self.listed.lock().get(&Arc::as_ptr(mailbox).addr()).map(|listed| listed.wait)
    }

    fn set(&self, mailbox: &Arc<Mailbox>, wait: Option<Wait>) {
        let key: usize = Arc::as_ptr(mailbox).addr();
        let kind: &'static str = mailbox.context.settings.name;
        let identity = (mailbox.context.role == Role::Entity).then(|| mailbox.identity.clone());
        match wait {
            Some(wait) => self.listed.lock().insert(key, LongWait { kind, identity, wait }),
            None => self.listed.lock().remove(&key),
        };
        self.changed.notify_one();
    }
}

/// Lists the long wait of one identity. Dropping the reporter ends the wait.
pub(super) struct WaitReporter {
    mailbox: Arc<Mailbox>,
    listed: Option<Wait>,
    /// Since when the actor has kept failing. Its attempts pass through many states, but are listed as one wait.
    failing_since: Option<Instant>,
    /// When the actor's present run began, if it was running at the last review.
    running_since: Option<Instant>,
}

impl WaitReporter {
    pub fn new(mailbox: Arc<Mailbox>) -> Box<Self> {
        Box::new(Self { mailbox, listed: None, failing_since: None, running_since: None })
    }

    /// Logs and lists a wait that has become long.
    pub fn report(&mut self, state: State, since: Instant) {
        self.mailbox.context.warn_of_long_wait(&self.mailbox.identity, state, since.elapsed());
        match state {
            State::BackingOff => _ = self.failing_since.get_or_insert(since),
            State::Loading | State::Starting if self.failing_since.is_some() => {}
            _ => self.list(Some(Wait { state, since })),
        }
    }

    /// Brings the list up to date with the lifecycle. Returns whether the listed wait is for a running handler, whose
    /// return the lifecycle itself does not watch for.
    pub fn review(&mut self, lifecycle: &Lifecycle) -> bool {
        let state: State = lifecycle.state();
        let has_run_long: bool = self.running_since.is_some_and(|since| since.elapsed() >= LONG_WAIT);
        if has_run_long || matches!(state, State::Dormant | State::HandingOver | State::Gone) {
            self.failing_since = None;
        }
        self.running_since = (state == State::Running).then(|| lifecycle.since());

        let present: Option<Wait> = self.mailbox.wait_in(state, lifecycle.since());
        let lasting: Option<Wait> =
            self.listed.filter(|wait| Some(*wait) == present && wait.state != State::BackingOff);
        let failing_since: Option<Instant> = self.failing_since.filter(|_| state != State::Running);
        self.list(lasting.or(failing_since.map(|since| Wait { state: State::BackingOff, since })));
        lasting.is_some() && state == State::Running
    }

    fn list(&mut self, wait: Option<Wait>) {
        if std::mem::replace(&mut self.listed, wait) != wait {
            self.mailbox.context.member.long_waits.set(&self.mailbox, wait);
        }
    }
}

impl Drop for WaitReporter {
    fn drop(&mut self) {
        self.list(None);
    }
}
