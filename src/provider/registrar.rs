//! The registrar, which keeps our label and record on our own pod, and removes them when the member leaves.
//!
//! The *intent* is what the pod should say. To *reconcile* is to read the pod and patch whatever differs from the
//! intent.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout, timeout_at},
};

use super::{
    TopologyHandle, container,
    registration::{Intent, Plan, check_record},
};
use crate::{
    Error, ErrorKind,
    kubernetes::{Api, RetryBudget},
    membership::{Pod, Readiness, Record},
    runtime::Shutdown,
    time::after,
};

/// How many writes in a row may lose to another writer before the reconciliation fails.
const CONFLICTS: u64 = 20;
/// A repair writes our label or record again after something else has changed it. After this long without a repair,
/// the next repair is made at once.
const CALM: Duration = Duration::from_secs(60);
/// How long to wait for our own write to come back through the watch. Nothing fails if the write takes longer.
const ECHO_LIMIT: Duration = Duration::from_secs(2);

pub(crate) struct Registrar {
    pub id: String,
    pub namespace: String,
    pub pod: String,
    pub uid: String,
    api: Arc<Api>,
    intent: watch::Sender<Intent>,
    /// The last intent that the pod was found to match.
    achieved: watch::Sender<Option<Intent>>,
    /// Our pod as the watch last showed it; `None` if the watch does not select it.
    observed: watch::Sender<Option<Pod>>,
    /// The pod's version at the last write that was not refused, and that may therefore take effect. `None` if
    /// nothing was ever written.
    in_doubt: Mutex<Option<String>>,
    /// Held during a reconciliation, so that only one runs at a time.
    reconciling: tokio::sync::Mutex<()>,
}

impl Registrar {
    pub(super) fn new(api: Arc<Api>, namespace: String, pod: String, intent: Intent) -> Self {
        Self {
            id: intent.record.id.clone(),
            namespace,
            pod,
            uid: intent.uid.clone(),
            api,
            intent: watch::Sender::new(intent),
            achieved: watch::Sender::new(None),
            observed: watch::Sender::new(None),
            in_doubt: Mutex::new(None),
            reconciling: tokio::sync::Mutex::new(()),
        }
    }

    pub fn record(&self) -> Record {
        self.intent.borrow().record.clone()
    }

    /// Our pod as the watch shows it.
    pub fn watch_pod(&self) -> watch::Receiver<Option<Pod>> {
        self.observed.subscribe()
    }

    /// Whether the kubelet has yet to report the pod as Running.
    pub fn is_pending(&self) -> bool {
        self.observed.borrow().as_ref().is_some_and(|pod| pod.phase == "Pending")
    }

    /// Notes that a singleton's term begins or ends on this member. The pod's deletion cost depends on the count.
    pub fn count_term(&self, change: isize) {
        self.intent.send_if_modified(|intent| {
            intent.terms = intent.terms.saturating_add_signed(change);
            intent.cost.is_some()
        });
    }

    /// Changes the record, and does not wait for the write. `edit` returns whether it has changed anything.
    pub(super) fn edit(&self, edit: impl FnOnce(&mut Record) -> bool) {
        self.intent.send_if_modified(|intent| edit(&mut intent.record));
    }

    /// Waits until the record meets the condition. The record need not be written yet.
    pub(super) async fn until(&self, condition: impl Fn(&Record) -> bool) {
        let _ = self.intent.subscribe().wait_for(|intent| condition(&intent.record)).await;
    }

    /// Changes the record, and waits until the changed record is on the pod.
    pub async fn amend(&self, edit: impl FnOnce(&mut Record)) -> Result<(), Error> {
        let mut checked = Ok(());
        self.intent.send_if_modified(|intent| {
            let mut record = intent.record.clone();
            edit(&mut record);
            checked = check_record(&record);
            checked.is_ok() && std::mem::replace(&mut intent.record, record) != intent.record
        });
        checked?;
        let mut achieved = self.achieved.subscribe();
        let current = |achieved: &Option<Intent>| {
            achieved.as_ref().is_some_and(|achieved| achieved.record == self.intent.borrow().record)
        };
        timeout(self.api.policy.request_timeout, achieved.wait_for(current)).await.map(drop).map_err(|_| {
            let Self { namespace, pod, .. } = self;
            let message =
                format!("the change is not on pod {namespace}/{pod} yet; it is retried until it is");
            Error::new(ErrorKind::Timeout, message)
        })
    }

