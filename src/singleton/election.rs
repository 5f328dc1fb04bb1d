//! When a candidate may bid for a Lease, and what it writes. Every wait is measured by this member's own clock, never
//! by the times that are written in the Lease.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    kubernetes::lease::{ANNOTATION, Lease, TermRecord},
    membership::{Pod, record::LABEL},
};

/// The longest time that a candidate waits for a renewal. A bound term counts as having this duration.
const DAY: Duration = Duration::from_secs(24 * 3600);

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
pub(crate) struct Timing {
    pub duration: Duration,
    /// The member has a mesh, so its terms are bound to its runs.
    pub is_bound: bool,
}

impl Timing {
    /// When the next renewal is sent.
    pub fn renew(self) -> Duration {
        self.duration / 5
    }

    /// How long a bid may take. A slower bid would leave no time for a renewal that is just as slow.
    pub fn bid(self) -> Duration {
        self.duration * 7 / 20
    }

    /// How soon after a failed write was sent the next attempt is sent.
    pub fn retry(self) -> Duration {
        self.duration / 20
    }

    /// When the actor is asked to stop.
    pub fn wind_down(self) -> Duration {
        self.without_renewal() * 7 / 10
    }

    /// When the actor is killed. The last fifth of the Lease's duration allows for clocks that run at different
    /// speeds.
    pub fn end(self) -> Duration {
        self.without_renewal() * 8 / 10
    }

    /// How long the other candidates wait for a renewal.
    fn without_renewal(self) -> Duration {
        if self.is_bound { DAY } else { self.duration }
    }
}

/// What a candidate knows besides the Lease itself.
pub(crate) struct Evidence {
    /// The kubelet has seen the holder's container exit, or the run that the holder's term belongs to is known to be
    /// over.
    pub holder_died: bool,
    /// Neither the view nor ownership knows the holder, so nothing would tell this member of the end of its run.
    pub holder_is_unknown: bool,
    /// No member is older than this member, so no member can have held a Lease that this member never saw.
    pub eldest: bool,
}

pub(crate) struct Election {
    pub name: String,
    cluster: String,
    me: String,
    pub timing: Timing,
    pub seen: Option<Lease>,
    /// The Lease with the highest token that this member has seen. That is `seen`, unless the Lease has been deleted or has
    /// gone back in time. The [`Evidence`] is about this Lease.
    pub latest: Option<Lease>,
    /// When a read showed that the holder of `latest` is no member.
    holder_removed: Option<Instant>,
    /// The Lease as the cache last had it. Answers to our own requests can be newer than the cache, so the cached
    /// Lease counts only when it changes.
    last_cached: Option<Lease>,
    /// When this member first saw the Lease in the state `seen`.
    since: Instant,
    /// The `lease_duration` of the last holder that this member saw. `None` if it has never seen the Lease.
    lasts: Option<Duration>,
    /// The token of the first bid that has not succeeded, since a bid of ours last succeeded or another member last
    /// held the Lease.
    pub failed_from: Option<u64>,
}

impl Election {
    pub fn new(cluster: &str, singleton: &str, me: &str, timing: Timing, now: Instant) -> Self {
        Self {
            name: lease_name(cluster, singleton),
            cluster: cluster.into(),
            me: me.into(),
            timing,
            seen: None,
            latest: None,
            holder_removed: None,
            last_cached: None,
            since: now,
            lasts: None,
            failed_from: None,
        }
    }

    pub fn observe(&mut self, lease: Option<Lease>, now: Instant) {
        if let Some(lease) = &lease {
            let stated =
                lease.seconds.map(|seconds| Duration::from_secs(seconds.max(1).unsigned_abs()).min(DAY));
            self.lasts = Some(stated.unwrap_or(self.timing.duration));
            if token(lease) >= self.highest_token() && self.latest.as_ref() != Some(lease) {
                self.latest = Some(lease.clone());
                self.holder_removed = None;
            }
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
            return self.since + self.timing.duration * 3 / 2;
        }
        let lasts: Duration = self.lasts.unwrap_or(self.timing.duration);
        if self.bound_term_of_other().is_some() && !evidence.holder_died {
            // Once a member's pod is gone, its run ends within seconds.
            let removed: Option<Instant> = self.holder_removed.filter(|_| evidence.holder_is_unknown);
            return removed.map_or(self.since + DAY, |removed| removed.max(self.since) + lasts);
        }
        let free = match &self.seen {
            // A restore of etcd has undone a later term, whose holder may not know yet.
            Some(lease) if token(lease) < self.highest_token() => false,
            Some(lease) => {
                lease.holder.as_ref().is_none_or(|holder| *holder == self.me || evidence.holder_died)
            }
            // A Lease that was deleted may still have a holder that does not know.
            None => evidence.eldest && self.lasts.is_none(),
        };
        if free { self.since } else { self.since + lasts }
    }

