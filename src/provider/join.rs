//! The steps of a join: find our pod, list and watch the other pods, and only then write the record.
//!
//! In that order, a member that lacks a permission fails before any peer has seen it.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::rand::SystemRandom;
use jiff::Timestamp;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

use super::{
    Registrar, Settings, TopologyHandle, container,
    registration::{Intent, check_record},
    seat_keeper::SeatKeeper,
    topology::TopologyActor,
    watcher::PodWatcher,
};
use crate::{
    AddressFamily, Error, ErrorKind,
    kubernetes::{Api, Connection, OwnPod, RetryBudget, identity},
    membership::{Pod, Record, Registration, Revision, Seat, SeatStage, record::LABEL},
    runtime::{Restartable, Shutdown, Supervisor},
    text::Escaped,
};

/// The parts that provide membership. The `api` module hands each upper layer the few parts that the layer needs.
pub(crate) struct Provider {
    /// Every namespace that is watched. The first is the pod's namespace, or for an observer the default namespace.
    pub namespaces: Vec<String>,
    pub api: Arc<Api>,
    pub supervisor: Supervisor,
    pub topology: TopologyHandle,
    /// `None` for an observer.
    pub registrar: Option<Arc<Registrar>>,
    /// `None` unless the member hosts entities, and its pod has a revision.
    pub seat_keeper: Option<Arc<SeatKeeper>>,
    /// The `terminationGracePeriodSeconds` of the member's pod. Zero for an observer.
    pub grace_period: Duration,
    topology_actor: Restartable<TopologyActor>,
}

impl Provider {
    /// Connects and starts the topology actor. For a member, also checks the record and reads the member's pod.
    /// Nothing is written yet.
    pub async fn new(mut settings: Settings, member: bool, deadline: Instant) -> Result<Self, Error> {
        let draft = member.then(|| draft(&settings)).transpose()?;
        let late =
            |_| Error::new(ErrorKind::Timeout, "time ran out while the kubeconfig's credential plugin ran");
        let connection =
            timeout_at(deadline, Connection::new(settings.client.take())).await.map_err(late)??;
        let namespace = identity::namespace(settings.namespace.clone(), &connection.default_namespace())?;
        let mut namespaces: Vec<String> = vec![namespace.clone()];
        for other in &settings.other_namespaces {
            if !namespaces.contains(other) {
                namespaces.push(identity::checked("namespace", other.clone())?);
            }
        }
        let api = Arc::new(Api::new(connection, settings.cluster.as_str().into(), settings.policy.clone()));

        let mut family = settings.family;
        let mut registrar = None;
        let mut grace_period = Duration::ZERO;
        let mut template: Option<(Revision, String)> = None;
        if let Some((name, record)) = draft {
            let own: OwnPod = RetryBudget::new(&api, deadline).retry(|| api.get(&namespace, &name)).await?;
            let pod: Pod = own.pod;
            grace_period = own.grace_period;
            if let [only] = &pod.ips[..] {
                family.get_or_insert(AddressFamily::of(only));
            }
            let intent = intent(&settings, &pod, record)?;
            template = intent.record.seat.and(pod.revision).map(|revision| (revision, own.service_account));
            registrar = Some(Arc::new(Registrar::new(api.clone(), namespace, name, intent)));
        }

        let supervisor = Supervisor::start(settings.supervisor, Shutdown::default()).await?;
        let me = registrar.as_ref().map(|registrar| registrar.id.clone());
        let shutdown = supervisor.shutdown.clone();
        let (actor, topology) = TopologyActor::new(me, &namespaces, family, api.clone(), shutdown);
        let topology_actor = Arc::new(Mutex::new(actor));
        supervisor.keep_restartable("topology", topology_actor.clone(), TopologyActor::run);
        let seat_keeper = registrar.clone().zip(template).map(|(registrar, (revision, service_account))| {
            Arc::new(SeatKeeper {
                api: api.clone(),
                registrar,
                topology: topology.clone(),
                revision,
                service_account,
            })
        });
        Ok(Self {
            namespaces,
            api,
            supervisor,
            topology,
            registrar,
            seat_keeper,
            grace_period,
            topology_actor,
        })
    }