    /// Writes the standing, and returns the pod once the pod is known to have this standing, however long that takes.
    /// Never returns if the member is evicted or has withdrawn its record.
    #[cfg(feature = "cluster")]
    pub async fn write_standing(&self, standing: crate::membership::Standing) -> Pod {
        // This future makes the write itself, even during a leave, so the actor's loop need not be woken.
        self.intent.send_if_modified(|intent| {
            intent.record.standing = Some(standing);
            false
        });
        let mut delays = self.api.policy.retry.delays();
        let mut known = self.observed.borrow().clone();
        // Whether this member may run its identities can depend on this write, so the retry delays stay short.
        let longest = Duration::from_secs(2);
        for attempt in 0_u64.. {
            let began = Instant::now();
            let outcome = self.reconcile(known.take()).await;
            match outcome {
                _ if !self.intent.borrow().present => break,
                Ok(pod) => return pod,
                Err(error) if error.kind() == ErrorKind::Evicted => break,
                Err(error) => {
                    if attempt == 0 {
                        tracing::warn!(%error, "the record is not up to date; retrying");
                    }
                    self.api.count_retry();
                    let next = delays.after_failure(began, &error, Instant::now());
                    sleep_until(if error.status() == Some(429) { next } else { next.min(after(longest)) })
                        .await;
                }
            }
        }
        std::future::pending().await
    }

    pub(super) fn observe(&self, pod: Option<&Pod>) {
        if let Some(pod) = pod {
            self.intent.send_if_modified(|intent| {
                if let Ok(found) = pod.decode_record() {
                    intent.replaced_cost = found.replaced_cost;
                }
                false
            });
            self.intent
                .send_if_modified(|intent| pod.uid == self.uid && container::mend(&mut intent.record, pod));
        }
        self.observed.send_replace(pod.cloned());
    }

    /// Waits a moment for the view to show our last write.
    pub async fn echo(&self, deadline: Instant) {
        let shown = |pod: &Option<Pod>| {
            let intent = self.intent.borrow();
            let found = pod.as_ref().and_then(|pod| pod.decode_record().ok());
            let ours = found.filter(|found| found.id == self.id).map(|mut found| {
                found.replaced_cost = None;
                found
            });
            ours.as_ref() == intent.present.then_some(&intent.record)
        };
        let _ = timeout_at(deadline.min(after(ECHO_LIMIT)), self.observed.subscribe().wait_for(shown)).await;
    }

