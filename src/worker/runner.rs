//! Tells the driver of one worker that it may always run, until its pool has no more jobs for it in a leave.

use std::{
    future::pending,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::{Pool, pool::Worker};
use crate::{
    host::{Factory, Hosting, Mailbox, Outcome, drive},
    lifecycle::{KillCause, Ownership, Right, Rules},
    runtime::LocalLease,
    text::Escaped,
    time::{LONGEST, after},
};

struct Runner {
    pool: Arc<Pool>,
    worker: Arc<Worker>,
}

/// Returns when all workers are gone for good.
pub(super) async fn run_workers(pool: &Arc<Pool>) {
    let tasks = TaskTracker::new();
    for worker in &pool.workers {
        tasks.spawn(run_worker(pool.clone(), worker.clone()));
    }
    tasks.close();
    tasks.wait().await;
}

async fn run_worker(pool: Arc<Pool>, worker: Arc<Worker>) {
    let mailbox: &Mailbox = &worker.mailbox;
    let give_jobs = async {
        tokio::select! {
            biased;
            () = pool.wound_up.cancelled() => mailbox.wake(),
            () = pool.feed(&worker) => {}
        }
        pending().await
    };
    tokio::select! {
        biased;
        () = give_jobs => {}
        () = mailbox.wake_when_killed() => {}
        () = drive(Runner { pool: pool.clone(), worker: worker.clone() }) => {}
    }
}

impl Hosting for Runner {
    fn mailbox(&self) -> &Arc<Mailbox> {
        &self.worker.mailbox
    }

    /// No other member waits for a worker to stop, so in a leave a worker has all the time there is.
    fn rules(&self) -> Rules {
        let rules: Rules = self.pool.context.rules(true);
        if self.pool.wound_up.is_cancelled() {
            Rules { stop_timeout: Some(Duration::MAX), ..rules }
        } else {
            rules
        }
    }

    fn ownership(&self) -> Ownership {
        let is_revoked: bool = self.pool.context.member.killed.is_cancelled();
        let right = if is_revoked { Right::Lost { is_exclusive: false } } else { Right::Granted };
        let leave_by: Option<Instant> =
            self.pool.context.member.shutdown.stop_by().filter(|_| self.pool.wound_up.is_cancelled());
        Ownership { right, has_token: true, is_revoked, leave_by, ..Ownership::default() }
    }

    fn admit(&mut self, _changes: u64) -> Option<(u64, LocalLease)> {
        self.worker.mailbox.resume();
        Some((0, LocalLease::until(after(LONGEST), None)))
    }

    fn factory(&self) -> &Factory {
        &self.pool.factory
    }

    fn ended(&mut self, outcome: &mut Outcome) {
        self.worker.mailbox.take(|_| true).into_iter().for_each(|job| self.pool.put_back(job));
        if self.pool.context.member.shutdown.is_ending() {
            self.pool.send_calls_back();
        }
        if self.worker.has_job.swap(false, Relaxed) && outcome.ending.has_failed {
            self.pool.note_failed_job();
        }
        // A job that makes its worker fail should not delay the next job.
        outcome.ending.has_finished |= outcome.ending.has_begun;
        let kind = Escaped(self.pool.kind());
        if let Some(cause) = &outcome.failure {
            tracing::warn!(%kind, cause = %Escaped(cause), "a worker failed");
        } else if outcome.killed_for == Some(KillCause::LeaveTimeout) {
            tracing::warn!(%kind, "a worker was killed, because it did not finish before the leave had to end");
        }
    }

    fn remove(&mut self) -> bool {
        self.worker.mailbox.is_empty()
    }
}
