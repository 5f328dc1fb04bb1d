//! Decides when to send a probe, which asks etcd for its revision, and what the answer means.
//!
//! A watch is served from the API server's cache. The watch stays open and silent if the server has lost etcd, or if
//! etcd was restored to an earlier revision. A probe is a consistent list of one object, and detects both cases.
//! Either the probe fails, or its revision is below the view's revision, or the view's newest object differs from
//! what the probe finds. A member also gets that object, in case the server answers lists from its cache.

use std::time::Duration;

use tokio::time::Instant;

use super::{Object, Policy, retry::Delays};
use crate::Error;

pub(super) struct Probes {
    period: Duration,
    delays: Delays,
    due: Instant,
    /// When the probe under way was sent, and the version that the view had then.
    sent: Option<(Instant, Option<u64>)>,
    doubt: Option<Doubt>,
    newest: Option<Newest>,
}

/// The object that changed last. Checking this object is enough, because a restore that undoes any change also undoes
/// the last change.
struct Newest {
    name: String,
    version: String,
    /// Whether the probe under way asks for this object.
    is_probed: bool,
    /// Whether the last probe found this object changed or gone. The watch has had time since then to report that.
    differed: bool,
}

/// The answer to a probe: the revision of etcd, and the version of the object that was asked for.
pub(super) struct Probed {
    pub revision: String,
    pub object: Option<String>,
}

/// What has gone wrong since the last probe or list that succeeded.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    /// The server was reachable, and rejected a request or gave a doubtful list.
    Refusal,
    /// The server failed or was unreachable. etcd may have been restored meanwhile, and may have reached our version
    /// again with other changes.
    Outage,
}

pub(super) enum Verdict {
    /// The view is up to date.
    Current,
    /// Only a list can tell whether the view is up to date.
    Unknown,
    /// The next probe will tell whether the view is up to date.
    Undecided,
    /// etcd has gone back to an earlier revision, or the watch is behind.
    WentBack,
}

impl Policy {
    pub(super) fn probe_timeout(&self) -> Duration {
        self.request_timeout.min(self.watch_timeout * 3 / 10)
    }
}

impl Probes {
    pub fn new(policy: &Policy, now: Instant) -> Self {
        let period = policy.watch_timeout - policy.probe_timeout();
        Self {
            period,
            delays: policy.retry.delays(),
            due: now + period,
            sent: None,
            doubt: None,
            newest: None,
        }
    }

    /// When the next probe is due. `None` while a probe is under way.
    pub fn due(&self) -> Option<Instant> {
        self.sent.is_none().then_some(self.due)
    }

    pub fn has_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    pub fn removed(&mut self, name: &str) {
        self.newest.take_if(|newest| newest.name == name);
    }

    pub fn set_newest(&mut self, object: Option<&impl Object>) {
        self.newest = object.map(|object| Newest {
            name: object.name().into(),
            version: object.version().into(),
            is_probed: false,
            differed: false,
        });
    }

    /// Notes that a probe is being sent. Returns the name of the object that the probe should ask for.
    pub fn send(&mut self, version: Option<&str>, now: Instant) -> Option<String> {
        self.sent = Some((now, version.and_then(|version| version.parse().ok())));
        let newest = self.newest.as_mut()?;
        newest.is_probed = true;
        Some(newest.name.clone())
    }

    /// Notes that a list or a probe that was sent at `asked` has succeeded.
    pub fn confirm(&mut self, asked: Instant) {
        self.delays.reset();
        self.due = asked + self.period.mul_f64(0.85 + 0.1 * fastrand::f64());
        self.sent = None;
        self.doubt = None;
    }

    /// Makes the view wait for a probe, although a list has just succeeded.
    pub fn doubt_list(&mut self, now: Instant) {
        self.doubt = Some(Doubt::Refusal);
        self.due = now;
    }

    /// Notes that a request has failed. If the request was not a probe, a probe is due as soon as a watch is open
    /// again.
    pub fn failed(&mut self, error: &Error, was_probe: bool, now: Instant) {
        let doubt = if matches!(error.status(), Some(400..500)) { Doubt::Refusal } else { Doubt::Outage };
        self.doubt = self.doubt.max(Some(doubt));
        self.due = match self.sent.take().filter(|_| was_probe) {
            Some((sent, _)) => self.delays.after_failure(sent, error, now),
            None => now,
        };
    }

    /// Judges a probe's answer. Returns `None` if a list or a failure since the probe has made the answer obsolete.
    pub fn answered(&mut self, probed: &Probed, now: Instant) -> Option<Verdict> {
        let (sent, view_version) = self.sent.take()?;
        let differing = self
            .newest
            .as_mut()
            .filter(|newest| newest.is_probed && probed.object.as_ref() != Some(&newest.version));
        let differed = differing.map(|newest| std::mem::replace(&mut newest.differed, true));
        Some(
            if differed == Some(true)
                || probed.revision.parse().is_ok_and(|revision: u64| Some(revision) < view_version)
            {
                Verdict::WentBack
            } else if self.doubt == Some(Doubt::Outage) {
                Verdict::Unknown
            } else if differed.is_some() {
                self.due = now + self.period / 10;
                Verdict::Undecided
            } else {
                self.confirm(sent);
                Verdict::Current
            },
        )
    }
}
