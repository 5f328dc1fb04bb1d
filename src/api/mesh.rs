//! Starts and stops the mesh, together with everything that needs the mesh.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{OptionFuture, join3},
};
use tokio::{
    sync::{Notify, watch},
    task::spawn_blocking,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::task::TaskTracker;

use super::{
    diagnostics,
    drain::Runners,
    durable::{DurableParts, DurableSetup},
    hosted::{Hosted, warn_of_other_roles},
    options::CallerOptions,
};
use crate::{
    Error, Member,
    client::Caller,
    entity::Catalog,
    host::{Congestion, LongWaits, MemberContext},
    membership::{Aside, PROTOCOL},
    mesh::{Credentials, Links, Mesh, Network, ProcessKey, Service, Tcp, Tls},
    message::OnDeadLetter,
    ownership::{Host, OwnershipActor, OwnershipHandle, Timing, Wiring, first_standing},
    provider::{Provider, Settings, check_duration},
    remote::RemoteActors,
    runtime::{Condition, ServingState, Standby},
    singleton::LeaseCache,
    text::distinct,
    time::after,
    topic::Broker,
};

/// The fewest bytes of a secret. A shorter secret could be guessed.
const SHORTEST_SECRET: usize = 16;
/// How long a join waits for the TLS files to be read.
const TLS_READ: Duration = Duration::from_secs(10);

/// Loads the application's TLS configuration. The function may block.
type LoadTls = dyn FnOnce() -> Result<Tls, Error> + Send + Sync;

#[derive(Default)]
pub(super) struct MeshSetup {
    /// The inner option is `None` for a secret that was given and is empty.
    pub secret: Option<Option<String>>,
    pub previous_secret: Option<String>,
    /// Files are read at the join, where a fault can be reported.
    pub tls: Option<Box<LoadTls>>,
    pub timing: Timing,
    pub hosted: Hosted,
    pub durable: DurableSetup,
    pub on_dead_letter: Option<Box<OnDeadLetter>>,
}

/// A mesh that has bound its port, and has not started yet.
pub(super) struct Listening {
    setup: MeshSetup,
    secrets: Vec<String>,
    key: ProcessKey,
    tls: Option<Tls>,
    network: Box<dyn Network>,
    standby: Standby,
    durable: Option<DurableParts>,
}

pub(super) struct MeshParts {
    pub member: Arc<MemberContext>,
    pub caller: Arc<Caller>,
    pub caller_options: CallerOptions,
    pub broker: Arc<Broker>,
    pub serving_states: watch::Receiver<ServingState>,
    pub mesh: Mesh,
    /// `None` on the stand-in, whose members share one process and so their process groups.
    remote: Option<Arc<RemoteActors>>,
    ownership: OwnershipHandle,
    timing: Timing,
    pub runners: Runners,
    durable: Option<DurableParts>,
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
            None if self.hosted.is_empty() && self.tls.is_none() && self.previous_secret.is_none() => {
                return Ok(None);
            }
            _ if !member => Err("an observer can have no mesh; call `join`"),
            None => Err(
                "entities, callable singletons and TLS need a mesh, as do workers and a previous secret; call `mesh` with the cluster's secret",
            ),
            Some(None) => Err("the mesh's secret is empty; give every member the same long random secret"),
            Some(Some(secret)) => Ok(secret),
        };
        let secret = secret.map_err(Error::config)?;
        // Only the stand-in brings a network of its own, and tests may use any secret.
        if secret.len() < SHORTEST_SECRET && network.is_none() {
            return Err(Error::config(format!(
                "the mesh's secret is short enough to guess: it needs {SHORTEST_SECRET} bytes or more. Make one with \
                 `head -c 32 /dev/urandom | base64`"
            )));
        }
        let secrets = distinct([secret].into_iter().chain(self.previous_secret.take()));
        let tls: Option<Tls> = OptionFuture::from(self.tls.take().map(load_tls)).await.transpose()?;
        let key = ProcessKey::generate()?;
        self.hosted.check()?;
        let durable: Option<DurableParts> = self.durable.build(&settings.cluster, network.is_some())?;
        // The stand-in has to work in paused time, which a thread cannot follow.
        let standby =
            if network.is_some() { Standby::default() } else { Standby::start(self.timing.longest_stall())? };
        let network = match network {
            Some(network) => network,
            None => {
                let (tcp, port) = Tcp::listen(settings.port).await?;
                settings.port = port;
                Box::new(tcp)
            }
        };
        settings.protocol = PROTOCOL;
        settings.registered = self.hosted.registrations();
        settings.placement = self.hosted.placement();
        settings.standing = Some(first_standing());
        settings.key = Some(key.public.clone());
        Ok(Some(Listening { setup: self, secrets, key, tls, network, standby, durable }))
    }
}

