//! What a member's workers are doing, for people to read.

use serde::Serialize;

use super::Pool;
use crate::host::StateCensus;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct WorkerCensus {
    kind: &'static str,
    count: usize,
    /// The workers that take jobs.
    running: usize,
    /// The workers that have a job.
    busy: usize,
    /// The jobs that wait for a worker.
    queued: usize,
    #[serde(flatten)]
    states: StateCensus,
}

impl Pool {
    pub fn census(&self) -> WorkerCensus {
        let mut running: usize = 0;
        let mut busy: usize = 0;
        let mut states = StateCensus::of(&self.workers, |_, worker| {
            running += usize::from(worker.takes_messages);
            busy += usize::from(worker.jobs > 0);
        });
        let jobs = self.jobs.lock();
        states.delayed += jobs.delayed();
        WorkerCensus {
            kind: self.kind(),
            count: self.workers.len(),
            running,
            busy,
            queued: jobs.size().0,
            states,
        }
    }
}
