//! Standing aside at the application's request.

use tokio::time::timeout;

use super::Cluster;
use crate::{
    Error, ErrorKind, Status,
    membership::{Aside, Standing},
    runtime::Condition,
};

/// What a member without a mesh writes. With one, the ownership actor writes the standing.
pub(super) fn requested_standing() -> Standing {
    Standing { aside: Some(Aside::Requested), ..Standing::default() }
}

impl Cluster {
    /// Gives up this member's identities and terms, to drain its pod. It stays a ready member with the
    /// status [`Aside`](Status::Aside), and can still call others. Returns once its actors have stopped.
    ///
    /// If no other member hosts a kind, calls to that kind fail until one does.
    ///
    /// # Errors
    /// It has to write to its pod, so without the API server it gives [`Timeout`](ErrorKind::Timeout) after
    /// [`leave_timeout`](crate::Builder::leave_timeout). The request then still stands. It gives
    /// [`Config`](ErrorKind::Config) if a later `come_back` overtakes it, and fails at once for an observer
    /// and for a member that has left or is evicted.
    pub async fn stand_aside(&self) -> Result<(), Error> {
        self.request(true).await
    }

    /// Undoes [`stand_aside`](Self::stand_aside). Returns once this member takes part again.
    ///
    /// # Errors
    /// As for [`stand_aside`](Self::stand_aside). It also times out while a fault keeps the member aside.
    pub async fn come_back(&self) -> Result<(), Error> {
        self.request(false).await
    }

    async fn request(&self, aside: bool) -> Result<(), Error> {
        let parts = &self.parts;
        parts.requested.send_replace(aside);
        let done = async {
            let wanted = if aside { Condition::Drained } else { Condition::Serving };
            if let Some(mut mandates) = parts.mandates.clone() {
                return mandates
                    .wait_for(|it| it.condition == wanted)
                    .await
                    .map(drop)
                    .map_err(|_| Error::stopped());
            }
            self.amend(|record| record.standing = aside.then(requested_standing)).await?;
            let is_shown = |topology: &crate::Topology| {
                let me = self.id().and_then(|id| topology.member(id));
                me.is_none_or(|me| me.status() == Status::Leaving || (me.status() == Status::Aside) == aside)
            };
            self.wait_for(is_shown, parts.leave_timeout).await?;
            if aside {
                parts.terms.wait().await;
            }
            Ok(())
        };
        let (what, mut requested) =
            (if aside { "stand aside" } else { "come back" }, parts.requested.subscribe());
        let outcome = tokio::select! {
            biased;
            outcome = timeout(parts.leave_timeout, self.unless_ending(done)) => outcome,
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
            let message = format!("this member could not {what} within {:?}: {cause}", parts.leave_timeout);
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }
}
