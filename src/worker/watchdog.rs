//! Looks at a pool once a second, to find hung workers and to update the pool's gauges.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::{Instant, sleep};

use super::{
    Pool,
    hang::{self, Verdict},
    pool::Worker,
};
use crate::text::Escaped;

const PERIOD: Duration = Duration::from_secs(1);

impl Pool {
    /// This function never returns.
    pub(super) async fn watch_workers(&self) {
        loop {
            let waiting: usize = self.jobs.lock().size().0;
            let is_needed: bool = self.was_full.swap(false, Relaxed) || waiting > 0;
            let busy: usize = self.workers.iter().filter(|worker| self.check(worker, is_needed)).count();
            self.show_jobs(waiting, busy);
            sleep(PERIOD).await;
        }
    }

    pub(super) fn show_jobs(&self, waiting: usize, running: usize) {
        for (state, count) in [("waiting", waiting), ("running", running)] {
            let cluster = self.context.member.cluster.clone();
            metrics::gauge!("ractor_kube_jobs", "cluster" => cluster, "kind" => self.kind(), "state" => state)
                .set(count as f64);
        }
    }

    /// Returns whether the worker is in a handler.
    fn check(&self, worker: &Worker, is_needed: bool) -> bool {
        let Some(job) = worker.mailbox.running_handler() else { return false };
        match hang::judge(job, self.context.settings.job_timeout, is_needed, Instant::now()) {
            Verdict::Fine => {}
            Verdict::Report if worker.reported.lock().replace(job.since) == Some(job.since) => {}
            Verdict::Report => tracing::warn!(
                kind = %Escaped(self.kind()),
                "a worker may have hung: its job has run for {:.0?}, and no caller waits for the job",
                job.since.elapsed()
            ),
            Verdict::Replace => worker.mailbox.declare_hung(job),
        }
        true
    }
}
