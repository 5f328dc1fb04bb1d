//! Starts and stops the mesh, ownership and the entities, which exist only together.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::TaskTracker;

use crate::{
    Error,
    entity::{Activations, AnyDispatcher, Route, Router},
    membership::Aside,
    mesh::{self, Credentials, Links, Mesh, Network, Service, Tcp, Tls},
    ownership::{Host, OwnershipActor, OwnershipHandle, Timing, Wiring, first_standing},
    provider::{Provider, Settings, check_duration},
    runtime::{Condition, Mandate},
    text::Escaped,
    time::after,
};

/// How long killed entities get to be dropped. One that blocks its thread cannot be waited for.
const KILL_WAIT: Duration = Duration::from_millis(250);

/// A kind of entity that the application has registered.
pub(super) struct Hosted {
    pub kind: &'static str,
    pub idle_timeout: Duration,
    pub dispatcher: Box<MakeDispatcher>,
}

type MakeDispatcher = dyn FnOnce(Arc<Activations>) -> Box<dyn AnyDispatcher> + Send + Sync;

#[derive(Default)]
pub(super) struct MeshSetup {
    /// The inner option is `None` for a secret that was given and is empty.
    pub secret: Option<Option<String>>,
    pub tls: Option<Tls>,
    pub timing: Timing,
    pub kinds: Vec<Hosted>,
    pub singletons: Vec<Route>,
}

/// A mesh that has its port, and has not started yet.
pub(super) struct Listening {
    setup: MeshSetup,
    secret: String,
    network: Box<dyn Network>,
}

pub(super) struct MeshParts {
    pub router: Arc<Router>,
    pub mandates: watch::Receiver<Mandate>,
    mesh: Mesh,
    timing: Timing,
    activations: Vec<Arc<Activations>>,
}

impl MeshSetup {
    /// Listens before the record is written, so that no peer dials a closed port.
    pub async fn listen(
        mut self,
        settings: &mut Settings,
        member: bool,
        network: Option<Box<dyn Network>>,
    ) -> Result<Option<Listening>, Error> {
        check_duration("failover_time", self.timing.failover, Duration::from_secs(1))?;
        let limit = self.timing.api_outage_limit;
        limit.map(|limit| check_duration("api_outage_limit", limit, Duration::from_secs(3))).transpose()?;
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
        for (index, Hosted { kind, .. }) in self.kinds.iter().enumerate() {
            if self.kinds[..index].iter().any(|earlier| earlier.kind == *kind) {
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
        (settings.protocol, settings.standing) = (mesh::VERSION, Some(first_standing()));
        Ok(Some(Listening { setup: self, secret, network }))
    }
}

impl Listening {
    pub fn start(
        self,
        provider: &Provider,
        stop_timeout: Duration,
        terms: Option<TaskTracker>,
        requested: watch::Receiver<bool>,
    ) -> Option<MeshParts> {
        let Provider { api, supervisor, topology, registrar, .. } = provider;
        let (me, lifecycle) = (&registrar.as_ref()?.id, &supervisor.lifecycle);
        let MeshSetup { tls, timing, kinds, singletons: mut routes, .. } = self.setup;
        let (links, (ownership, inbox)) = (Links::default(), OwnershipHandle::new());

        let mut activations: Vec<Arc<Activations>> = Vec::new();
        for Hosted { kind, idle_timeout, dispatcher } in kinds {
            let (cluster, ownership, lifecycle) = (api.cluster.clone(), ownership.clone(), lifecycle.clone());
            let table =
                Arc::new(Activations::new(cluster, kind, idle_timeout, stop_timeout, ownership, lifecycle));
            routes.push(Route { singleton: false, kind, dispatcher: dispatcher(table.clone()) });
            activations.push(table);
        }
        let wiring = Wiring {
            api: api.clone(),
            registrar: registrar.clone()?,
            topology: topology.clone(),
            links: links.clone(),
            inbox,
            hosts: activations.iter().map(|table| table.clone() as Arc<dyn Host>).collect(),
            terms,
            requested,
            timing,
        };
        let mandates = OwnershipActor::start(wiring, supervisor);

        let router = Router::new(
            api.cluster.clone(),
            me.clone(),
            routes,
            topology.clone(),
            links.clone(),
            lifecycle.clone(),
            timing.failover,
        );
        let router = Arc::new(router);
        let services: Vec<Arc<dyn Service>> = vec![router.clone(), Arc::new(ownership)];
        let credentials = Credentials::new(&api.cluster, me, &self.secret, tls);
        let mesh = Mesh::start(self.network, credentials, links, services, topology.clone(), supervisor);
        Some(MeshParts { router, mandates, mesh, timing, activations })
    }
}

impl MeshParts {
    pub fn kinds(&self) -> Vec<String> {
        self.activations.iter().map(|table| table.kind().to_owned()).collect()
    }

    /// Waits a while for a new member to take part. One that cannot still joins, and is not ready.
    pub async fn settled(&self, deadline: Instant) {
        let is_settled =
            |it: &Mandate| !matches!(it.condition, Condition::Aside(Aside::Starting) | Condition::Changing);
        let _ = timeout_at(
            deadline.min(after(self.timing.joining())),
            self.mandates.clone().wait_for(is_settled),
        )
        .await;
    }

    /// Stops the entities. Those that miss the deadline are killed, because peers take the end of a
    /// leave as proof that none runs here.
    pub async fn drain(&self, deadline: Instant) {
        let drained = || join_all(self.activations.iter().map(|table| table.drain()));
        if timeout_at(deadline, drained()).await.is_err() {
            self.activations.iter().for_each(|table| table.kill());
            let _ = timeout(KILL_WAIT, drained()).await;
        }
    }

    pub async fn close(&self, deadline: Instant) {
        let halfway = Instant::now() + deadline.duration_since(Instant::now()) / 2;
        let _ = timeout_at(halfway, self.router.finish_calls()).await;
        let _ = timeout_at(deadline, self.mesh.close()).await;
    }
}
