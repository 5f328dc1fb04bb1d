//! The workers of one kind on this member, and their queue. Each worker takes a job when it is free.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    task::coop::consume_budget,
    time::{Instant, sleep_until},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{breaker::Breaker, runner};
use crate::{
    host::{Ahead, Factory, KindContext, Mailbox, Queue, Route},
    message::{
        CallId, Envelope, Loss, Refused, ReplyTo,
        protocol::{Addressee, Code, Head, Load},
    },
    text::Escaped,
};

pub(crate) struct Pool {
    pub(super) context: Arc<KindContext>,
    pub(super) factory: Box<Factory>,
    pub(super) workers: Vec<Arc<Worker>>,
    /// The lock is also held while a job passes to its worker, so that the load always counts the job.
    pub(super) jobs: Mutex<Queue>,
    pub(super) breaker: Mutex<Breaker>,
    /// A worker has started at some time.
    has_worked: AtomicBool,
    /// A job has found no free worker since the watchdog last looked.
    pub(super) was_full: AtomicBool,
    queued: Notify,
    pub(super) backlog_begins: Notify,
    /// A worker is free, and has found no job.
    pub(super) vacated: Notify,
    delayed: Notify,
    pub(super) emptied: Notify,
    /// Cancelled once the member is leaving and no further job is to be begun.
    pub(super) wound_up: CancellationToken,
    pub(super) running: TaskTracker,
}

/// One place in the pool. It outlives the actors that fill it.
pub(super) struct Worker {
    pub mailbox: Arc<Mailbox>,
    /// The worker has been given a job whose outcome the breaker has not counted yet.
    pub has_job: AtomicBool,
    /// When the last handler began that was reported as slow.
    pub reported: Mutex<Option<Instant>>,
}

impl Pool {
    pub fn new(context: Arc<KindContext>, count: usize, factory: Box<Factory>) -> Self {
        let running = TaskTracker::new();
        running.close();
        let worker = || Worker {
            mailbox: Mailbox::new(context.clone(), "".into(), true),
            has_job: AtomicBool::new(false),
            reported: Mutex::default(),
        };
        Self {
            factory,
            workers: (0..count).map(|_| Arc::new(worker())).collect(),
            jobs: Mutex::new(Queue::new(context.member.budgets.clone())),
            breaker: Mutex::default(),
            has_worked: AtomicBool::new(false),
            was_full: AtomicBool::new(false),
            queued: Notify::new(),
            backlog_begins: Notify::new(),
            vacated: Notify::new(),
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

    /// Whether any worker has ever started. Workers that fail later do not change the answer, because a dependency that
    /// they share would then take every pod out of service at once.
    pub fn has_worked(&self) -> bool {
        if !self.has_worked.load(Relaxed) && self.workers.iter().any(|it| it.mailbox.summary().takes_messages)
        {
            self.has_worked.store(true, Relaxed);
        }
        self.has_worked.load(Relaxed)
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
                    () = pool.watch_workers() => {}
                }
                pool.show_jobs(0, 0);
                workers_gone.cancel();
            };
            let pass_jobs_on = async {
                pool.share_backlog().await;
                pool.wind_up(&workers_gone).await;
            };
            if admitted.await {
                tokio::join!(biased; work, pass_jobs_on);
            }
            let left: Vec<Envelope> = pool.jobs.lock().take_all();
            pool.context.discard(&"".into(), left, Loss::NoSuccessor);
        }));
    }

    /// Queues a job. With `only_if_free`, a job that would have to wait, or is likely to fail, is refused as `Busy`.
    fn accept(&self, job: Envelope, only_if_free: bool) -> Result<(), Refused> {
        let shutdown = &self.context.member.shutdown;
        let mut jobs = self.jobs.lock();
        let is_delayed: bool = job.metadata.due.is_some();
        if shutdown.is_ending() || shutdown.stopped.is_cancelled() {
            return Err(Refused(Code::NotHere, job));
        }
        if only_if_free && !is_delayed {
            let is_full: bool = self.load_with(&jobs).free_workers() == 0;
            self.was_full.fetch_or(is_full, Relaxed);
            if is_full || !self.breaker.lock().admits_offer() {
                return Err(Refused(Code::Busy, job));
            }
        }
        jobs.push(job, Ahead::Start)?;
        self.announce(is_delayed);
        if !only_if_free {
            self.backlog_begins.notify_waiters();
        }
        Ok(())
    }

    fn announce(&self, is_delayed: bool) {
        if is_delayed { &self.delayed } else { &self.queued }.notify_one();
    }

    /// The load as other members should see it.
    pub(super) fn reported_load(&self) -> Load {
        let load: Load = self.load_with(&self.jobs.lock());
        if self.breaker.lock().is_open() { Load { workers: 0, ..load } } else { load }
    }

    /// Counts a job whose worker has failed or was killed.
    pub(super) fn note_failed_job(&self) {
        if self.breaker.lock().note_failure() {
            let kind = Escaped(self.kind());
            tracing::warn!(%kind, "this member's jobs keep failing, so it gets few jobs until a job succeeds");
        }
    }

    fn load_with(&self, queue: &Queue) -> Load {
        let mut load = Load { jobs: queue.size().0 as u32, workers: 0 };
        for worker in self.workers.iter().map(|worker| worker.mailbox.summary()) {
            load.jobs += worker.jobs as u32;
            load.workers += u32::from(worker.takes_messages);
        }
        load
    }

    pub(super) fn put_back(&self, job: Envelope) {
        let is_delayed: bool = job.metadata.due.is_some();
        self.jobs.lock().put_back(job);
        self.announce(is_delayed);
        self.backlog_begins.notify_waiters();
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
                    self.backlog_begins.notify_waiters();
                }
                () = self.delayed.notified() => {}
            }
        }
    }

    /// Gives a worker the next job whenever the worker is free. This function never returns.
    pub(super) async fn feed(&self, worker: &Worker) {
        loop {
            worker.mailbox.until_free().await;
            self.has_worked.store(true, Relaxed);
            if worker.has_job.swap(false, Relaxed) {
                self.breaker.lock().note_success();
            }
            let pause = self.breaker.lock().pause();
            if let Some(pause) = pause.filter(|_| self.has_movable_job() && !self.other_hosts().is_empty()) {
                tokio::time::sleep(pause).await;
                worker.mailbox.until_free().await;
            }
            let mut queued = pin!(self.queued.notified());
            queued.as_mut().enable();
            if !self.assign(worker) {
                self.vacated.notify_waiters();
                queued.await;
                // The worker has ended or has begun a message of its own meanwhile, so pass the notification on.
                if !worker.mailbox.is_free() {
                    self.queued.notify_one();
                }
            }
            consume_budget().await;
        }
    }

    /// Returns whether a job was waiting.
    fn assign(&self, worker: &Worker) -> bool {
        let mut jobs = self.jobs.lock();
        let Some(job) = jobs.start(0, self.workers.len() as u32) else { return false };
        worker.has_job.store(!job.metadata.is_too_late, Relaxed);
        worker.mailbox.put_back(job);
        if jobs.is_empty() {
            self.emptied.notify_waiters();
        }
        drop(jobs);
        worker.mailbox.feed();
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
            None => self.workers.iter().for_each(|worker| worker.mailbox.withdraw(id, is_abandoned)),
        }
    }

    fn serve(&self, _head: &Head<'_>, _message: &[u8], asker: ReplyTo) {
        self.report_vacancies(asker);
    }

    fn detail(&self, code: Code) -> Vec<u8> {
        if code == Code::Busy { self.reported_load().encode() } else { Vec::new() }
    }
}
