//! The builder's methods for the mesh and for entities.

use std::sync::Arc;

use ractor::Actor;
use rustls::{ClientConfig, ServerConfig, pki_types::ServerName};
use serde::{Serialize, de::DeserializeOwned};

use super::Builder;
use crate::{
    Activation, Kind, Request, Term,
    api::mesh::Hosted,
    entity::{Activations, AnyDispatcher, Code, Dispatcher, Route},
    mesh::Tls,
    runtime::Instance,
    singleton::CurrentInstance,
    text::setting,
};

impl Builder {
    /// Keeps a link to every member, over which ractor's process groups and remote actors work, and
    /// entities can be called. It listens on [`port`](Self::port); 0 picks a free one.
    ///
    /// Every member must have the same `secret`. It is never sent or logged, but without
    /// [`tls`](Self::tls) the traffic itself is neither encrypted nor signed.
    pub fn mesh(mut self, secret: impl AsRef<str>) -> Self {
        self.0.mesh.secret = Some(setting(secret.as_ref()));
        self
    }

    /// Runs the links over TLS. Every member's certificate must be valid for `name`.
    pub fn tls(
        mut self,
        client: Arc<ClientConfig>,
        server: Arc<ServerConfig>,
        name: ServerName<'static>,
    ) -> Self {
        self.0.mesh.tls = Some(Tls { connector: client.into(), acceptor: server.into(), name });
        self
    }

    /// Hosts entities of `kind`. On the first message to an identity that this member owns, it
    /// starts the actor that `factory` gives, with the arguments that it gives.
    ///
    /// The factory should only build those two: slow work, such as loading state, belongs in the
    /// actor's `pre_start`. An entity that stops or fails is started anew by the next message.
    pub fn entity<M, R, A>(
        mut self,
        kind: Kind<M, R>,
        factory: impl Fn(Activation) -> (A, A::Arguments) + Send + Sync + 'static,
    ) -> Self
    where
        M: DeserializeOwned + Send + 'static,
        R: Serialize + Send + 'static,
        A: Actor<Msg: From<Request<M, R>>>,
    {
        let cluster = self.0.cluster.clone();
        let start = move |identity: &str, lease| {
            let actor = cluster.make(|cluster| factory(Activation { identity: identity.into(), cluster }))?;
            Instance::start(actor, lease)
        };
        let dispatcher = Box::new(|activations: Arc<Activations>| -> Box<dyn AnyDispatcher> {
            let find = move |identity: &str| activations.mailbox(identity, |lease| start(identity, lease));
            Box::new(Dispatcher::<M, R>::new::<A::Msg>(find))
        });
        self.0.mesh.kinds.push(Hosted { kind: kind.name(), idle_timeout: kind.idle, dispatcher });
        self.kind(kind.name())
    }

    /// Like [`singleton`](Self::singleton), for one that any member can call through
    /// [`Cluster::singleton`](crate::Cluster::singleton).
    pub fn callable_singleton<M, R, A>(
        mut self,
        kind: Kind<M, R>,
        factory: impl Fn(Term) -> (A, A::Arguments) + Send + Sync + 'static,
    ) -> Self
    where
        M: DeserializeOwned + Send + 'static,
        R: Serialize + Send + 'static,
        A: Actor<Msg: From<Request<M, R>>>,
    {
        let current = CurrentInstance::default();
        let shared = current.clone();
        let dispatcher =
            Box::new(Dispatcher::<M, R>::new::<A::Msg>(move |_| shared.mailbox().ok_or(Code::NotHere)));
        self.0.mesh.singletons.push(Route { singleton: true, kind: kind.name(), dispatcher });
        self.add_singleton(kind.name().into(), current, factory)
    }
}
