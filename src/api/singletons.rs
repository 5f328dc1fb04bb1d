//! The builder's and the handle's methods for singletons.

use std::{collections::HashSet, fmt, sync::Arc, time::Duration};

use ractor::Actor;

use super::{Builder, Cluster};
use crate::{
    Error, Holder,
    kubernetes::identity,
    provider::{
        Provider, Settings,
        guard::{Gate, Running},
    },
    singleton::{Board, Campaign, Seat, Start},
    text::{Escaped, setting},
};

/// One term of a singleton, as its factory gets it.
#[derive(Clone)]
pub struct Term {
    token: u64,
    gate: Gate,
    cluster: Cluster,
}

impl Term {
    /// The fencing token, which is greater than that of every earlier term. Send it with each write,
    /// and have the store refuse a token lower than the highest that it has seen.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Whether the term still runs. It is checked before each message; check it again in long work.
    pub fn is_current(&self) -> bool {
        self.gate.is_open()
    }

    /// A handle for the actor to keep. It does not keep the member from leaving.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }
}

impl fmt::Debug for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Term").field("token", &self.token).finish_non_exhaustive()
    }
}

pub(super) struct Setup {
    singletons: Vec<(String, Box<Start>, Arc<Seat>)>,
    duration: Duration,
    namespace: Option<String>,
}

impl Default for Setup {
    fn default() -> Self {
        Self { singletons: Vec::new(), duration: Duration::from_secs(10), namespace: None }
    }
}

impl Setup {
    pub fn check(&self, settings: &Settings, member: bool) -> Result<(), Error> {
        Settings::check_duration("lease_duration", self.duration, Duration::from_secs(1))?;
        self.namespace.clone().map(|name| identity::checked("namespace", name)).transpose()?;
        let mut names: HashSet<&str> = HashSet::new();
        for (name, ..) in &self.singletons {
            let fault = if !member {
                "an observer cannot run it; call `join`"
            } else if name.len() > 64 * 1024 {
                "its name is longer than 64 KiB"
            } else if !names.insert(name) {
                "it is registered twice"
            } else if self.namespace.is_none() && !settings.other_namespaces.is_empty() {
                "the cluster spans namespaces, so give every member the same `lease_namespace`"
            } else {
                continue;
            };
            return Err(Error::config(format!(
                "the singleton \"{}\" cannot be used: {fault}",
                Escaped(name)
            )));
        }
        Ok(())
    }

    pub fn build(self, provider: &Arc<Provider>) -> (Arc<Board>, Vec<Arc<Campaign>>) {
        let board = Board::new(provider.clone(), self.namespace);
        let campaign = |(name, start, seat)| Campaign::new(name, self.duration, board.clone(), start, seat);
        let campaigns = self.singletons.into_iter().map(campaign).collect();
        (board, campaigns)
    }
}

impl Builder {
    /// Makes this member a candidate for the singleton `name`, which may be any text. While it
    /// holds the Lease, it runs the actor that `factory` gives, with the arguments that it gives.
    ///
    /// If the actor stops or fails, the term ends and a new one is contested.
    pub fn singleton<A: Actor>(
        self,
        name: impl Into<String>,
        factory: impl Fn(Term) -> (A, A::Arguments) + Send + Sync + 'static,
    ) -> Self {
        self.seat(name.into(), Arc::default(), factory)
    }

    pub(super) fn seat<A: Actor>(
        mut self,
        name: String,
        seat: Arc<Seat>,
        factory: impl Fn(Term) -> (A, A::Arguments) + Send + Sync + 'static,
    ) -> Self {
        let handle = self.handle.clone();
        let start: Box<Start> = Box::new(move |token, gate, load| {
            let actor = handle.make(|cluster| factory(Term { token, gate: gate.clone(), cluster }))?;
            Running::start(actor, gate, load).ok().map(|(actor, running)| (actor.get_cell(), running))
        });
        self.singletons.singletons.push((name, start, seat));
        self
    }

    /// How long others wait for a holder that has gone silent. The default is 10 s, and the least 1 s.
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.singletons.duration = duration;
        self
    }

    /// Where the Leases are kept. By default it is the pod's namespace; a cluster that spans several
    /// has to name one.
    pub fn lease_namespace(mut self, name: impl AsRef<str>) -> Self {
        self.singletons.namespace = setting(name.as_ref());
        self
    }

    /// While this member holds a singleton, sets its pod's `controller.kubernetes.io/pod-deletion-cost`
    /// to `cost`. A scale-down takes the pods with the lowest cost first, and theirs is 0.
    pub fn holder_deletion_cost(self, cost: i32) -> Self {
        self.with(|settings| settings.deletion_cost = Some(cost))
    }
}

impl Cluster {
    /// Reads from the API server who holds the singleton `name`. A holder that has just died is
    /// named until another takes over.
    ///
    /// # Errors
    /// If the request fails. It needs `get` on Leases.
    pub async fn holder(&self, name: &str) -> Result<Option<Holder>, Error> {
        self.parts.board.holder(name).await
    }
}
