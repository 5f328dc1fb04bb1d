//! The builder's methods for durable entities and their store.

use std::sync::Arc;

use super::Builder;
use crate::{
    Activation, Durable, Kind, Replies, Request, Term,
    api::hosted::Actors,
    durable::{ClusterName, DurableActor, Outbox, Placement},
    host::{Factory, Hooks},
    message::{OUTBOX, Settings},
    runtime::Instance,
    singleton::CallableSingleton,
    store::Store,
    text::setting,
};

impl Builder {
    /// Keeps the state of this member's [`durable`](Self::durable) kinds in `store`, and has this member help to store and to
    /// deliver messages. Give every host the same store.
    ///
    /// The member opens the store as it joins, and creates the tables if need be. If the member cannot use the store,
    /// it still joins, but stands aside and is not ready. Its log and `kubectl ractor doctor` say why.
    pub fn store(mut self, store: impl Store) -> Self {
        let is_first: bool = self.0.mesh.durable.store.replace(Box::new(store)).is_none();
        if is_first { self.host_outboxes() } else { self }
    }

    /// This method is not generic, so that the outbox is compiled in this crate.
    #[inline(never)]
    fn host_outboxes(self) -> Self {
        self.durable(OUTBOX, |_| Outbox)
    }

    /// After how many failed attempts a stored message is parked. The default is 10, which takes about 4 minutes: the delay
    /// between attempts doubles from a second up to a minute. Give every member with a store the same number.
    pub fn park_after(mut self, attempts: u32) -> Self {
        self.0.mesh.durable.attempt_limit = Some(attempts);
        self
    }

    /// Lets this cluster take a store that serves the cluster `name` in `namespace`. Use it to rename a cluster, or to
    /// move a cluster to another namespace. If the other cluster still runs, its hosts stop their durable entities and
    /// stand aside.
    pub fn take_store_from(mut self, namespace: impl AsRef<str>, name: impl AsRef<str>) -> Self {
        let name: String = setting(name.as_ref()).unwrap_or_default();
        let namespaces = setting(namespace.as_ref()).into_iter().collect();
        self.0.mesh.durable.predecessor = Some(ClusterName { name, namespaces });
        self
    }

    /// Like [`entity`](Self::entity), for entities whose state is kept in the [`store`](Self::store). `factory` makes
    /// the handler for one activation. [`keep_running`](Self::keep_running) works for these entities too.
    pub fn durable<M, R, D>(
        mut self,
        kind: Kind<M, R>,
        factory: impl Fn(Activation) -> D + Send + Sync + 'static,
    ) -> Self
    where
        R: Replies<M, Whole = D::Msg>,
        D: Durable<Msg: From<Request<M, R>>>,
    {
        let cluster = self.0.cluster.clone();
        let storage = self.0.mesh.durable.add::<D>(kind.name());
        let start: Box<Factory> = Box::new(move |mailbox, lease| {
            let activation = |cluster| Activation {
                identity: mailbox.identity.to_string(),
                lease: lease.clone(),
                cluster,
            };
            let handler: D = cluster.make(|cluster| factory(activation(cluster)))?;
            start(Placement { storage: storage.get()?, mailbox, lease }, handler)
        });
        self.0.mesh.hosted.add(
            Settings { is_durable: true, ..kind.settings },
            R::codec::<D::Msg>(),
            Actors::Entities(start),
        );
        self.kind(kind.name())
    }

    /// Like [`callable_singleton`](Self::callable_singleton), for a singleton whose state is kept in the
    /// [`store`](Self::store).
    pub fn durable_singleton<M, R, D>(
        mut self,
        kind: Kind<M, R>,
        factory: impl Fn(Term) -> D + Send + Sync + 'static,
    ) -> Self
    where
        R: Replies<M, Whole = D::Msg>,
        D: Durable<Msg: From<Request<M, R>>>,
    {
        let cluster = self.0.cluster.clone();
        let storage = self.0.mesh.durable.add::<D>(kind.name());
        let start: Box<Factory> = Box::new(move |mailbox, lease| {
            let term = |cluster| Term { token: lease.token, lease: lease.lease.clone(), cluster };
            let handler: D = cluster.make(|cluster| factory(term(cluster)))?;
            start(Placement { storage: storage.get()?, mailbox, lease }, handler)
        });
        let singleton = Arc::new(CallableSingleton::new(start));
        self.0.mesh.hosted.add(
            Settings { is_durable: true, ..kind.settings },
            R::codec::<D::Msg>(),
            Actors::Singleton(singleton.clone()),
        );
        self.0.singletons.push(singleton.registration(kind.name()));
        self
    }
}

fn start<D: Durable>(placement: Placement, handler: D) -> Result<Instance, String> {
    let mailbox = placement.mailbox.clone();
    let lease = placement.lease.lease.clone();
    Instance::start(Hooks { actor: DurableActor::<D>::new(placement), mailbox }, handler, lease)
}
