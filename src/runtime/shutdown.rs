//! The stages of a member's shutdown, and the tasks that end with the member.

use tokio::{sync::watch, time::Instant};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// Each stage is a token that is cancelled when the member reaches the stage. A member never leaves a stage again.
#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    /// The application wants the member to leave. A host may first wait for a successor, and serves as usual meanwhile.
    pub requested: CancellationToken,
    pub leaving: CancellationToken,
    pub evicted: CancellationToken,
    /// Set when a member with a mesh begins to stop its actors, in a leave or after an eviction. The actors have to be
    /// gone by this time, which changes if the pod's grace period does.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    stop_by: watch::Sender<Option<Instant>>,
    /// Those actors are gone.
    #[cfg_attr(not(feature = "cluster"), expect(dead_code))]
    pub drained: CancellationToken,
    pub stopped: CancellationToken,
    pub tasks: TaskTracker,
}

impl Shutdown {
    /// Runs `work` until it is done or the member has stopped.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopped.clone().run_until_cancelled_owned(work));
    }

    /// Marks the member as evicted, and logs why the first time.
    pub fn evict(&self, cluster: &str, why: &str) {
        if !self.evicted.is_cancelled() {
            tracing::error!(cluster, "this member is evicted: {why}");
            self.evicted.cancel();
        }
    }

    /// Whether the member should take on nothing new.
    pub fn is_ending(&self) -> bool {
        self.leaving.is_cancelled() || self.evicted.is_cancelled()
    }

    pub async fn ending(&self) {
        self.evicted.run_until_cancelled(self.leaving.cancelled()).await;
    }
}

#[cfg(feature = "cluster")]
impl Shutdown {
    /// The deadline of the actors, once they have to stop.
    pub fn stop_by(&self) -> Option<Instant> {
        *self.stop_by.borrow()
    }

    pub fn set_stop_by(&self, deadline: Instant) {
        self.stop_by.send_replace(Some(deadline));
    }

    /// Waits until the actors have a deadline other than `known`, and returns that deadline.
    pub async fn next_stop_by(&self, known: Option<Instant>) -> Instant {
        let mut deadlines = self.stop_by.subscribe();
        let deadline =
            deadlines.wait_for(|deadline| *deadline != known).await.ok().and_then(|deadline| *deadline);
        deadline.expect("this value keeps the channel open, and a deadline is never taken back")
    }
}
