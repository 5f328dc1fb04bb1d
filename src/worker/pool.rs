//! The workers of one kind on this member, and their queue. Each worker takes a job when it is free.

use std::{pin::pin, sync::Arc};

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::coop::consume_budget,
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::runner;
use crate::{
    host::{Ahead, Factory, KindContext, Mailbox, Queue, Route},
    message::{
        CallId, Envelope, Loss, Refused,
        protocol::{Addressee, Code, Head, Load},
    },
};

pub(crate) struct Pool {
    pub(super) context: Arc<KindContext>,
    pub(super) factory: Box<Factory>,
    pub(super) workers: Vec<Arc<Mailbox>>,
    /// The lock is also held while a job passes to its worker, so that the load always counts the job.
    pub(super) jobs: Mutex<Queue>,
    queued: Notify,
    delayed: Notify,
    pub(super) emptied: Notify,
    /// Cancelled once the member is leaving and no further job is to be begun.
    pub(super) wound_up: CancellationToken,
    pub(super) running: TaskTracker,
}

impl Pool {
    pub fn new(context: Arc<KindContext>, count: usize, factory: Box<Factory>) -> Self {
        let running = TaskTracker::new();
        running.close();
        Self {
            factory,
            workers: (0..count).map(|_| Mailbox::new(context.clone(), "".into(), true)).collect(),
            jobs: Mutex::new(Queue::new(context.member.budgets.clone())),
            queued: Notify::new(),
            delayed: Notify::new(),
            emptied: Notify::new(),
            wound_up: CancellationToken::new(),
            running,
            context,
        }
    }

    pub fn kind(&self) -> &'static str {
        self.context.settings.name
    }

    /// Starts the workers once `admitted` gives true. `admitted` gives false if the member ends first.
    pub fn start(self: &Arc<Self>, admitted: impl Future<Output = bool> + Send + 'static) {
        let pool: Arc<Self> = self.clone();
        self.context.member.shutdown.tasks.spawn(self.running.track_future(async move {
            let workers_gone = CancellationToken::new();
            let work = async {
                tokio::select! {
                    biased;
                    () = runner::run_workers(&pool) => {}
                    () = pool.queue_due_jobs() => {}
                }
                workers_gone.cancel();
            };
            if admitted.await {
                tokio::join!(biased; work, pool.wind_up(&workers_gone));
            }
            let left: Vec<Envelope> = pool.jobs.lock().take_all();
            pool.context.discard(&"".into(), left, Loss::NoSuccessor);
        }));
    }

    /// Queues a job. With `only_if_free`, a job that would have to wait is refused as `Busy`.
    fn accept(&self, job: Envelope, only_if_free: bool) -> Result<(), Refused> {
        let shutdown = &self.context.member.shutdown;
        let mut jobs = self.jobs.lock();
        let is_delayed: bool = job.metadata.due.is_some();
        if shutdown.is_ending() || shutdown.stopped.is_cancelled() {
            return Err(Refused(Code::NotHere, job));
        }
        if only_if_free
            && !is_delayed
            && matches!(self.load_with(&jobs), Load { jobs, workers } if jobs >= workers)
        {
            return Err(Refused(Code::Busy, job));
        }
        jobs.push(job, Ahead::Start)?;
        if is_delayed { &self.delayed } else { &self.queued }.notify_one();
        Ok(())
    }

    fn load_with(&self, queue: &Queue) -> Load {
        let mut load = Load { jobs: queue.size().0 as u32, workers: 0 };
        for worker in self.workers.iter().map(|worker| worker.summary()) {
            load.jobs += worker.jobs as u32;
            load.workers += u32::from(worker.takes_messages);
        }
        load
    }

    pub(super) fn put_back(&self, job: Envelope) {
        let is_delayed: bool = job.metadata.due.is_some();
        self.jobs.lock().put_back(job);
        if is_delayed { &self.delayed } else { &self.queued }.notify_one();
    }

    /// This function never returns.
    async fn queue_due_jobs(&self) {
        loop {
            let next_due: Option<Instant> = self.jobs.lock().next_due();
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(next_due.map(sleep_until)) => {
                    self.jobs.lock().queue_due_casts(Instant::now());
                    self.queued.notify_waiters();
                }
                () = self.delayed.notified() => {}
            }
        }
    }

    /// Gives a worker the next job whenever the worker is free. This function never returns.
    pub(super) async fn feed(&self, worker: &Arc<Mailbox>) {
        loop {
            worker.until_free().await;
            let mut queued = pin!(self.queued.notified());
            queued.as_mut().enable();
            if !self.assign(worker) {
                queued.await;
                // The worker has ended or has begun a message of its own meanwhile, so pass the notification on.
                if !worker.is_free() {
                    self.queued.notify_one();
                }
            }
            consume_budget().await;
        }
    }

    /// Returns whether a job was waiting.
    fn assign(&self, worker: &Arc<Mailbox>) -> bool {
        let mut jobs = self.jobs.lock();
        let Some(job) = jobs.remove(0) else { return false };
        worker.put_back(job);
        if jobs.is_empty() {
            self.emptied.notify_waiters();
        }
        drop(jobs);
        worker.feed();
        true
    }
}

impl Route for Arc<Pool> {
    fn context(&self) -> &KindContext {
        &self.context
    }

    fn deliver(&self, head: &Head<'_>, job: Envelope, _sender: &str) -> Result<(), Refused> {
        self.accept(job, head.to == Addressee::FreeWorker)
    }

    fn withdraw(&self, _identity: &str, id: CallId, is_abandoned: bool) {
        let waiting: Option<Envelope> = self.jobs.lock().take_call(id);
        match waiting {
            Some(call) => {
                self.emptied.notify_waiters();
                call.refuse(Code::Withdrawn);
            }
            None => self.workers.iter().for_each(|worker| worker.withdraw(id, is_abandoned)),
        }
    }

    fn detail(&self, code: Code) -> Vec<u8> {
        if code == Code::Busy { self.load_with(&self.jobs.lock()).encode() } else { Vec::new() }
    }
}
