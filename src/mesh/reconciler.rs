//! Starts the mesh, keeps a dialer for each member of the view, and has the one timer for all links.

use std::{collections::BTreeMap, pin::pin, sync::Arc};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Credentials, Links, Network, Service,
    connector::{Connector, State},
    dialer,
    known_keys::KnownKeys,
    listener,
    pulse::Need,
    reachability::TICK,
    service::Services,
    tls::watch_expiry,
    wire,
};
use crate::{
    Event,
    provider::TopologyHandle,
    runtime::{Standby, Supervisor},
};

pub(crate) struct Mesh(Arc<Connector>);

impl Mesh {
    /// Fills `links`, and hands each frame to the service that wants the frame's tag.
    pub fn start(
        network: Box<dyn Network>,
        credentials: Credentials,
        links: Links,
        mut services: Vec<Arc<dyn Service>>,
        topology: TopologyHandle,
        standby: Standby,
        supervisor: &Supervisor,
    ) -> Self {
        if let Some(tls) = credentials.tls.clone() {
            let cluster: String = credentials.cluster.clone();
            supervisor.keep("certificate", move || watch_expiry(tls.clone(), cluster.clone()));
        }
        let known_keys = Arc::new(KnownKeys::new(topology.clone(), links.clone()));
        services.push(known_keys.clone());
        let connector = Arc::new(Connector {
            credentials,
            network,
            links,
            known_keys,
            services: Services(services),
            topology,
            shutdown: supervisor.shutdown.clone(),
            standby,
            accept_fault: Mutex::default(),
            state: Mutex::new(State::new()),
        });
        connector.count_links();
        let reconciling = connector.clone();
        let listening = connector.clone();
        supervisor.keep("mesh", move || reconcile(reconciling.clone()));
        supervisor.keep("listener", move || listener::run(listening.clone()));
        Self(connector)
    }

    /// The system's error code, while the listener fails to accept connections.
    pub fn accept_fault(&self) -> Option<i32> {
        *self.0.accept_fault.lock()
    }

    /// Says farewell on every link, and waits for them to end.
    pub async fn close(&self) {
        self.0.close();
        self.0.links.until(|| self.0.links.count() == 0).await;
    }
}

async fn reconcile(connector: Arc<Connector>) {
    let mut dialers: BTreeMap<String, AbortOnDropHandle<()>> = BTreeMap::new();
    let mut events = connector.topology.events();
    let mut timer = pin!(sleep_until(Instant::now()));
    let me = &connector.credentials.id;
    let shutdown = &connector.shutdown;
    loop {
        let event = tokio::select! {
            biased;
            () = &mut timer => {
                let next = tend(&connector.links, timer.deadline());
                timer.as_mut().reset(next);
                None
            }
            Some(event) = events.recv() => Some(event),
        };
        match event {
            _ if connector.is_closed() => dialers.clear(),
            Some(Event::Joined(member)) if member.id() != me => {
                connector.joined(member.id());
                let dialer = shutdown.tasks.spawn(dialer::run(connector.clone(), member.id().into()));
                dialers.insert(member.id().into(), AbortOnDropHandle::new(dialer));
            }
            Some(Event::Left(member, reason)) => {
                dialers.remove(member.id());
                // The member may still run, with a view that does not show that it has left.
                match connector.left(member.id()) {
                    Some(link) => link.send(wire::DISOWN, &[]),
                    None if reason.is_final() || member.id() == me => {}
                    None => shutdown.spawn(dialer::disown(connector.clone(), member)),
                }
            }
            Some(_) => {}
            None => connector.review(),
        }
    }
}

/// Sends heartbeats, and cuts the silent links. `due` is when this call was meant to run. Returns when to run next.
fn tend(links: &Links, due: Instant) -> Instant {
    let now = Instant::now();
    links.all().iter().fold(now + TICK, |next, link| {
        let mut pulse = link.pulse.lock();
        match pulse.review(now - due, now) {
            Need::Nothing => {}
            Need::Heartbeat => link.send(wire::HEARTBEAT, &[]),
            Need::Cut => {
                tracing::debug!(peer = ?link.peer, "a peer has gone silent");
                link.cut();
            }
        }
        next.min(pulse.due())
    })
}