    /// The holder and the term whose pod has to be read, because nothing else would show that the term is over.
    pub fn holder_to_check(&self, evidence: &Evidence) -> Option<(&str, &TermRecord)> {
        let is_open: bool =
            evidence.holder_is_unknown && !evidence.holder_died && self.holder_removed.is_none();
        self.bound_term_of_other().filter(|_| is_open)
    }

    /// Takes the `pod` that a read has given for [`holder_to_check`](Self::holder_to_check). `date` is the API server's time.
    pub fn checked_holder(&mut self, pod: Option<&Pod>, date: Timestamp, now: Instant) {
        let is_holder = |pod: &Pod| {
            let record = pod
                .decode_record()
                .ok()
                .filter(|record| self.bound_term_of_other().is_some_and(|(id, _)| record.id == id));
            pod.cluster.as_ref() == Some(&self.cluster)
                && record.is_some_and(|record| pod.judge(&record, date).is_ok())
        };
        self.holder_removed = (!pod.is_some_and(is_holder)).then_some(now);
    }

    fn bound_term_of_other(&self) -> Option<(&str, &TermRecord)> {
        self.bound_term().filter(|(holder, _)| *holder != self.me)
    }

    /// The latest term and its holder, if that term is bound and has not been released.
    fn bound_term(&self) -> Option<(&str, &TermRecord)> {
        let lease: &Lease = self.latest.as_ref()?;
        Some((lease.holder.as_deref()?, lease.term.as_ref().filter(|term| term.is_bound)?))
    }

    /// For a member that is running no term: the write that tells the other candidates that its last bound term is over.
    /// They would otherwise wait for the end of its run. The write is needed after a release that failed, a bid whose answer
    /// was lost, and a deletion or a restore of the Lease.
    pub fn late_release(&self) -> Option<Value> {
        let (_, term) = self.bound_term().filter(|(holder, _)| *holder == self.me)?;
        Some(self.write_term(term, json!({"holderIdentity": null})))
    }

    fn highest_token(&self) -> u64 {
        self.latest.as_ref().map_or(0, token)
    }

    pub fn is_held_with(&self, ours: u64) -> bool {
        self.seen.as_ref().is_some_and(|lease| is_term_of(lease, &self.me, ours))
    }

    /// The token for our next bid. If the Lease is new or records no term, the token is at least the API server's
    /// time in milliseconds, and so is above the tokens of a Lease that was deleted.
    pub fn next_token(&self, now: Timestamp) -> u64 {
        let remembered = self.seen.as_ref().is_some_and(|lease| lease.term.is_some());
        let floor = if remembered { 0 } else { u64::try_from(now.as_millisecond()).unwrap_or(0) };
        self.highest_token().saturating_add(1).max(floor)
    }

    /// The Lease to create, or the patch to make. The write fails unless the Lease is still as this member last saw
    /// it.
    pub fn bid(&self, term: &TermRecord, now: Timestamp) -> Value {
        let transitions = self.seen.as_ref().map_or(0, |lease| lease.transitions.saturating_add(1));
        let spec = json!({
            "holderIdentity": self.me,
            "leaseDurationSeconds": self.timing.duration.as_millis().div_ceil(1000),
            "leaseTransitions": transitions.min(i32::MAX.into()),
            "acquireTime": micro_time(now),
            "renewTime": micro_time(now),
        });
        self.write_term(term, spec)
    }

    fn write_term(&self, term: &TermRecord, spec: Value) -> Value {
        let mut lease: Value = self.write(spec);
        lease["metadata"]["labels"] = json!({LABEL: self.cluster});
        lease["metadata"]["annotations"] = json!({ANNOTATION: term.encode()});
        lease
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