    /// Reads the pod and writes what differs from the intent, until nothing differs. If the caller passes the pod as
    /// `known`, the first read is skipped.
    pub(super) async fn reconcile(&self, mut known: Option<Pod>) -> Result<Pod, Error> {
        let _reconciling = self.reconciling.lock().await;
        let mut writes: u64 = 0;
        loop {
            let pod = match known.take() {
                Some(pod) => pod,
                None => self.api.get(&self.namespace, &self.pod).await.map_err(gone)?,
            };
            // The intent stays borrowed while `in_doubt` is read, so the two values are from one moment.
            let (intent, earlier_doubt) = {
                let intent = self.intent.borrow();
                let in_doubt = self.in_doubt.lock();
                (intent.clone(), in_doubt.clone())
            };
            let patch = match intent.plan(&pod, earlier_doubt.as_deref()) {
                Plan::Evicted(why) => return Err(Error::new(ErrorKind::Evicted, why)),
                Plan::Write(patch) => patch,
                Plan::Nothing => {
                    let first = intent.present && !intent.written;
                    self.intent
                        .send_if_modified(|intent| first && !std::mem::replace(&mut intent.written, true));
                    self.achieved.send_replace(Some(intent));
                    return Ok(pod);
                }
            };
            writes += 1;
            if writes > CONFLICTS {
                let Self { namespace, pod, .. } = self;
                let message = format!(
                    "cannot patch pods \"{pod}\" in namespace \"{namespace}\": something else keeps changing it"
                );
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            // Set before sending, because this future may be dropped with the request on its way.
            *self.in_doubt.lock() = Some(pod.version);
            match self.api.patch(&self.namespace, &self.pod, &patch).await {
                Ok(pod) => known = Some(pod),
                Err(error) if error.is_conflict() => {
                    sleep(Duration::from_millis(fastrand::u64(..writes * 2))).await
                }
                Err(error) => {
                    if matches!(error.status(), Some(400..408 | 410..500)) {
                        *self.in_doubt.lock() = earlier_doubt;
                    }
                    return Err(gone(error));
                }
            }
        }
    }

    /// Writes `leaving` into the record, which is the first step of a leave.
    pub async fn announce(&self, deadline: Instant) -> Result<(), Error> {
        if !self.intent.borrow().written {
            return Ok(());
        }
        self.intent.send_modify(|intent| intent.record.leaving = true);
        let known = self.observed.borrow().clone();
        self.retry_until(known, deadline).await
    }

    /// Removes our record from the pod, and our label too unless the label came from the pod template.
    pub async fn withdraw(&self, deadline: Instant) -> Result<(), Error> {
        self.intent.send_modify(|intent| intent.present = false);
        if self.in_doubt.lock().is_none() {
            return Ok(());
        }
        self.retry_until(None, deadline).await
    }

    async fn retry_until(&self, known: Option<Pod>, deadline: Instant) -> Result<(), Error> {
        // One attempt gets two thirds of the time. A slow answer needs most of the time, but a lost answer must leave
        // time for another attempt.
        let limit = deadline.duration_since(Instant::now()) * 2 / 3;
        let known = Mutex::new(known);
        let once = || async {
            let known = known.lock().take();
            let silent =
                format!("cannot patch pods \"{}\" in namespace \"{}\": no answer", self.pod, self.namespace);
            match timeout(limit, self.reconcile(known)).await {
                Ok(Err(error)) if error.kind() == ErrorKind::Evicted => Ok(()),
                Ok(outcome) => outcome.map(drop),
                Err(_) => Err(Error::new(ErrorKind::Unavailable, silent)),
            }
        };
        RetryBudget::new(&self.api, deadline).retry(once).await
    }

    /// The actor's loop. The loop ends when the member begins to leave, because the leave makes its own writes.
    pub(super) async fn run(self: Arc<Self>, topology: TopologyHandle, shutdown: Shutdown) {
        let why = tokio::select! {
            biased;
            () = shutdown.ending() => return,
            why = self.seen_evicted() => why,
            why = self.maintain() => why,
            never = self.record_readiness(&topology) => match never {},
        };
        shutdown.evict(&self.api.cluster, &why);
    }

    /// Keeps the intent's record up to date with what the view shows of this member's readiness.
    async fn record_readiness(&self, topology: &TopologyHandle) -> Infallible {
        let mut snapshots = topology.watch();
        let mut readiness = Readiness::default();
        let has_mesh = self.intent.borrow().record.protocol > Some(0);
        if !has_mesh {
            return std::future::pending().await;
        }
        loop {
            let view = snapshots.borrow_and_update().topology.clone();
            self.edit(|record| readiness.review(record, &view, Instant::now()));
            drop(view);
            tokio::select! {
                biased;
                Ok(()) = snapshots.changed() => {}
                Some(()) = OptionFuture::from(readiness.next_deadline().map(sleep_until)) => {}
                else => std::future::pending().await,
            }
        }
    }

    /// Returns the reason once the watch shows that the member is evicted. A read of the pod might never show that,
    /// because a deleted pod's service account token is no longer valid.
    async fn seen_evicted(&self) -> String {
        let mut observed = self.observed.subscribe();
        loop {
            let final_state =
                observed.borrow_and_update().clone().filter(|pod| pod.deleted || pod.uid != self.uid);
            if let Some(Plan::Evicted(why)) = final_state.map(|pod| self.intent.borrow().plan(&pod, None)) {
                return why;
            }
            let _ = observed.changed().await;
        }
    }

    /// Keeps the pod matching the intent. Returns only if the member is evicted, with the reason.
    async fn maintain(&self) -> String {
        let retry = &self.api.policy.retry;
        let mut intent = self.intent.subscribe();
        let mut observed = self.observed.subscribe();
        let mut failures = retry.delays();
        let mut repairs = retry.delays();
        let mut next_repair = Instant::now();
        loop {
            // One lock at a time, because `echo` takes these two locks in the other order.
            let wanted = intent.borrow_and_update().clone();
            let pod = observed.borrow_and_update().clone();
            let achieved = self.achieved.borrow().clone();
            let written = achieved.is_some_and(|achieved| wanted.is_met_by(&achieved));
            let intact = pod.is_some_and(|pod| wanted.plan(&pod, None) == Plan::Nothing);
            if !(written && intact) {
                if written {
                    if next_repair.elapsed() > CALM {
                        repairs.reset();
                    }
                    sleep_until(next_repair).await;
                    next_repair = after(repairs.next());
                }
                failures.reset();
                for attempt in 0_u64.. {
                    let began = Instant::now();
                    let Err(error) = self.reconcile(None).await else { break };
                    match error.kind() {
                        ErrorKind::Evicted => return error.to_string(),
                        _ if attempt == 0 => tracing::warn!(%error, "the record is not up to date; retrying"),
                        _ => {}
                    }
                    self.api.count_retry();
                    sleep_until(failures.after_failure(began, &error, Instant::now())).await;
                }
            }
            tokio::select! {
                biased;
                _ = intent.changed() => {}
                _ = observed.changed() => {}
            }
        }
    }
}

fn gone(error: Error) -> Error {
    if error.is_absent() { Error::new(ErrorKind::Evicted, "its pod was deleted") } else { error }
}
