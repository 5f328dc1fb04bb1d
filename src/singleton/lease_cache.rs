//! The cluster's Leases, from one watch that all of a member's singletons share.

use std::{
    collections::BTreeMap,
    sync::{Arc, Once},
};

use futures::future::BoxFuture;
use tokio::{sync::watch, time::Instant};

use super::election::lease_name;
use crate::{
    Error,
    kubernetes::{Api, RetryBudget, Update, Watcher, lease::Lease},
    membership::{ClockLimit, ImpossibleNumber},
    runtime::Supervisor,
    text::Escaped,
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

    /// The name of the member's pod.
    pub fn pod(&self) -> &str {
        &self.pod
    }

    /// The namespace of the member's pod.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The fencing token of the member's term.
    pub fn token(&self) -> u64 {
        self.token
    }
}

pub(crate) struct LeaseCache {
    pub(super) api: Arc<Api>,
    pub(super) namespace: String,
    pub(super) cached: watch::Sender<Cached>,
    supervisor: Supervisor,
    watching: Once,
}

#[derive(Default)]
pub(super) struct Cached {
    pub leases: BTreeMap<String, Lease>,
    failure: Option<Error>,
}

impl LeaseCache {
    /// Makes no request, so that a member without singletons needs no permission for Leases.
    pub fn new(api: Arc<Api>, namespace: String, supervisor: Supervisor) -> Arc<Self> {
        Arc::new(Self { api, namespace, cached: watch::Sender::default(), supervisor, watching: Once::new() })
    }

    /// Returns once the Leases are listed and watched.
    pub async fn watch(self: &Arc<Self>, deadline: Instant) -> Result<(), Error> {
        let mut watcher = self.watcher();
        let updates = watcher.sync(&mut RetryBudget::new(&self.api, deadline)).await?;
        updates.into_iter().for_each(|update| self.apply(update));
        self.keep_watching(|| watcher);
        Ok(())
    }

    fn watcher(&self) -> Watcher<Lease> {
        Watcher::new(self.api.clone(), &self.namespace, watch::channel(0).1)
    }

    fn keep_watching(self: &Arc<Self>, first: impl FnOnce() -> Watcher<Lease>) {
        self.watching.call_once(|| {
            let cache = self.clone();
            self.supervisor.keep_from("leases", first(), move |first| cache.clone().run(first));
        });
    }

    async fn run(self: Arc<Self>, first: Option<Watcher<Lease>>) {
        let mut watcher = first.unwrap_or_else(|| self.watcher());
        loop {
            self.apply(watcher.next().await);
        }
    }

    /// Removes the term from our copy of a Lease if no honest member can have written its token. The Lease then
    /// counts as having no term: it is waited out, and the next token starts from the API server's time.
    fn drop_impossible_term(&self, lease: &mut Lease) -> Option<ImpossibleNumber> {
        let cause = ClockLimit::at(self.api.now()).check_term(lease.term.as_ref()?.token).err()?;
        lease.term = None;
        Some(cause)
    }

    fn apply(&self, mut update: Update<Lease>) {
        let leases: &mut [Lease] = match &mut update {
            Update::Listed { objects, .. } => objects,
            Update::Put(lease) => std::slice::from_mut(lease),
            _ => &mut [],
        };
        for lease in leases {
            if let Some(cause) = self.drop_impossible_term(lease)
                && self.cached.borrow().leases.get(&lease.name) != Some(lease)
            {
                tracing::warn!(lease = %Escaped(&lease.name), %cause, "ignoring the term of a Lease");
            }
        }
        if let Update::Failed(error) = &update
            && self.cached.borrow().failure.is_none()
        {
            tracing::warn!(%error, "cannot follow the Leases; retrying");
        }
        self.cached.send_modify(|cached| match update {
            Update::Listed { objects, unreadable, .. } => {
                cached.leases.retain(|name, _| unreadable.contains(name));
                cached.leases.extend(objects.into_iter().map(|lease| (lease.name.clone(), lease)));
            }
            Update::Put(lease) => drop(cached.leases.insert(lease.name.clone(), lease)),
            Update::Removed(lease) => drop(cached.leases.remove(&lease.name)),
            Update::Fresh(_) => cached.failure = None,
            Update::Failed(error) => cached.failure = Some(error),
        });
    }

    pub(super) async fn fetch(&self, name: &str) -> Result<Option<Lease>, Error> {
        let mut found: Option<Lease> = self.api.get_if_exists(&self.namespace, name).await?;
        if let Some(lease) = &mut found {
            self.drop_impossible_term(lease);
        }
        Ok(found)
    }

    /// The singleton's holder, read from the API server and not from the cache.
    ///
    /// The future is boxed, so that an application does not compile the request again.
    #[inline(never)]
    pub fn holder<'a>(&'a self, singleton: &'a str) -> BoxFuture<'a, Result<Option<Holder>, Error>> {
        Box::pin(async move {
            let lease = self.fetch(&lease_name(&self.api.cluster, singleton)).await?;
            Ok(lease.and_then(|lease| {
                let id = lease.holder?;
                let term = lease.term?;
                Some(Holder { id, namespace: term.namespace, pod: term.pod, token: term.token })
            }))
        })
    }

    /// Makes a function that finds the holder in the cache, or says why there is no holder. The function's first call
    /// starts the watch, if that is not running yet.
    #[cfg(feature = "cluster")]
    #[inline(never)]
    pub fn locator(
        self: &Arc<Self>,
        singleton: &str,
        topology: crate::provider::TopologyHandle,
    ) -> Arc<dyn Fn() -> Result<crate::Member, String> + Send + Sync> {
        let cache = self.clone();
        let name = lease_name(&self.api.cluster, singleton);
        Arc::new(move || {
            cache.keep_watching(|| cache.watcher());
            let topology = topology.current();
            let cached = cache.cached.borrow();
            let holder = cached.leases.get(&name).and_then(|lease| topology.member(lease.holder.as_ref()?));
            let why = || cached.failure.as_ref().map_or("no member holds its Lease".into(), Error::to_string);
            holder.cloned().ok_or_else(why)
        })
    }
}
