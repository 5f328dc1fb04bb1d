//! How long a leave may take, and how its steps share that time.
//!
//! The kubelet kills a pod's processes when the pod's grace period ends. For a pod that is being deleted, the API
//! server stores that moment as the `deletionTimestamp`. The period began with the deletion, so the time that a preStop
//! hook has used is already taken off. A second deletion can bring the moment forward, and a force delete makes it now.
//! A container that is stopped without a deletion gets the pod's `terminationGracePeriodSeconds`.

use std::{future::pending, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{sync::watch, time::Instant};

use super::parts::Parts;
use crate::{kubernetes::Api, membership::Pod, time::LONGEST};

/// However little is left of the grace period, the kubelet waits this long between SIGTERM and SIGKILL.
const KUBELET_MINIMUM: Duration = Duration::from_secs(2);
/// A leave ends this long before the grace period does. What we know of the API server's time can be a second behind,
/// and the process needs a moment to exit.
const MARGIN: Duration = Duration::from_secs(1);
/// The end of a leave that the actors may not use. It is for removing the record and closing the links. A short leave
/// keeps only a quarter of its time for that.
const RESERVE: Duration = Duration::from_secs(2);
/// How long a leave waits in all for the API server and for peers, unless `leave_timeout` is set.
const NETWORK_TIME: Duration = Duration::from_secs(10);

/// When each step of a leave has to be over.
#[derive(Clone, Copy)]
pub(super) struct Deadlines {
    /// For entities, singletons, workers and late replies.
    pub actors: Instant,
    pub record: Instant,
    pub links: Instant,
    pub end: Instant,
}

impl Deadlines {
    fn new(began: Instant, time: Duration) -> Self {
        let end = began + time;
        let reserve = RESERVE.min(time / 4);
        Self { actors: end - reserve, record: end - reserve / 4, links: end - reserve / 8, end }
    }
}

/// The deadlines of a leave that begins now. They move when the pod's grace period changes.
pub(super) struct Schedule {
    /// How long the leave may take, as known when it began.
    pub time: Duration,
    /// How much of that time may go to waiting for the API server and for peers.
    pub network_time: Duration,
    pub deadlines: Deadlines,
    /// `None` if the time is fixed.
    grace: Option<GracePeriod>,
}

impl Schedule {
    pub fn fixed(time: Duration) -> Self {
        Self { time, network_time: time, deadlines: Deadlines::new(Instant::now(), time), grace: None }
    }

    pub fn of(parts: &Parts) -> Self {
        let Some(registrar) = parts.provider.registrar.as_ref().filter(|_| parts.leave_timeout.is_none())
        else {
            return Self::fixed(parts.leave_timeout.unwrap_or(NETWORK_TIME));
        };
        let mut grace = GracePeriod {
            api: parts.provider.api.clone(),
            uid: registrar.uid.clone(),
            pod: registrar.watch_pod(),
            ends: None,
        };
        let time: Duration = usable(grace.new_remainder().unwrap_or(parts.provider.grace_period));
        Self { network_time: NETWORK_TIME.min(time), grace: Some(grace), ..Self::fixed(time) }
    }

    /// Runs `step` with the actors' deadline. If that deadline moves, drops the step and begins it again.
    pub async fn for_actors<F: Future<Output = ()>>(&mut self, step: impl Fn(Instant) -> F) {
        loop {
            let deadline = self.deadlines.actors;
            tokio::select! {
                biased;
                () = step(deadline) => return,
                () = self.follow_change() => {}
            }
        }
    }

    /// Waits until the end of the grace period changes, and moves the deadlines.
    async fn follow_change(&mut self) {
        let Some(grace) = &mut self.grace else { return pending().await };
        let was_deleted = grace.ends.is_some();
        let remainder: Duration = grace.changed().await;
        let deadlines = Deadlines::new(Instant::now(), usable(remainder));
        if !was_deleted || deadlines.end < self.deadlines.end {
            self.deadlines = deadlines;
        }
    }

    /// The deadlines for the steps that follow the actors' stop. Those steps get no more than what is left of the
    /// `network_time` when `used` is taken off, however long the grace period is.
    pub fn last_steps(&self, used: Duration) -> Deadlines {
        let now = Instant::now();
        let by = |percent: u32| now + (self.network_time * percent / 100).saturating_sub(used);
        let Deadlines { actors, record, links, end } = self.deadlines;
        Deadlines { actors, record: record.min(by(90)), links: links.min(by(95)), end: end.min(by(100)) }
    }
}

/// The time for a leave, if `remainder` is left of the grace period.
fn usable(remainder: Duration) -> Duration {
    remainder.saturating_sub(MARGIN).clamp(KUBELET_MINIMUM, LONGEST)
}

/// Follows the deletion of our own pod.
struct GracePeriod {
    api: Arc<Api>,
    uid: String,
    pod: watch::Receiver<Option<Pod>>,
    /// The last `deletionTimestamp` that the pod has shown.
    ends: Option<Timestamp>,
}

impl GracePeriod {
    /// What is left of the grace period, if the pod shows a new end for it.
    fn new_remainder(&mut self) -> Option<Duration> {
        let ends: Timestamp =
            self.pod.borrow_and_update().as_ref().filter(|pod| pod.uid == self.uid)?.grace_ends?;
        let is_new = self.ends.replace(ends) != Some(ends);
        let millis: i64 = ends.as_millisecond() - self.api.now().as_millisecond();
        is_new.then(|| Duration::from_millis(millis.try_into().unwrap_or(0)))
    }

    /// Waits until the pod shows a new end for the grace period, and returns what is left of the period.
    async fn changed(&mut self) -> Duration {
        while self.pod.changed().await.is_ok() {
            if let Some(remainder) = self.new_remainder() {
                return remainder;
            }
        }
        pending().await
    }
}