    /// Returns once every namespace is listed and watched.
    pub async fn watch(&self, deadline: Instant) -> Result<(), Error> {
        let mut budget = RetryBudget::new(&self.api, deadline);
        for namespace in &self.namespaces {
            let watcher = PodWatcher {
                api: self.api.clone(),
                namespace: namespace.as_str().into(),
                topology: self.topology.clone(),
                registrar: self.registrar.clone().filter(|registrar| registrar.namespace == *namespace),
            };
            watcher.start(&self.supervisor, &mut budget).await?;
        }
        Ok(())
    }

    /// Returns once the record is written.
    pub async fn register(&self, deadline: Instant) -> Result<(), Error> {
        let Some(registrar) = self.registrar.clone() else { return Ok(()) };
        RetryBudget::new(&self.api, deadline).retry(|| registrar.reconcile(None)).await?;
        registrar.echo(deadline).await;
        let shutdown = self.supervisor.shutdown.clone();
        let topology = self.topology.clone();
        self.supervisor.keep("registrar", move || registrar.clone().run(topology.clone(), shutdown.clone()));
        if let Some(keeper) = self.seat_keeper.clone() {
            self.supervisor.keep("seat", move || keeper.clone().run());
        }
        Ok(())
    }

    /// Ends every subscription. Call it once the supervisor has stopped.
    pub async fn close(&self) {
        self.topology_actor.lock().await.close();
    }
}

/// Returns the pod's name and a first version of the record, both checked as far as is possible without a request.
fn draft(settings: &Settings) -> Result<(String, Record), Error> {
    let random = aws_lc_rs::rand::generate::<[u8; 16]>(&SystemRandom::new())
        .map_err(|_| Error::config("the system gives no random numbers for a member id"))?;
    let id = settings.id.clone().unwrap_or_else(|| format!("{:032x}", u128::from_be_bytes(random.expose())));
    let now = settings.started.unwrap_or_else(Timestamp::now);
    let started = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
    let mut record = Record::new(id, settings.port, settings.kinds.clone(), started);
    record.host = settings.host.clone();
    record.container = settings.container.clone();
    record.protocol = Some(settings.protocol);
    record.standing = settings.standing.clone();
    record.key = settings.key.clone();
    record.meta = settings.meta.clone();
    record.registered = settings.registered.clone();
    record.placement = settings.placement.clone();
    // `keep_label` is known only later. It is set here so that the size check leaves room for it.
    record.keep_label = true;
    check_record(&record)?;
    Ok((identity::pod_name(settings.pod.clone())?, record))
}

fn intent(settings: &Settings, pod: &Pod, mut record: Record) -> Result<Intent, Error> {
    let name = Escaped(&pod.name);
    if let Some(other) = pod.cluster.as_ref().filter(|other| **other != settings.cluster) {
        return Err(Error::config(format!(
            "pod \"{name}\" is labelled {LABEL}={}, and a pod belongs to one cluster: join that one, or \
             remove the label",
            Escaped(other)
        )));
    }
    container::identify(
        &mut record,
        pod,
        &std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default(),
    )?;
    record.keep_label =
        pod.cluster.is_some() && pod.decode_record().map_or(true, |earlier| earlier.keep_label);
    // This saves a write for a pod that has no readiness probe.
    record.was_ready = pod.ready && settings.protocol > 0;
    let needs_seat: bool = pod.revision.is_some() && record.registered.iter().any(Registration::is_entity);
    record.seat = needs_seat.then(|| Seat::fresh(&record.id, SeatStage::Waiting));
    Ok(Intent {
        cluster: settings.cluster.clone(),
        uid: pod.uid.clone(),
        record,
        present: true,
        written: false,
        cost: settings.deletion_cost.map(|cost| cost.to_string()),
        replaced_cost: None,
        terms: 0,
    })
}
