//! What a member's workers are doing, for people to read.

use std::sync::Arc;

use serde::Serialize;

use super::Pool;
use crate::{
    host::{Mailbox, StateCensus},
    membership::KindLoad,
};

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
    /// The last jobs have all failed, so this host gets few jobs.
    failing: bool,
    #[serde(flatten)]
    states: StateCensus,
}

impl WorkerCensus {
    pub fn load(&self) -> KindLoad {
        KindLoad { active: self.busy, queued: self.queued }
    }
}

impl Pool {
    pub fn census(&self) -> WorkerCensus {
        let mailboxes: Vec<Arc<Mailbox>> = self.workers.iter().map(|worker| worker.mailbox.clone()).collect();
        let mut running: usize = 0;
        let mut busy: usize = 0;
        let mut states = StateCensus::of(&mailboxes, |_, worker| {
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
            failing: self.breaker.lock().is_open(),
            states,
        }
    }
}
