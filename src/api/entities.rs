//! The builder's and the handle's methods for the mesh and for entities.

use std::sync::Arc;

use ractor::Actor;
use rustls::{ClientConfig, ServerConfig, pki_types::ServerName};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, timeout_at};

use super::{Builder, Cluster, Term};
use crate::{
    EntityRef, Error, Kind, Request,
    entity::{Door, Entities, Inlet, Mailbox, Refusal, Shelf, Target},
    mesh::{Credentials, Mesh, Network, Tcp, Tls},
    provider::{Provider, Settings},
    singleton::Seat,
    text::{Escaped, setting},
};

/// One start of an entity, as its factory gets it.
#[derive(Clone, Debug)]
pub struct Activation {
    identity: String,
    cluster: Cluster,
}

impl Activation {
    /// The identity that was called.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// A handle for the actor to keep, to call others. It does not keep the member from leaving.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }
}

type Open = dyn FnOnce(Arc<Provider>, &str) -> (Arc<Shelf>, Box<dyn Door>) + Send + Sync;

#[derive(Default)]
pub(super) struct Setup {
    /// The inner option is `None` for a secret that was given and is empty.
    secret: Option<Option<String>>,
    tls: Option<Tls>,
    kinds: Vec<(&'static str, Box<Open>)>,
    singletons: Vec<(&'static str, Box<dyn Door>)>,
}

pub(super) struct Listening {
    setup: Setup,
    secret: String,
    network: Box<dyn Network>,
}

pub(super) struct Meshed {
    mesh: Arc<Mesh>,
    entities: Arc<Entities>,
}

impl Setup {
    /// Listens before the record is written, so that no peer dials a closed port.
    pub async fn listen(
        mut self,
        settings: &mut Settings,
        member: bool,
        network: Option<Box<dyn Network>>,
    ) -> Result<Option<Listening>, Error> {
        let secret = match self.secret.take() {
            None if self.kinds.is_empty() && self.singletons.is_empty() && self.tls.is_none() => {
                return Ok(None);
            }
            _ if !member => Err("an observer can have no mesh; call `join`"),
            None => Err(
                "entities, callable singletons and TLS need a mesh; call `mesh` with the cluster's secret",
            ),
            Some(None) => Err("the mesh's secret is empty; give every member the same long random cookie"),
            Some(Some(secret)) => Ok(secret),
        };
        let secret = secret.map_err(Error::config)?;
        for (index, (kind, _)) in self.kinds.iter().enumerate() {
            if self.kinds[..index].iter().any(|(earlier, _)| earlier == kind) {
                return Err(Error::config(format!(
                    "the entity kind \"{}\" is registered twice",
                    Escaped(kind)
                )));
            }
        }
        let network = match network {
            Some(network) => network,
            None => {
                let (tcp, port) = Tcp::listen(settings.port).await?;
                settings.port = port;
                Box::new(tcp)
            }
        };
        Ok(Some(Listening { setup: self, secret, network }))
    }
}

impl Listening {
    pub fn kinds(&self) -> Vec<String> {
        self.setup.kinds.iter().map(|(kind, _)| (*kind).to_owned()).collect()
    }

    pub fn start(self, provider: &Arc<Provider>) -> Option<Meshed> {
        let (Setup { tls, kinds, singletons, .. }, me) = (self.setup, &provider.registrar.as_ref()?.id);
        let mut doors: Vec<_> = singletons.into_iter().map(|(name, door)| (true, name, door)).collect();
        let mut shelves: Vec<Arc<Shelf>> = Vec::new();
        for (kind, open) in kinds {
            let (shelf, door) = open(provider.clone(), me);
            shelves.push(shelf);
            doors.push((false, kind, door));
        }
        let entities = Entities::start(provider.clone(), me.clone(), shelves, doors);
        let credentials = Credentials::new(&provider.cluster, me, &self.secret, tls);
        Some(Meshed {
            mesh: Mesh::start(provider.clone(), self.network, credentials, entities.clone()),
            entities,
        })
    }
}

impl Meshed {
    /// Peers take the end of the leave as proof that no entity runs here, so stragglers are killed.
    pub async fn drain(&self, deadline: Instant) {
        if timeout_at(deadline, self.entities.drain()).await.is_err() {
            self.entities.kill().await;
        }
    }

    pub async fn close(&self, deadline: Instant) {
        let halfway = Instant::now() + deadline.duration_since(Instant::now()) / 2;
        let _ = timeout_at(halfway, self.entities.finish_calls()).await;
        let _ = timeout_at(deadline, self.mesh.close()).await;
    }
}

impl Builder {
    /// Keeps a link to every member, over which ractor's process groups and remote actors work, and
    /// entities can be called. It listens on [`port`](Self::port); 0 picks a free one.
    ///
    /// Every member must have the same `secret`. It is never sent or logged, but without
    /// [`tls`](Self::tls) the traffic itself is neither encrypted nor signed.
    pub fn mesh(mut self, secret: impl AsRef<str>) -> Self {
        self.entities.secret = Some(setting(secret.as_ref()));
        self
    }

    /// Runs the links over TLS. Every member's certificate must be valid for `name`.
    pub fn tls(
        mut self,
        client: Arc<ClientConfig>,
        server: Arc<ServerConfig>,
        name: ServerName<'static>,
    ) -> Self {
        self.entities.tls = Some(Tls { connector: client.into(), acceptor: server.into(), name });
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
        let handle = self.handle.clone();
        let make = move |identity: &str| {
            handle.make(|cluster| factory(Activation { identity: identity.into(), cluster }))
        };
        let open: Box<Open> = Box::new(move |provider, me| {
            let (shelf, inlet) = Shelf::open(provider, me, kind, make);
            (shelf, Box::new(inlet))
        });
        self.entities.kinds.push((kind.name(), open));
        self.kind(kind.name())
    }

    /// Like [`singleton`](Self::singleton), for one that any member can call through
    /// [`Cluster::singleton`].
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
        let seat: Arc<Seat> = Arc::default();
        let taken = seat.clone();
        let inlet: Inlet<M, R> = Inlet(Box::new(move |_, request| match &*taken.lock() {
            Some((actor, load, gate)) if gate.is_open() => {
                Mailbox { actor: actor.clone(), load: load.clone() }.put::<A::Msg, M, R>(request)
            }
            _ => Err(Refusal::NotHere),
        }));
        self.entities.singletons.push((kind.name(), Box::new(inlet)));
        self.seat(kind.name().into(), seat, factory)
    }
}

impl Cluster {
    /// The address of the entity of `kind` with this identity. This member need not host the kind.
    pub fn entity<M, R>(&self, kind: Kind<M, R>, identity: impl Into<String>) -> EntityRef<M, R> {
        self.address(kind, Target::Identity(identity.into()))
    }

    /// The address of a singleton. A member that is no candidate needs `list` and `watch` on Leases.
    pub fn singleton<M, R>(&self, kind: Kind<M, R>) -> EntityRef<M, R> {
        self.address(kind, Target::Singleton(self.parts.board.locator(kind.name())))
    }

    fn address<M, R>(&self, kind: Kind<M, R>, target: Target) -> EntityRef<M, R> {
        EntityRef::new(self.parts.mesh.as_ref().map(|mesh| mesh.entities.clone()), kind, target)
    }
}
