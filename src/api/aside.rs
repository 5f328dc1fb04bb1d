//! Standing aside at the application's request.

use std::time::Duration;

use tokio::time::timeout;

use super::{Cluster, schedule::Schedule};
use crate::{
    Error, ErrorKind, Status,
    membership::{Aside, Standing},
    runtime::Condition,
};

/// The standing that a member without a mesh writes to its record. With a mesh, the ownership actor writes the
/// standing.
pub(super) fn requested_standing() -> Standing {
    Standing { aside: Some(Aside::Requested), ..Standing::default() }
}

impl Cluster {
    /// Gives up this member's entities and singletons, to drain its pod. The member stays in the cluster and stays
    /// ready, with the status [`Aside`](Status::Aside), and can still call other members. Returns once the member's
    /// entities and singletons have stopped.
    ///
    /// If no other member hosts a kind, calls to that kind fail until some member hosts it.
    ///
    /// # Errors
    /// - [`Timeout`](ErrorKind::Timeout) after [the time that a leave would have](crate::Builder::leave_timeout), for
    ///   example if the API server is down, because the member has to write to its pod. The request still stands after
    ///   a timeout.
    /// - [`Config`](ErrorKind::Config) if `come_back` is called before this call has finished.
    ///
    /// The call fails at once for an observer, and for a member that has left or is evicted.
    pub async fn stand_aside(&self) -> Result<(), Error> {
        self.request(true).await
    }

    /// Undoes [`stand_aside`](Self::stand_aside). Returns once this member can run entities and singletons again.
    ///
    /// # Errors
    /// As for [`stand_aside`](Self::stand_aside). The call also times out while a fault keeps the member aside.
    pub async fn come_back(&self) -> Result<(), Error> {
        self.request(false).await
    }

    async fn request(&self, aside: bool) -> Result<(), Error> {
        let parts = &self.parts;
        let time: Duration = Schedule::of(parts).time;
        parts.requested.send_replace(aside);
        let done = async {
            let wanted = if aside { Condition::Drained } else { Condition::Serving };
            if let Some(mut serving_states) = parts.serving_states.clone() {
                return serving_states
                    .wait_for(|serving| serving.condition == wanted)
                    .await
                    .map(drop)
                    .map_err(|_| Error::stopped());
            }
            self.amend(|record| record.standing = aside.then(requested_standing)).await?;
            let is_shown = |topology: &crate::Topology| {
                let me = self.id().and_then(|id| topology.member(id));
                me.is_none_or(|me| me.status() == Status::Leaving || (me.status() == Status::Aside) == aside)
            };
            self.wait_for(is_shown, time).await?;
            if aside {
                parts.terms.wait().await;
            }
            Ok(())
        };
        let what = if aside { "stand aside" } else { "come back" };
        let mut requested = parts.requested.subscribe();
        let outcome = tokio::select! {
            biased;
            outcome = timeout(time, self.unless_ending(done)) => outcome,
            _ = requested.wait_for(|latest| *latest != aside) => {
                return Err(Error::config(format!("this member will not {what}, because a later request has undone that")));
            }
        };
        outcome.unwrap_or_else(|_| {
            let is_shown = self.me().is_some_and(|me| (me.status() == Status::Aside) == aside);
            let cause = match self.health() {
                health if !health.is_ready() => format!("it is {health}"),
                _ if is_shown && aside => "its actors are still stopping".into(),
                _ => "its pod does not show the change; check its way to the API server".into(),
            };
            let message = format!("this member could not {what} within {time:?}: {cause}");
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }
}
