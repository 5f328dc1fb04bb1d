//! The stages of a member's shutdown, and the tasks that end with the member.

use tokio_util::{sync::CancellationToken, task::TaskTracker};

/// Each stage is a token that is cancelled when the member reaches the stage. A member never leaves a stage again.
#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    pub leaving: CancellationToken,
    pub evicted: CancellationToken,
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
