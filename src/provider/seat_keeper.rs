//! Keeps the seat in this member's record as `membership/seating.rs` decides.

use std::{future::pending, sync::Arc, time::Duration};

use futures::future::OptionFuture;
use tokio::time::{Instant, sleep_until, timeout};

use super::{Registrar, TopologyHandle};
use crate::{
    kubernetes::Api,
    membership::{
        Pod, Revision, SeatStage, Seating,
        record::{LABEL, TEMPLATE_HASH},
    },
};

/// How long a request about seats may take. Without an answer, the member acts as if there were no rollout.
const REQUEST_LIMIT: Duration = Duration::from_secs(1);

/// Exists only for a member whose record has a seat.
pub(crate) struct SeatKeeper {
    pub(super) api: Arc<Api>,
    pub(super) registrar: Arc<Registrar>,
    pub(super) topology: TopologyHandle,
    pub(super) revision: Revision,
    pub(super) service_account: String,
}

impl SeatKeeper {
    /// This function never returns.
    pub(super) async fn run(self: Arc<Self>) {
        let mut snapshots = self.topology.watch();
        let mut own_pod = self.registrar.watch_pod();
        let mut seating = Seating::default();
        loop {
            let topology = snapshots.borrow_and_update().topology.clone();
            let grace_ends = own_pod.borrow_and_update().as_ref().and_then(|pod| pod.grace_ends);
            let grace_left: Duration = grace_ends.map_or(Duration::MAX, |end| {
                end.duration_since(self.api.now()).try_into().unwrap_or_default()
            });
            self.registrar.edit(|record| seating.review(record, &topology, grace_left, Instant::now()));
            drop(topology);
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(seating.next_deadline().map(sleep_until)) => {}
                Some(()) = OptionFuture::from(seating.next_look().map(sleep_until)) => {
                    let pods: Vec<Pod> = self.list_other_revisions().await;
                    let topology = self.topology.current();
                    self.registrar.edit(|record| seating.review(record, &topology, grace_left, Instant::now()));
                    seating.looked(&self.revision, &pods, Instant::now());
                }
                Ok(()) = snapshots.changed() => {}
                Ok(()) = own_pod.changed() => {}
                else => pending().await,
            }
        }
    }

    /// The watch shows a pod only once the pod has the cluster's label. The selectors keep the answer small in a namespace
    /// that has many other pods.
    async fn list_other_revisions(&self) -> Vec<Pod> {
        let mut labels: String = format!("{TEMPLATE_HASH},{TEMPLATE_HASH}!={}", self.revision.hash);
        if !self.registrar.record().keep_label {
            labels += &format!(",!{LABEL}");
        }
        let fields: String = format!("spec.serviceAccountName={}", self.service_account);
        let query = [("labelSelector", &*labels), ("fieldSelector", &*fields), ("resourceVersion", "0")];
        let listed = timeout(REQUEST_LIMIT, self.api.list_few(&self.registrar.namespace, &query)).await;
        listed.ok().and_then(Result::ok).unwrap_or_default()
    }

    /// If the member's pod is terminating, waits until the member no longer holds its seat.
    pub async fn linger(&self) {
        let Registrar { namespace, pod, .. } = &*self.registrar;
        let is_terminating = |pod: &Pod| pod.grace_ends.is_some();
        // The kubelet's signal can overtake the watch.
        let is_deleted: bool = self.registrar.watch_pod().borrow().as_ref().is_some_and(is_terminating)
            || matches!(timeout(REQUEST_LIMIT, self.api.get(namespace, pod)).await, Ok(Ok(pod)) if is_terminating(&pod));
        if is_deleted {
            self.registrar.until(|record| record.seat.is_none_or(|seat| seat.stage != SeatStage::Held)).await;
        }
    }
}
