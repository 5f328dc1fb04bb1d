//! When a candidate may bid for a Lease, and what it writes. Every wait is measured by this member's own clock, never
//! by the times that are written in the Lease.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    kubernetes::lease::{ANNOTATION, Lease, TermRecord},
    membership::record::LABEL,
};

const DAY: i64 = 24 * 3600;

/// A valid name for the Lease of any singleton. The hash tells apart names whose readable parts are the same.
pub(super) fn lease_name(cluster: &str, singleton: &str) -> String {
    let readable = |text: &str| -> String {
        text.chars().filter(char::is_ascii_alphanumeric).take(16).map(|c| c.to_ascii_lowercase()).collect()
    };
    let hash = xxh3_64(format!("{cluster}\0{singleton}").as_bytes());
    format!("ractor-kube-{}-{}-{hash:016x}", readable(cluster), readable(singleton))
}

/// The durations of a term, as fractions of the Lease's duration. `renew`, `wind_down` and `end` count from when the
/// last successful write was sent.
#[derive(Clone, Copy)]
pub(crate) struct Timing(pub Duration);

impl Timing {
    /// When the next renewal is sent.
    pub fn renew(self) -> Duration {
        self.0 / 5
    }

    /// How long a bid may take. A slower bid would leave no time for a renewal that is just as slow.
    pub fn bid(self) -> Duration {
        self.wind_down() / 2
    }

    /// How soon after a failed write was sent the next attempt is sent.
    pub fn retry(self) -> Duration {
        self.0 / 20
    }

    /// When the actor is asked to stop.
    pub fn wind_down(self) -> Duration {
        self.0 * 7 / 10
    }

    /// When the actor is killed. The last fifth of the Lease's duration allows for clocks that run at different
    /// speeds.
    pub fn end(self) -> Duration {
        self.0 * 8 / 10
    }
}

/// What a candidate knows besides the Lease itself.
pub(crate) struct Evidence {
    /// The kubelet has seen the holder's container exit, or the run that the holder's term belongs to is known to be
    /// over.
    pub holder_died: bool,
    /// No member is older than this member, so no member can have held a Lease that this member never saw.
    pub eldest: bool,
}

pub(crate) struct Election {
    pub name: String,
    cluster: String,
    me: String,
    pub timing: Timing,
    pub seen: Option<Lease>,
    /// The Lease as the cache last had it. Answers to our own requests can be newer than the cache, so the cached
    /// Lease counts only when it changes.
    last_cached: Option<Lease>,
    /// When this member first saw the Lease in the state `seen`.
    since: Instant,
    /// The duration of the last Lease that this member saw. `None` if it has never seen the Lease.
    lasts: Option<Duration>,
    highest_token: u64,
    /// The token of the first bid that has not succeeded, since a bid of ours last succeeded or another member last
    /// held the Lease.
    pub failed_from: Option<u64>,
}

impl Election {
    pub fn new(cluster: &str, singleton: &str, me: &str, duration: Duration, now: Instant) -> Self {
        Self {
            name: lease_name(cluster, singleton),
            cluster: cluster.into(),
            me: me.into(),
            timing: Timing(duration),
            seen: None,
            last_cached: None,
            since: now,
            lasts: None,
            highest_token: 0,
            failed_from: None,
        }
    }

    pub fn observe(&mut self, lease: Option<Lease>, now: Instant) {
        if let Some(lease) = &lease {
            let stated = lease.seconds.map(|seconds| Duration::from_secs(seconds.clamp(1, DAY) as u64));
            self.lasts = stated.or(Some(self.timing.0));
            self.highest_token = self.highest_token.max(token(lease));
            self.failed_from.take_if(|_| lease.holder.as_ref().is_some_and(|holder| *holder != self.me));
        }
        if lease != self.seen {
            self.seen = lease;
            self.since = now;
        }
    }

    /// Takes in a change of the cached Lease. A Lease with a token below `ours` is from before our term. It only
    /// shows that the cache is behind, and is ignored.
    pub fn observe_cache(&mut self, cached: Option<Lease>, ours: u64, now: Instant) {
        if cached != self.last_cached {
            self.last_cached.clone_from(&cached);
            if cached.as_ref().is_none_or(|lease| token(lease) >= ours) {
                self.observe(cached, now);
            }
        }
    }

    /// When a member that is running no term may bid.
    pub fn due(&self, evidence: &Evidence) -> Instant {
        let is_in_vain = |lease: &Lease| {
            self.failed_from.is_some_and(|first| token(lease) > first && self.is_held_with(token(lease)))
        };
        // Our bids take effect, but their answers come too late for a term to begin. Each such bid restarts the other
        // candidates' wait, so we hold back for longer than that wait, and they get their turn.
        if self.seen.as_ref().is_some_and(is_in_vain) {
            return self.since + self.timing.0 * 3 / 2;
        }
        let free = match &self.seen {
            // A restore of etcd has undone a later term, whose holder may not know yet.
            Some(lease) if token(lease) < self.highest_token => false,
            Some(lease) => {
                lease.holder.as_ref().is_none_or(|holder| *holder == self.me || evidence.holder_died)
            }
            // A Lease that was deleted may still have a holder that does not know.
            None => evidence.eldest && self.lasts.is_none(),
        };
        if free { self.since } else { self.since + self.lasts.unwrap_or(self.timing.0) }
    }

    pub fn is_held_with(&self, ours: u64) -> bool {
        self.seen.as_ref().is_some_and(|lease| is_term_of(lease, &self.me, ours))
    }

    /// The token for our next bid. If the Lease is new or records no term, the token is at least the API server's
    /// time in milliseconds, and so is above the tokens of a Lease that was deleted.
    pub fn next_token(&self, now: Timestamp) -> u64 {
        let remembered = self.seen.as_ref().is_some_and(|lease| lease.term.is_some());
        let floor = if remembered { 0 } else { u64::try_from(now.as_millisecond()).unwrap_or(0) };
        self.highest_token.saturating_add(1).max(floor)
    }

    /// The Lease to create, or the patch to make. The write fails unless the Lease is still as this member last saw
    /// it.
    pub fn bid(&self, term: &TermRecord, now: Timestamp) -> Value {
        let transitions = self.seen.as_ref().map_or(0, |lease| lease.transitions.saturating_add(1));
        let mut bid = self.write(json!({
            "holderIdentity": self.me,
            "leaseDurationSeconds": self.timing.0.as_millis().div_ceil(1000),
            "leaseTransitions": transitions.min(i32::MAX.into()),
            "acquireTime": micro_time(now),
            "renewTime": micro_time(now),
        }));
        bid["metadata"]["labels"] = json!({LABEL: self.cluster});
        bid["metadata"]["annotations"] = json!({ANNOTATION: term.encode()});
        bid
    }

    /// A Lease with no holder, for a dry run.
    pub fn blank(&self) -> Value {
        self.write(json!({}))
    }

    fn write(&self, spec: Value) -> Value {
        let mut metadata = json!({"name": self.name});
        if let Some(lease) = &self.seen {
            metadata["resourceVersion"] = json!(lease.version);
        }
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
    }
}

pub(crate) fn is_term_of(lease: &Lease, holder: &str, with_token: u64) -> bool {
    lease.holder.as_deref() == Some(holder) && token(lease) == with_token
}

pub(crate) fn token(lease: &Lease) -> u64 {
    lease.term.as_ref().map_or(0, |term| term.token)
}

/// Kubernetes insists on exactly six decimals.
pub(super) fn micro_time(time: Timestamp) -> String {
    format!("{time:.6}")
}

#[cfg(test)]
mod tests;
