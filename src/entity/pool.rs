//! The workers of one kind on this member. They share one queue, and each worker takes a job when it is free.
//!
//! Workers own nothing, so they are not affected when the view changes or the member loses its lease.

use std::{pin::pin, sync::Arc};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, SetOnce},
    task::coop::consume_budget,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::task::TaskTracker;

use super::{
    KindContext,
    activation::{Activation, Ending, Missed},
    backoff::Backoff,
    dead_letter::Loss,
    handover::{PATIENCE, WINDOW, send_cast},
    letter::{Letter, Refused},
    mailbox::{Mailbox, State},
    protocol::{Addressee, Code, Head, Load},
    queue::{Ahead, Queue},
    reply_to::CallId,
};
use crate::{
    mesh::Link,
    runtime::{Instance, LocalLease},
    text::Escaped,
    time::{LONGEST, after},
};

/// Starts one worker. The error says why the start failed.
pub(crate) type WorkerFactory = dyn Fn(Arc<Mailbox>, LocalLease) -> Result<Instance, String> + Send + Sync;

pub(crate) struct Pool {
    pub(super) context: Arc<KindContext>,
    factory: Box<WorkerFactory>,
    workers: Vec<Arc<Mailbox>>,
    /// The lock is also held while a job passes to its worker, so that the load always counts the job.
    jobs: Mutex<Queue>,
    queued: Notify,
    emptied: Notify,
    leave: SetOnce<Leave>,
    running: TaskTracker,
}

struct Leave {
    /// Workers begin waiting casts until this time, which leaves the last cast time to finish.
    last_start: Instant,
    deadline: Instant,
}

impl Pool {
    pub fn new(context: Arc<KindContext>, count: usize, factory: Box<WorkerFactory>) -> Self {
        let workers = (0..count).map(|_| Mailbox::new(context.clone(), "".into())).collect();
        let jobs = Mutex::new(Queue::new(context.member.budget.clone()));
        let running = TaskTracker::new();
        running.close();
        Self {
            context,
            factory,
            workers,
            jobs,
            queued: Notify::new(),
            emptied: Notify::new(),
            leave: SetOnce::new(),
            running,
        }
    }

