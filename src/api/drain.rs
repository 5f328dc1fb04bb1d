//! Stops the application's actors when a member with a mesh leaves or is evicted.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::TaskTracker;

use crate::{
    entity::Catalog,
    host::MemberContext,
    ownership::OwnershipHandle,
    singleton::{CallableSingleton, Inbox},
    worker::Pool,
};

/// How long to wait for killed actors to be dropped. The wait is bounded because an actor may block its thread.
const KILL_WAIT: Duration = Duration::from_millis(250);

/// What runs the actors of each kind.
#[derive(Clone, Default)]
pub(super) struct Runners {
    pub catalogs: Vec<Arc<Catalog>>,
    pub singletons: Vec<Arc<CallableSingleton>>,
    pub pools: Vec<Arc<Pool>>,
}

impl Runners {
    /// Lets all actors finish, and waits for the `terms` of singletons. Actors that miss the deadline are killed,
    /// because peers take the end of a leave as proof that no actor runs here. Safe to cancel, and to call again with
    /// another deadline.
    pub async fn drain(
        &self,
        member: &MemberContext,
        ownership: &OwnershipHandle,
        terms: &TaskTracker,
        deadline: Instant,
    ) {
        member.shutdown.set_stop_by(deadline);
        self.catalogs.iter().for_each(|catalog| catalog.begin_leave());
        let mut finished = std::pin::pin!(self.finish(terms));
        if timeout_at(deadline, &mut finished).await.is_err() {
            for catalog in &self.catalogs {
                catalog.close();
                if !member.killed.is_cancelled() {
                    catalog.count_running_as_killed();
                }
            }
            member.killed.cancel();
            ownership.fence();
            let _ = timeout(KILL_WAIT, finished).await;
        }
        member.shutdown.drained.cancel();
        if let count @ 1.. = self.entities_killed() {
            tracing::warn!(
                count,
                "this member killed entities that did not stop in time; their `post_stop` did not finish"
            );
        }
    }

    /// The catalogs stay open to the end. On a last host, any actor may need an entity to finish its work.
    async fn finish(&self, terms: &TaskTracker) {
        let singletons = async {
            join_all(self.singletons.iter().map(|singleton| singleton.until_empty())).await;
            terms.wait().await;
        };
        tokio::join!(biased; singletons, join_all(self.pools.iter().map(|pool| pool.until_gone())));
        while let Some(catalog) = self.catalogs.iter().find(|catalog| !catalog.is_empty()) {
            catalog.until_empty().await;
        }
        for catalog in &self.catalogs {
            catalog.close();
            catalog.until_empty().await;
        }
    }

    /// A kind of which no worker has ever started.
    pub fn kind_without_worker(&self) -> Option<&'static str> {
        self.pools.iter().find(|pool| !pool.has_worked()).map(|pool| pool.kind())
    }

    pub fn entities_killed(&self) -> usize {
        self.catalogs.iter().map(|catalog| catalog.killed()).sum()
    }
}
