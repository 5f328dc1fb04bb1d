//! One singleton as a member has registered it. It outlives a restart of its candidate.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use ractor::ActorCell;
use serde_json::json;
use tokio::time::Instant;

use super::{Board, candidate, election::Election};
use crate::{
    Error,
    kubernetes::lease::Lease,
    provider::guard::{Gate, Load, Running},
};

/// Starts the actor for the term with this token. `None` if that failed.
pub(crate) type Start = dyn Fn(u64, Gate, Arc<Load>) -> Option<(ActorCell, Running)> + Send + Sync;

/// The actor, while it takes calls.
pub(crate) type Seat = Mutex<Option<(ActorCell, Arc<Load>, Gate)>>;

pub(crate) struct Campaign {
    pub(super) singleton: String,
    duration: Duration,
    pub(super) board: Arc<Board>,
    pub(super) start: Box<Start>,
    pub(super) seat: Arc<Seat>,
    /// Locked from a bid until the release.
    pub(super) in_office: tokio::sync::Mutex<()>,
}

impl Campaign {
    pub fn new(
        singleton: String,
        duration: Duration,
        board: Arc<Board>,
        start: Box<Start>,
        seat: Arc<Seat>,
    ) -> Arc<Self> {
        Arc::new(Self { singleton, duration, board, start, seat, in_office: tokio::sync::Mutex::new(()) })
    }

    /// Fails now for a permission that would otherwise be missed only at a failover.
    pub async fn check_permissions(&self, deadline: Instant) -> Result<(), Error> {
        let Board { provider, namespace, .. } = &*self.board;
        let election = self.election("");
        let (lease, nothing) = (election.release(), json!({}));
        let mut patience = provider.patience(deadline);
        for (verb, body) in [("get", None), ("create", Some(&lease)), ("patch", Some(&nothing))] {
            let rehearse = || provider.api.rehearse::<Lease>(verb, namespace, &election.name, body);
            while patience.attempt(rehearse()).await?.is_none() {}
        }
        Ok(())
    }

    pub fn start(self: &Arc<Self>) {
        let campaign = self.clone();
        self.board.provider.supervisor.keep("singleton", move || candidate::run(campaign.clone()));
    }

    /// Once the member is leaving or evicted, waits until its term is over and the Lease released.
    pub async fn resigned(&self) {
        drop(self.in_office.lock().await);
    }

    pub(super) fn election(&self, me: &str) -> Election {
        Election::new(&self.board.provider.cluster, &self.singleton, me, self.duration, Instant::now())
    }
}
