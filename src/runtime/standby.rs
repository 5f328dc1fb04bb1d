//! A thread that keeps a member's links and lease alive while the application's work starves the tokio runtime.
//!
//! The links and the ownership actor are tasks of the application's runtime, so that a call never has to change threads.
//! Each of those tasks is *covered*: its future sits behind a lock, where the standby thread can poll the future too. The
//! thread does that only while a covered task has gone without its turn for too long. If a task gets no turn at all for the
//! `longest_stall`, the thread gives up, and the member's peers replace the member.

use std::{
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    thread,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::{Error, ErrorKind};

/// How often the thread looks at the tasks.
const WATCH_PERIOD: Duration = Duration::from_millis(250);
/// While the thread is active, it rests this long for each task that it has polled, but at least for `LEAST_REST`. If the whole
/// process is short of CPU, polling many links more often would starve the runtime further.
const REST_FOR_EACH_TASK: Duration = Duration::from_micros(2500);
const LEAST_REST: Duration = Duration::from_millis(25);
/// The thread stays active for this long after a task was last overdue.
const AFTERMATH: Duration = Duration::from_secs(5);
/// A stall of this length would have cost the member its lease.
const WARN_AFTER: Duration = Duration::from_secs(3);

thread_local! {
    static IS_STANDBY: Cell<bool> = const { Cell::new(false) };
}

/// On that thread, a future cannot count on tokio to fire its timers, or to notice that its socket is readable.
pub(crate) fn is_standby_thread() -> bool {
    IS_STANDBY.get()
}

/// The thread ends when the last clone is dropped. The default value has no thread.
#[derive(Clone, Default)]
pub(crate) struct Standby(Option<Arc<Shared>>);

#[derive(Default)]
struct Shared {
    /// The tasks that the thread has not taken over into its own list yet.
    newly_covered: Mutex<Vec<Watched>>,
    is_active: AtomicBool,
}

struct Watched {
    task: Weak<Task>,
    patience: Duration,
    /// How long the runtime has not polled the task. This adds up the thread's own sleeps, so a freeze of the whole
    /// process does not count.
    neglected: Duration,
}

struct Task {
    work: Mutex<Work>,
    has_had_turn: AtomicBool,
}

struct Work {
    /// `None` once the future has ended or has been dropped.
    future: Option<BoxFuture<'static, ()>>,
    /// How the future has ended on the standby thread.
    outcome: Option<thread::Result<()>>,
    /// Wakes the runtime's task, whichever thread has polled the future last.
    waker: Waker,
}

/// A future that the standby thread can poll too. Dropping it drops the future inside.
pub(crate) struct Covered(Arc<Task>);

impl Standby {
    pub fn start(longest_stall: Duration) -> Result<Self, Error> {
        let shared: Arc<Shared> = Arc::default();
        let weak: Weak<Shared> = Arc::downgrade(&shared);
        let runtime = Handle::current();
        thread::Builder::new()
            .name("ractor-standby".into())
            .spawn(move || stand_by(&weak, &runtime, longest_stall))
            .map_err(|error| Error::new(ErrorKind::Unavailable, format!("cannot start a thread: {error}")))?;
        Ok(Self(Some(shared)))
    }

    /// A healthy runtime has to poll `future` at least once within its `patience`.
    pub fn cover<F: Future<Output = ()> + Send + 'static>(&self, patience: Duration, future: F) -> Covered {
        let work = Work { future: Some(future.boxed()), outcome: None, waker: Waker::noop().clone() };
        let task = Arc::new(Task { work: Mutex::new(work), has_had_turn: AtomicBool::new(true) });
        if let Some(shared) = &self.0 {
            shared.newly_covered.lock().push(Watched {
                task: Arc::downgrade(&task),
                patience,
                neglected: Duration::ZERO,
            });
        }
        Covered(task)
    }

    pub fn is_active(&self) -> bool {
        self.0.as_ref().is_some_and(|shared| shared.is_active.load(Relaxed))
    }
}

fn stand_by(shared: &Weak<Shared>, runtime: &Handle, longest_stall: Duration) {
    IS_STANDBY.set(true);
    let _context = runtime.enter();
    let mut watched: Vec<Watched> = Vec::new();
    let mut active_for = Duration::ZERO;
    let mut stall = Duration::ZERO;
    loop {
        let rest: Duration = (REST_FOR_EACH_TASK * watched.len() as u32).clamp(LEAST_REST, WATCH_PERIOD);
        let period: Duration = if active_for.is_zero() { WATCH_PERIOD } else { rest };
        thread::sleep(period);
        let Some(shared) = shared.upgrade() else { return };
        watched.append(&mut shared.newly_covered.lock());
        watched.retain_mut(|task| task.age(period));
        let is_overdue: bool = watched.iter().any(|task| task.neglected >= task.patience);
        active_for = if is_overdue { AFTERMATH } else { active_for.saturating_sub(period) };
        shared.is_active.store(!active_for.is_zero(), Relaxed);

        let earlier_stall: Duration = stall;
        stall = watched.iter().map(|task| task.neglected).max().unwrap_or_default();
        let has_reached = |limit: Duration| earlier_stall < limit && limit <= stall;
        if has_reached(longest_stall) {
            tracing::error!(
                "the runtime has not run this member's tasks for {longest_stall:?}; giving up the member's lease"
            );
        } else if has_reached(WARN_AFTER) {
            tracing::warn!(
                "the runtime has not run this member's tasks for {WARN_AFTER:?}; its threads are blocked or overloaded"
            );
        }
        if !active_for.is_zero() && stall < longest_stall {
            // If one thread is blocked, the other threads may all be asleep, with none of them watching the sockets.
            runtime.spawn(async {});
            // A ping passes from a link to the ownership actor, and its answer passes back.
            for _ in 0..2 {
                watched
                    .iter()
                    .filter_map(|watched| watched.task.upgrade())
                    .for_each(|task| task.poll_in_place());
            }
        }
    }
}

impl Watched {
    /// Returns whether the task still exists.
    fn age(&mut self, period: Duration) -> bool {
        let Some(task) = self.task.upgrade() else { return false };
        self.neglected =
            if task.has_had_turn.swap(false, Relaxed) { Duration::ZERO } else { self.neglected + period };
        true
    }
}

impl Task {
    fn poll_in_place(&self) {
        let Some(mut work) = self.work.try_lock() else { return };
        let Work { future: Some(future), waker, .. } = &mut *work else { return };
        let outcome: thread::Result<()> =
            match catch_unwind(AssertUnwindSafe(|| future.poll_unpin(&mut Context::from_waker(waker)))) {
                Ok(Poll::Pending) => return,
                polled => polled.map(drop),
            };
        work.future = None;
        work.outcome = Some(outcome);
        work.waker.wake_by_ref();
    }
}

impl Future for Covered {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        self.0.has_had_turn.store(true, Relaxed);
        let work = &mut *self.0.work.lock();
        if let Some(Err(panic)) = work.outcome.take() {
            resume_unwind(panic);
        }
        work.waker.clone_from(context.waker());
        let polled: Poll<()> =
            work.future.as_mut().map_or(Poll::Ready(()), |future| future.poll_unpin(context));
        if polled.is_ready() {
            work.future = None;
        }
        polled
    }
}

impl Drop for Covered {
    fn drop(&mut self) {
        self.0.work.lock().future = None;
    }
}
