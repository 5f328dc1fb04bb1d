//! Decides when a worker's job has hung.
//!
//! A slow job cannot be told from a hung job. So by default a worker is killed only if nobody waits for its job, and other
//! jobs need the worker.

use std::time::Duration;

use tokio::time::Instant;

use crate::{host::RunningHandler, time::later};

/// How long a job may go on after the deadline of its call.
const AFTER_DEADLINE: Duration = Duration::from_secs(5);
/// A job that never had a deadline is reported after the first of these times, and has hung after the second.
const LONG_CAST: Duration = Duration::from_secs(60);
const LONGEST_CAST: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    Fine,
    Report,
    Replace,
}

/// `is_needed` says that other jobs have found no free worker.
pub(super) fn judge(
    job: RunningHandler,
    job_timeout: Option<Duration>,
    is_needed: bool,
    now: Instant,
) -> Verdict {
    let has_run_for = |time: Duration| later(job.since, time) <= now;
    let is_overdue: bool = match (job_timeout, job.deadline) {
        (Some(timeout), _) => return if has_run_for(timeout) { Verdict::Replace } else { Verdict::Fine },
        (None, Some(deadline)) => deadline + AFTER_DEADLINE <= now,
        (None, None) => has_run_for(LONGEST_CAST),
    };
    if is_overdue && is_needed {
        Verdict::Replace
    } else if is_overdue || (is_needed && job.deadline.is_none() && has_run_for(LONG_CAST)) {
        Verdict::Report
    } else {
        Verdict::Fine
    }
}
