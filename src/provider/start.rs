//! The steps of a join: find our pod, follow the others, and only then write the record.
//!
//! In that order, a member that lacks a permission fails before any peer has seen it.

use std::sync::Arc;

use jiff::Timestamp;
use ring::rand::SystemRandom;
use tokio::{sync::watch, time::Instant};

use super::{
    Hub, Life, Provider, Registrar, Settings, Supervisor,
    registration::{Intent, check_record},
    topology_actor::Feed,
    watcher::Watcher,
};
use crate::{
    AddressFamily, Error,
    kubernetes::{Api, Connection, Patience, identity},
    membership::{Pod, Record, record::LABEL},
    text::Escaped,
};

impl Provider {
    /// For a member, checks its record and reads its pod. Nothing is written yet.
    pub async fn new(mut settings: Settings, member: bool, deadline: Instant) -> Result<Arc<Self>, Error> {
        let draft = member.then(|| draft(&settings)).transpose()?;
        let connection = Connection::new(settings.client.take()).await?;
        let namespace = identity::namespace(settings.namespace.clone(), &connection.default_namespace())?;
        let mut namespaces: Vec<String> = vec![namespace.clone()];
        for other in &settings.other_namespaces {
            if !namespaces.contains(other) {
                namespaces.push(identity::checked("namespace", other.clone())?);
            }
        }
        let cluster: Arc<str> = settings.cluster.as_str().into();
        let api = Arc::new(Api::new(connection, cluster.clone(), settings.request_timeout));

        let (mut family, mut registrar) = (settings.family, None);
        if let Some((name, record)) = draft {
            let mut patience = Patience::new(&api, &settings.retry, deadline);
            let pod: Pod = loop {
                if let Some(pod) = patience.attempt(api.get(&namespace, &name)).await? {
                    break pod;
                }
            };
            if let [only] = &pod.ips[..] {
                family.get_or_insert(AddressFamily::of(only));
            }
            let intent = intent(&settings, &pod, record)?;
            registrar = Some(Registrar::new(api.clone(), namespace.clone(), name, intent));
        }

        let life = Life::default();
        let me = registrar.as_ref().map(|registrar| registrar.id.clone());
        let hub = Arc::new(Hub::new(cluster.clone(), me, &namespaces, family, life.clone()));
        let supervisor = Supervisor::start(settings.supervisor.take(), life.clone()).await?;
        let refresh = watch::Sender::new(());
        Ok(Arc::new(Self {
            cluster,
            settings,
            namespace,
            namespaces,
            api,
            hub,
            life,
            supervisor,
            registrar,
            refresh,
        }))
    }

    pub fn patience(&self, deadline: Instant) -> Patience<'_> {
        Patience::new(&self.api, &self.settings.retry, deadline)
    }

    /// Returns once every namespace is listed and watched.
    pub async fn follow(self: &Arc<Self>, deadline: Instant) -> Result<(), Error> {
        let (feed, mut patience) = (Feed::start(self), self.patience(deadline));
        for namespace in &self.namespaces {
            Watcher::start(self, namespace, &feed, &mut patience).await?;
        }
        Ok(())
    }

    /// Returns once the record is written.
    pub async fn register(self: &Arc<Self>, deadline: Instant) -> Result<(), Error> {
        let Some(registrar) = &self.registrar else { return Ok(()) };
        let mut patience = self.patience(deadline);
        while patience.attempt(registrar.reconcile()).await?.is_none() {}
        registrar.echo(deadline).await;
        let provider = self.clone();
        self.supervisor.keep("registrar", move || Registrar::run(provider.clone()));
        Ok(())
    }
}

/// The pod's name and the record, as far as they can be checked without a request.
fn draft(settings: &Settings) -> Result<(String, Record), Error> {
    let random = ring::rand::generate::<[u8; 16]>(&SystemRandom::new())
        .map_err(|_| Error::config("the system gives no random numbers for a member id"))?;
    let id = settings.id.clone().unwrap_or_else(|| format!("{:032x}", u128::from_be_bytes(random.expose())));
    let now = settings.started.unwrap_or_else(Timestamp::now);
    let started = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
    let mut record = Record::new(id, settings.port, settings.kinds.clone(), started);
    (record.host, record.container) = (settings.host.clone(), settings.container.clone());
    // Checked at its largest.
    (record.meta, record.keep_label, record.restarts) = (settings.meta.clone(), true, Some(u32::MAX));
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
    let container = pod.container(record.container.as_deref()).ok_or_else(|| {
        let names: Vec<&String> = pod.containers.iter().map(|container| &container.name).collect();
        let wanted = Escaped(record.container.as_deref().unwrap_or_default());
        Error::config(format!("pod \"{name}\" has no container \"{wanted}\": name one of {names:?}"))
    })?;
    // Should the node's clock have stepped back, a predecessor's exit must still not look like ours.
    let known = [container.started, container.exit.and_then(|exit| exit.at)];
    record.started = known.into_iter().flatten().fold(record.started, Timestamp::max);
    record.restarts = Some(container.restarts);
    record.keep_label =
        pod.cluster.is_some() && pod.decode_record().map_or(true, |earlier| earlier.keep_label);
    Ok(Intent {
        cluster: settings.cluster.clone(),
        uid: pod.uid.clone(),
        record,
        present: true,
        written: false,
        cost: settings.deletion_cost.map(|cost| cost.to_string()),
        terms: 0,
    })
}
