//! The cluster's Leases, from one watch that all of a member's singletons share.

use std::{
    collections::BTreeMap,
    sync::{Arc, Once},
};

use tokio::{sync::watch, time::Instant};

use super::election::lease_name;
use crate::{
    Error,
    kubernetes::{Follower, Update, lease::Lease},
    provider::Provider,
};

/// The member that a singleton's Lease names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    id: String,
    namespace: String,
    pod: String,
    token: u64,
}

impl Holder {
    /// The member's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The name of its pod.
    pub fn pod(&self) -> &str {
        &self.pod
    }

    /// The namespace of its pod.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The fencing token of its term.
    pub fn token(&self) -> u64 {
        self.token
    }
}

pub(crate) struct Board {
    pub(super) provider: Arc<Provider>,
    pub(super) namespace: String,
    pub(super) posted: watch::Sender<Posted>,
    following: Once,
}

#[derive(Default)]
pub(super) struct Posted {
    pub leases: BTreeMap<String, Lease>,
    failure: Option<Error>,
}

impl Board {
    /// Makes no request, so that a member without singletons needs no permission for Leases.
    pub fn new(provider: Arc<Provider>, namespace: Option<String>) -> Arc<Self> {
        let namespace = namespace.unwrap_or_else(|| provider.namespace.clone());
        Arc::new(Self { provider, namespace, posted: watch::Sender::default(), following: Once::new() })
    }

    /// Returns once the Leases are listed and watched.
    pub async fn follow(self: &Arc<Self>, deadline: Instant) -> Result<(), Error> {
        let (mut follower, mut patience) = (self.follower(), self.provider.patience(deadline));
        loop {
            match patience.attempt(follower.step()).await? {
                Some(Update::Fresh(_)) => break,
                Some(update) => self.post(update),
                None => {}
            }
        }
        self.keep_following(|| follower);
        Ok(())
    }

    fn follower(&self) -> Follower<Lease> {
        self.provider.follower(&self.namespace, watch::channel(()).1)
    }

    fn keep_following(self: &Arc<Self>, first: impl FnOnce() -> Follower<Lease>) {
        self.following.call_once(|| {
            let board = self.clone();
            self.provider.supervisor.keep_from("leases", first(), move |first| {
                let (board, mut follower) = (board.clone(), first.unwrap_or_else(|| board.follower()));
                async move {
                    loop {
                        board.post(follower.next().await);
                    }
                }
            });
        });
    }

    fn post(&self, update: Update<Lease>) {
        self.posted.send_modify(|posted| match update {
            Update::Listed { objects, unreadable } => {
                posted.leases.retain(|name, _| unreadable.contains(name));
                posted.leases.extend(objects.into_iter().map(|lease| (lease.name.clone(), lease)));
            }
            Update::Put(lease) => drop(posted.leases.insert(lease.name.clone(), lease)),
            Update::Removed(lease) => drop(posted.leases.remove(&lease.name)),
            Update::Fresh(_) => posted.failure = None,
            Update::Failed(error) => {
                if posted.failure.is_none() {
                    tracing::warn!(%error, "cannot follow the Leases; retrying");
                }
                posted.failure = Some(error);
            }
        });
    }

    pub(super) async fn fetch(&self, name: &str) -> Result<Option<Lease>, Error> {
        match self.provider.api.get(&self.namespace, name).await {
            Err(error) if error.is_absent() => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Asks the API server.
    pub async fn holder(&self, singleton: &str) -> Result<Option<Holder>, Error> {
        let lease = self.fetch(&lease_name(&self.provider.cluster, singleton)).await?;
        Ok(lease.and_then(|lease| {
            let (id, tenure) = (lease.holder?, lease.tenure?);
            Some(Holder { id, namespace: tenure.namespace, pod: tenure.pod, token: tenure.token })
        }))
    }

    /// Finds the holder from the watch, which the first use starts.
    #[cfg(feature = "cluster")]
    pub fn locator(self: &Arc<Self>, singleton: &str) -> Arc<crate::entity::Locate> {
        let (board, name) = (self.clone(), lease_name(&self.provider.cluster, singleton));
        Arc::new(move || {
            board.keep_following(|| board.follower());
            let (posted, topology) = (board.posted.borrow(), board.provider.hub.topology());
            let holder = posted.leases.get(&name).and_then(|lease| topology.member(lease.holder.as_ref()?));
            let why = || posted.failure.as_ref().map_or("no member holds its Lease".into(), Error::to_string);
            holder.cloned().ok_or_else(why)
        })
    }
}
