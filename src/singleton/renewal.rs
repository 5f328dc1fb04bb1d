//! Renews the Lease during one term, and releases the Lease afterwards.
//!
//! Each write takes effect only if the Lease still has this term, whatever the Lease's resource version. So a renewal
//! need not wait for the previous renewal, and a term survives writes that take up to half of the Lease's duration.

use std::time::Duration;

use futures::{StreamExt, future::select_ok, stream::FuturesUnordered};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Campaign,
    election::{Timing, is_term_of, micro_time},
};
use crate::{
    Error,
    kubernetes::lease::{ANNOTATION, Lease, TermRecord},
    runtime::LocalLease,
};

pub(super) struct Renewal<'a> {
    pub campaign: &'a Campaign,
    pub name: String,
    pub term: TermRecord,
    pub timing: Timing,
}

/// The outcome of a write that the API server has answered.
enum Written {
    Done(Lease),
    /// The Lease has another term, or is gone.
    Lost(Option<Lease>),
}

impl Renewal<'_> {
    /// Keeps renewing the Lease. After each successful write, it extends the local `lease`, and tells `renewed` when
    /// the latest such write was sent. Returns only when the Lease is no longer ours, with the Lease as it is then,
    /// or `None` if it is gone.
    pub async fn run(&self, lease: &LocalLease, renewed: &watch::Sender<Instant>) -> Option<Lease> {
        let timing = self.timing;
        let mut writes = FuturesUnordered::new();
        let mut due = *renewed.borrow() + timing.renew();
        let mut stamp = Timestamp::MIN;
        let mut is_troubled = false;
        loop {
            let (sent, outcome): (Instant, _) = tokio::select! {
                biased;
                Some(ended) = writes.next() => ended,
                () = sleep_until(due) => {
                    // Other candidates count from the last change of the Lease, so each renewal has to write a new
                    // time.
                    stamp = self.campaign.cache.api.now().max(stamp + SignedDuration::from_micros(1));
                    let change = json!({"op": "add", "path": "/spec/renewTime", "value": micro_time(stamp)});
                    let sent = Instant::now();
                    writes.push(async move { (sent, self.write(change).await) });
                    due = sent + timing.renew();
                    continue;
                }
            };
            let trouble = match outcome {
                Ok(Written::Lost(found)) => return found,
                Ok(Written::Done(_)) => {
                    lease.extend(sent + timing.end());
                    renewed.send_modify(|last| *last = sent.max(*last));
                    Some(sent.elapsed()).filter(|took| *took > timing.renew()).map(slow)
                }
                Err(error) => {
                    due = due.min(sent + timing.retry());
                    Some(error.to_string())
                }
            };
            if let Some(cause) = trouble.as_ref().filter(|_| !is_troubled) {
                tracing::warn!(singleton = ?self.term.singleton, %cause, "trouble renewing the Lease");
            }
            is_troubled = trouble.is_some();
        }
    }

    /// Gives the Lease back. Returns the Lease as it is afterwards, or `Some(None)` if it is gone. `None` means that
    /// the release failed, and the Lease then runs out by itself.
    pub async fn release(&self) -> Option<Option<Lease>> {
        let attempt = |delay: Duration| {
            Box::pin(async move {
                sleep(delay).await;
                self.write(json!({"op": "remove", "path": "/spec/holderIdentity"})).await
            })
        };
        // The second attempt is sent even if the first has no answer yet.
        let attempts = select_ok([Duration::ZERO, self.timing.retry()].map(attempt));
        match timeout(2 * self.timing.renew(), attempts).await.ok()?.ok()?.0 {
            Written::Done(lease) => Some(Some(lease)),
            Written::Lost(found) => Some(found),
        }
    }

    async fn write(&self, change: Value) -> Result<Written, Error> {
        let cache = &self.campaign.cache;
        let me = &self.campaign.registrar.id;
        let term_path = format!("/metadata/annotations/{}", ANNOTATION.replace('/', "~1"));
        let patch = json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": me},
            {"op": "test", "path": term_path, "value": self.term.encode()},
            change,
        ]);
        match cache.api.patch(&cache.namespace, &self.name, &patch).await {
            Ok(lease) => Ok(Written::Done(lease)),
            Err(error) if matches!(error.status(), Some(404 | 422)) => match cache.fetch(&self.name).await? {
                Some(lease) if is_term_of(&lease, me, self.term.token) => Err(error),
                found => Ok(Written::Lost(found)),
            },
            Err(error) => Err(error),
        }
    }
}

fn slow(took: Duration) -> String {
    format!("the API server is slow: a write took {took:.1?}. If that goes on, raise `lease_duration`")
}