async fn load_tls(load: Box<LoadTls>) -> Result<Tls, Error> {
    match timeout(TLS_READ, spawn_blocking(load)).await {
        Ok(Ok(loaded)) => loaded,
        _ => Err(Error::config(format!("the TLS files could not be read within {TLS_READ:?}"))),
    }
}

impl Listening {
    pub fn start(
        self,
        provider: &Provider,
        stop_timeout: Option<Duration>,
        terms: Option<TaskTracker>,
        requested: watch::Receiver<bool>,
    ) -> Option<MeshParts> {
        let Provider { api, supervisor, topology, registrar, .. } = provider;
        let me = &registrar.as_ref()?.id;
        let shutdown = &supervisor.shutdown;
        let MeshSetup { timing, hosted, on_dead_letter, .. } = self.setup;
        let links = Links::default();
        let (ownership, inbox) = OwnershipHandle::new();
        let member = Arc::new(MemberContext {
            cluster: api.cluster.clone(),
            me: me.clone(),
            topology: topology.clone(),
            links: links.clone(),
            shutdown: shutdown.clone(),
            on_dead_letter,
            budgets: Arc::default(),
            congestion: Congestion::default(),
            long_waits: LongWaits::default(),
            late_replies: watch::Sender::new(0),
            cluster_changed: Notify::new(),
            killed: shutdown.stopped.child_token(),
        });
        let (router, runners) = hosted.build(&member, stop_timeout, &ownership);
        shutdown.spawn(member.clone().relay_changes());
        // On the stand-in, a test has to run the same at any time of day.
        let time_of_day = std::time::UNIX_EPOCH.elapsed().ok().filter(|_| self.network.joins_processes());
        let wiring = Wiring {
            time_of_day: time_of_day.unwrap_or_default(),
            api: api.clone(),
            registrar: registrar.clone()?,
            topology: topology.clone(),
            other_namespaces: provider.namespaces[1..].to_vec(),
            links: links.clone(),
            inbox,
            hosts: runners.catalogs.iter().map(|catalog| catalog.clone() as Arc<dyn Host>).collect(),
            terms,
            requested,
            obstacles: self.durable.as_ref().map_or_else(|| watch::channel(None).1, DurableParts::obstacles),
            standby: self.standby.clone(),
            timing,
        };
        let serving_states = OwnershipActor::start(wiring, supervisor);

        let sampled = member.clone();
        let storage = self.durable.as_ref().map(|durable| durable.storage.clone());
        supervisor.keep("queues", move || diagnostics::sample_queues(sampled.clone(), storage.clone()));
        supervisor.keep("diagnostics", {
            let member = member.clone();
            let registrar = registrar.clone()?;
            let serving_states = serving_states.clone();
            let api = api.clone();
            let runners = runners.clone();
            move || {
                let faults = diagnostics::record_link_faults(
                    member.clone(),
                    registrar.clone(),
                    serving_states.clone(),
                );
                let waits = diagnostics::record_long_waits(member.clone(), registrar.clone(), api.clone());
                let load = diagnostics::answer_load_questions(runners.clone(), registrar.clone());
                join3(faults, waits, load).map(drop)
            }
        });

        let broker = Broker::start(member.clone());
        let router = Arc::new(router);
        let caller = Arc::new(Caller::new(member.clone(), router.clone(), timing.failover));
        let remote = self.network.joins_processes().then(|| RemoteActors::start(&api.cluster, supervisor));
        let mut services: Vec<Arc<dyn Service>> = vec![router, Arc::new(ownership.clone()), broker.clone()];
        services.extend(remote.clone().map(|remote| remote as Arc<dyn Service>));
        let credentials = Credentials::new(&api.cluster, me, &self.secrets, self.key, self.tls);
        let mesh = Mesh::start(
            self.network,
            credentials,
            links,
            services,
            topology.clone(),
            self.standby,
            supervisor,
        );
        Some(MeshParts {
            member,
            caller,
            caller_options: CallerOptions::default(),
            broker,
            serving_states,
            mesh,
            remote,
            ownership,
            timing,
            runners,
            durable: self.durable,
        })
    }
}

