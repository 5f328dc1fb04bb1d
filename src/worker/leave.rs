//! What becomes of a pool's waiting jobs when its member leaves.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Pool;
use crate::{
    host::{WINDOW, send_cast},
    lifecycle::last_feed,
    mesh::Link,
    message::{
        Envelope, Loss,
        protocol::{Addressee, Code, Head},
    },
    time::after,
};

/// How long another host may take to accept a job.
const PATIENCE: Duration = Duration::from_secs(1);

impl Pool {
    /// Returns when all workers are gone for good.
    pub async fn until_gone(&self) {
        self.running.wait().await;
    }

    /// Once the member leaves, gives the waiting jobs to other hosts, and has the workers do the jobs that no host
    /// takes. The jobs are offered again whenever the cluster changes, until the workers are gone.
    pub(super) async fn wind_up(&self, workers_gone: &CancellationToken) {
        let member = &self.context.member;
        let Some(mut deadline) = member.killed.run_until_cancelled(member.shutdown.next_stop_by(None)).await
        else {
            return;
        };
        let began = Instant::now();
        self.send_calls_back();
        while !member.killed.is_cancelled() {
            let cluster_changed = member.cluster_changed.notified();
            let emptied = self.emptied.notified();
            let are_gone: bool = workers_gone.is_cancelled();
            self.send_casts_on(deadline).await;
            let last_start: Instant = last_feed(began, deadline);
            let is_late: bool = last_start <= Instant::now();
            let has_waiting: bool = !self.jobs.lock().is_empty();
            let has_delayed: bool = self.jobs.lock().next_due().is_some();
            if is_late || !has_waiting {
                self.wound_up.cancel();
            }
            let may_hand_over: bool = (has_waiting || has_delayed)
                && member.topology.current().expects_successor(self.kind(), &member.me);
            if are_gone && (is_late || !may_hand_over) {
                return;
            }
            tokio::select! {
                biased;
                () = member.killed.cancelled() => {}
                () = workers_gone.cancelled(), if !are_gone => {}
                moved = member.shutdown.next_stop_by(Some(deadline)) => deadline = moved,
                () = cluster_changed => {}
                () = emptied => {}
                () = sleep_until(last_start), if !is_late => {}
                // A host that has refused a job may have room later.
                () = sleep(PATIENCE), if may_hand_over => {}
            }
        }
    }

    /// Refuses the waiting calls. Their callers will try another host.
    pub(super) fn send_calls_back(&self) {
        let calls: Vec<Envelope> = self.jobs.lock().take(usize::MAX, |job| job.call().is_some());
        calls.into_iter().for_each(|call| call.refuse(Code::NotHere));
    }

    /// Distributes the waiting casts among the other hosts. A host that refuses a cast gets no more.
    async fn send_casts_on(&self, deadline: Instant) {
        let member = &self.context.member;
        let kind: &str = self.kind();
        let mut hosts: Vec<Arc<Link>> = self.other_hosts();
        while !hosts.is_empty() && Instant::now() < deadline && !member.killed.is_cancelled() {
            fastrand::shuffle(&mut hosts);
            let casts: Vec<Envelope> = self.jobs.lock().take_casts(WINDOW);
            let send = async |(mut cast, host): (Envelope, Arc<Link>)| {
                let head = Head { kind, to: Addressee::AnyWorker, ..Head::default() };
                let code = timeout_at(deadline.min(after(PATIENCE)), send_cast(head, &host, &mut cast)).await;
                (code.unwrap_or(Code::NoReply), cast, host)
            };
            let outcomes = join_all(casts.into_iter().zip(hosts.iter().cloned().cycle()).map(send)).await;
            if outcomes.is_empty() {
                return;
            }
            for (code, cast, host) in outcomes.into_iter().filter(|(code, ..)| *code != Code::Done) {
                hosts.retain(|other| !Arc::ptr_eq(other, &host));
                match code {
                    // The other host may have the job, and no job may be done twice.
                    Code::NoReply => self.context.discard(&"".into(), vec![cast], Loss::NoSuccessor),
                    _ => self.put_back(cast),
                }
            }
        }
    }
}