    pub fn kind(&self) -> &'static str {
        self.context.settings.name
    }

    /// Starts the workers once `admitted` gives true. `admitted` gives false if the member ends first.
    pub fn start(self: &Arc<Self>, admitted: impl Future<Output = bool> + Send + 'static) {
        let pool = self.clone();
        self.context.member.shutdown.tasks.spawn(self.running.track_future(async move {
            if admitted.await {
                join_all(pool.workers.iter().map(|worker| pool.keep(worker))).await;
            }
            let left = pool.jobs.lock().take(usize::MAX, |_| true);
            pool.context.discard(&"".into(), left, Loss::NoSuccessor);
        }));
    }

    /// Queues a job. With `only_if_free`, a job that would have to wait is refused as `Busy`.
    pub(super) fn accept(&self, job: Letter, only_if_free: bool) -> Result<(), Refused> {
        let shutdown = &self.context.member.shutdown;
        let mut jobs = self.jobs.lock();
        if shutdown.is_ending() || shutdown.stopped.is_cancelled() {
            return Err(Refused(Code::NotHere, job));
        } else if only_if_free && matches!(self.load_with(&jobs), Load { jobs, workers } if jobs >= workers) {
            return Err(Refused(Code::Busy, job));
        }
        jobs.push(job, Ahead::Start)?;
        self.queued.notify_one();
        Ok(())
    }

    pub(super) fn load(&self) -> Load {
        self.load_with(&self.jobs.lock())
    }

    fn load_with(&self, queue: &Queue) -> Load {
        let mut load = Load { jobs: queue.size().0 as u32, workers: 0 };
        for worker in &self.workers {
            worker.read(|state| {
                load.jobs += state.jobs() as u32;
                load.workers += u32::from(state.actor.takes_messages());
            });
        }
        load
    }

    pub(super) fn withdraw(&self, id: CallId, is_abandoned: bool) {
        let waiting = self.jobs.lock().take_call(id);
        match waiting {
            Some(call) => call.refuse(Code::Withdrawn),
            None => self.workers.iter().for_each(|worker| worker.withdraw(id, is_abandoned)),
        }
    }

    /// Once the member is leaving or evicted, lets the workers finish. They are killed at the deadline.
    pub async fn drain(&self, deadline: Instant) {
        self.send_calls_back();
        let last_start = after(deadline.saturating_duration_since(Instant::now()) / 2);
        self.send_casts_on(last_start).await;
        let _ = self.leave.set(Leave { last_start, deadline });
        self.running.wait().await;
    }

    /// Refuses the waiting calls. Their callers will try another host.
    fn send_calls_back(&self) {
        let calls = self.jobs.lock().take(usize::MAX, |job| job.call().is_some());
        calls.into_iter().for_each(|call| call.refuse(Code::NotHere));
    }

    /// Distributes the waiting casts among the other hosts. A host that refuses a cast gets no more.
    async fn send_casts_on(&self, deadline: Instant) {
        let member = &self.context.member;
        let kind = self.kind();
        let topology = member.topology.current();
        let mut heirs: Vec<Arc<Link>> =
            topology.hosts(kind).flat_map(|host| member.links.get(host.id())).collect();
        while !heirs.is_empty() && Instant::now() < deadline {
            fastrand::shuffle(&mut heirs);
            let casts = self.jobs.lock().take(WINDOW, |job| job.call().is_none());
            let send = async |(mut cast, heir): (Letter, Arc<Link>)| {
                let head = Head { kind, to: Addressee::Worker, ..Head::default() };
                let code = timeout_at(deadline.min(after(PATIENCE)), send_cast(head, &heir, &mut cast)).await;
                (code.unwrap_or(Code::NoReply), cast, heir)
            };
            let outcomes = join_all(casts.into_iter().zip(heirs.iter().cloned().cycle()).map(send)).await;
            if outcomes.is_empty() {
                return;
            }
            for (code, cast, heir) in outcomes.into_iter().filter(|(code, ..)| *code != Code::Done) {
                heirs.retain(|it| !Arc::ptr_eq(it, &heir));
                match code {
                    // The other host may have the job, and no job may be done twice.
                    Code::NoReply => self.context.discard(&"".into(), vec![cast], Loss::NoSuccessor),
                    _ => self.put_back(cast),
                }
            }
        }
    }

    fn put_back(&self, job: Letter) {
        self.jobs.lock().put_back(job);
        self.queued.notify_one();
    }

    /// Runs one worker, and restarts the worker whenever it ends.
    async fn keep(&self, worker: &Arc<Mailbox>) {
        let stopped = &self.context.member.shutdown.stopped;
        let mut backoff = Backoff::new();
        loop {
            let rested = async {
                tokio::select! {
                    biased;
                    () = self.wound_up() => false,
                    () = sleep_until(backoff.not_before) => true,
                }
            };
            if stopped.run_until_cancelled(rested).await != Some(true) {
                return;
            }
            let ending = self.run(worker).await;
            worker.take_all().into_iter().for_each(|job| self.put_back(job));
            if self.context.member.shutdown.is_ending() {
                self.send_calls_back();
            }
            let kind = Escaped(self.kind());
            match (ending.missed, &ending.failure) {
                (Some(Missed::Stop), _) if self.leave.initialized() => {
                    tracing::warn!(%kind, "a worker was killed, because it did not finish before the leave had to end");
                }
                (_, Some(cause)) => tracing::warn!(%kind, cause = %Escaped(cause), "a worker failed"),
                _ => {}
            }
            // A job that makes its worker fail should not delay the next job.
            backoff.note(true, ending.has_begun || ending.was_stable);
        }
    }

    async fn run(&self, worker: &Arc<Mailbox>) -> Ending {
        worker.resume();
        worker.watch();
        let mut activation = match (self.factory)(worker.clone(), LocalLease::until(after(LONGEST), None)) {
            Ok(instance) => Activation::new(instance, worker.clone()),
            Err(cause) => return Ending::unstarted(cause),
        };
        let stop = pin!(async {
            tokio::select! {
                biased;
                () = self.wound_up() => {}
                () = self.take_jobs(worker) => {}
            }
            self.leave.wait().await.deadline
        });
        self.context.member.shutdown.stopped.run_until_cancelled(activation.run(stop)).await;
        activation.end().await
    }

    /// Gives a worker the next job whenever the worker is free. This function never returns.
    async fn take_jobs(&self, worker: &Arc<Mailbox>) {
        let is_free =
            |state: &State| state.is_idle() && state.actor.takes_messages() && !state.actor.is_handling;
        loop {
            worker.until(is_free).await;
            let mut queued = pin!(self.queued.notified());
            queued.as_mut().enable();
            if !self.assign(worker) {
                queued.await;
                // The worker has begun a message of its own meanwhile, so pass the notification to another worker.
                if !worker.read(is_free) {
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

    /// Returns when the member is leaving, and no further job is to be begun.
    async fn wound_up(&self) {
        let last_start = self.leave.wait().await.last_start;
        loop {
            let emptied = self.emptied.notified();
            if self.jobs.lock().is_empty() || timeout_at(last_start, emptied).await.is_err() {
                return;
            }
        }
    }
}