impl MeshParts {
    pub fn kinds(&self) -> Vec<String> {
        let entities = self.runners.catalogs.iter().map(|catalog| catalog.kind());
        entities.chain(self.runners.pools.iter().map(|pool| pool.kind())).map(String::from).collect()
    }

    /// Starts the actors that run without a first message: the workers, and the entities that always run.
    pub fn start_actors(&self, provider: &Provider, leases: &Arc<LeaseCache>) {
        self.durable.iter().for_each(|durable| durable.start(provider, self.caller.clone(), leases.clone()));
        warn_of_other_roles(&self.runners, &self.member.topology.current());
        self.runners.pools.iter().for_each(|pool| pool.start(self.admission()));
        self.runners.catalogs.iter().for_each(Catalog::start_kept);
    }

    /// Gives true once workers may start, or false if this member ends first. Workers own nothing, so they normally
    /// start at once. If the view has members of an older protocol, the workers wait until this member no longer
    /// stands aside.
    fn admission(&self) -> impl Future<Output = bool> + use<> {
        let member = &self.member;
        let has_older = member.topology.current().members().any(Member::has_older_protocol);
        let shutdown = member.shutdown.clone();
        let mut serving_states = self.serving_states.clone();
        async move {
            if !has_older {
                return true;
            }
            tokio::select! {
                biased;
                () = shutdown.ending() => false,
                () = shutdown.stopped.cancelled() => false,
                seen = serving_states.wait_for(|serving| !matches!(serving.condition, Condition::Aside(_))) => seen.is_ok(),
            }
        }
    }

    /// Waits a limited time until a new member may run actors. If the time runs out, the member still joins, but is
    /// not ready.
    pub async fn settled(&self, deadline: Instant) {
        let is_settled = |serving: &ServingState| {
            !matches!(serving.condition, Condition::Aside(Aside::Starting) | Condition::Changing)
        };
        let _ = timeout_at(
            deadline.min(after(self.timing.joining())),
            self.serving_states.clone().wait_for(is_settled),
        )
        .await;
    }

    /// Stops the application's actors, and waits for the `terms` of singletons.
    pub async fn drain(&self, terms: &TaskTracker, deadline: Instant) {
        self.runners.drain(&self.member, &self.ownership, terms, deadline).await;
    }

    /// Waits for the stored jobs that are being delivered, for the replies that stopped actors have left to other tasks, and
    /// for the messages to remote actors.
    pub async fn finish_replies(&self, deadline: Instant) {
        OptionFuture::from(self.durable.as_ref().map(|durable| durable.finish_deliveries(deadline))).await;
        let mut owed = self.member.late_replies.subscribe();
        if timeout_at(deadline, owed.wait_for(|count| *count == 0)).await.is_err() {
            tracing::warn!(count = *owed.borrow(), "this member leaves with calls that it has not answered");
        }
        if let Some(remote) = &self.remote {
            let _ = timeout_at(deadline, remote.flush()).await;
        }
    }

    pub async fn close(&self, deadline: Instant) {
        let halfway = Instant::now() + deadline.duration_since(Instant::now()) / 2;
        let _ = timeout_at(halfway, self.caller.finish_calls()).await;
        if let Some(remote) = &self.remote {
            remote.confirm_now();
        }
        let _ = timeout_at(deadline, self.mesh.close()).await;
    }
}
