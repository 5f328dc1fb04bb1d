//! A member's part in one singleton: wait, bid, serve a term, release, and again.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Campaign,
    board::Posted,
    election::{Election, Evidence, token},
};
use crate::{
    Error, ErrorKind, Member, Status, Topology,
    kubernetes::{
        after,
        lease::{Lease, Tenure},
    },
    provider::{
        Provider, Registrar,
        guard::{Gate, Load},
    },
};

/// After its actor has failed, a member lets the others go first.
const REST: Duration = Duration::from_secs(1);

pub(super) async fn run(campaign: Arc<Campaign>) {
    let provider = &campaign.board.provider;
    let Some(registrar) = &provider.registrar else { return };
    let (election, posted) = (campaign.election(&registrar.id), campaign.board.posted.subscribe());
    Candidate { campaign: &campaign, provider, registrar, election, posted, last_posted: None }.run().await;
}

struct Candidate<'a> {
    campaign: &'a Campaign,
    provider: &'a Provider,
    registrar: &'a Registrar,
    election: Election,
    posted: watch::Receiver<Posted>,
    /// Answers to our own requests can be newer than the watch, so only its changes are taken in.
    last_posted: Option<Lease>,
}

impl Candidate<'_> {
    async fn run(mut self) {
        // The kubelet's times are whole seconds, so an exit within the second of our start could
        // not be told from a predecessor's. A holder's must be.
        let started = self.registrar.record().started.subsec_millisecond();
        sleep(Duration::from_millis(1000 - u64::from(started.unsigned_abs()))).await;
        let (campaign, life) = (self.campaign, &self.provider.life);
        let mut delays = self.provider.settings.retry.delays();
        let mut not_before = Instant::now();
        loop {
            tokio::select! {
                biased;
                () = life.ending() => return,
                () = self.wait_for_turn(not_before) => {}
            }
            let _in_office = campaign.in_office.lock().await;
            let sent = Instant::now();
            match self.bid().await {
                Ok(token) => {
                    delays.reset();
                    self.serve(token, sent).await;
                    self.release(token).await;
                    not_before = after(REST);
                }
                Err(error) => {
                    if error.kind() == ErrorKind::Refused && !error.is_absent() {
                        tracing::warn!(singleton = ?campaign.singleton, %error, "cannot bid for the Lease");
                    }
                    if error.status() == Some(409) && self.election.due(&self.evidence()) > Instant::now() {
                        delays.reset();
                    }
                    not_before = delays.after_failure(sent, &error);
                }
            }
        }
    }

    async fn wait_for_turn(&mut self, not_before: Instant) {
        let mut topology = self.provider.hub.watch();
        loop {
            self.read_board(0);
            let up = self.me(&topology.borrow_and_update()) == Some(Status::Up);
            let due = self.election.due(&self.evidence()).max(not_before);
            if up && due <= Instant::now() {
                return;
            }
            tokio::select! {
                biased;
                _ = self.posted.changed() => {}
                _ = topology.changed() => {}
                () = sleep_until(due), if up => {}
            }
        }
    }

    fn me(&self, topology: &Topology) -> Option<Status> {
        topology.member(&self.registrar.id).map(Member::status)
    }

    fn evidence(&self) -> Evidence {
        let (hub, seen) = (&self.provider.hub, self.election.seen.as_ref());
        let holder_died = seen.and_then(|lease| lease.tenure.as_ref()).is_some_and(|tenure| {
            hub.inspect(|view| {
                view.has_exited(&tenure.namespace, &tenure.pod, &tenure.pod_uid, tenure.started)
            })
        });
        let is_eldest = |topology: Topology| {
            topology
                .members()
                .min_by_key(|member| member.started())
                .is_some_and(|it| it.id() == self.registrar.id)
        };
        Evidence { holder_died, eldest: seen.is_none() && is_eldest(hub.topology()) }
    }

    /// States from before the term with the token `ours` are the watch catching up.
    fn read_board(&mut self, ours: u64) {
        let posted = self.posted.borrow_and_update().leases.get(&self.election.name).cloned();
        if posted != self.last_posted {
            self.last_posted.clone_from(&posted);
            if posted.as_ref().is_none_or(|lease| token(lease) >= ours) {
                self.election.observe(posted, Instant::now());
            }
        }
    }

    /// Makes a write that builds on the Lease as last seen. If that was out of date, reads it again.
    async fn write(&mut self, body: &Value) -> Result<(), Error> {
        let (board, api, patience) = (&self.campaign.board, &self.provider.api, self.election.timing.renew());
        let (namespace, name) = (&board.namespace, self.election.name.clone());
        let attempt = async {
            let written = match self.election.seen {
                Some(_) => api.patch::<Lease>(namespace, &name, body).await,
                None => api.create::<Lease>(namespace, &name, body).await,
            };
            let (lease, outcome) = match written {
                Ok(lease) => (Some(lease), Ok(())),
                Err(error) if matches!(error.status(), Some(404 | 409)) => {
                    (board.fetch(&name).await?, Err(error))
                }
                Err(error) => return Err(error),
            };
            self.election.observe(lease, Instant::now());
            outcome
        };
        let silent =
            |_| Error::new(ErrorKind::Unavailable, format!("no answer about the Lease {namespace}/{name}"));
        timeout(patience, attempt).await.map_err(silent)?
    }

    async fn bid(&mut self) -> Result<u64, Error> {
        let (now, Registrar { namespace, pod, uid, .. }) = (self.provider.api.now(), self.registrar);
        let tenure = Tenure {
            singleton: self.campaign.singleton.clone(),
            token: self.election.next_token(now),
            namespace: namespace.clone(),
            pod: pod.clone(),
            pod_uid: uid.clone(),
            started: self.registrar.record().started,
        };
        self.write(&self.election.bid(&tenure, now)).await.map(|()| tenure.token)
    }

    /// Returns once the actor is gone.
    async fn serve(&mut self, token: u64, sent: Instant) {
        let (campaign, provider, timing) = (self.campaign, self.provider, self.election.timing);
        let (gate, load): (_, Arc<Load>) = (Gate::until(sent + timing.end()), Arc::default());
        let started =
            (!provider.life.is_ending()).then(|| (campaign.start)(token, gate.clone(), load.clone()));
        let Some((actor, mut running)) = started.flatten() else { return };
        *campaign.seat.lock() = Some((actor, load, gate.clone()));
        let office = Office::enter(campaign, self.registrar, gate.clone(), token);

        let (renewals, renewed) = watch::channel(sent);
        let (mut topology, id) = (provider.hub.watch(), self.registrar.id.clone());
        let leaving =
            |topology: &Topology| topology.member(&id).is_some_and(|me| me.status() == Status::Leaving);
        let orderly = async {
            tokio::select! {
                biased;
                () = running.ended() => {}
                () = provider.life.ending() => {}
                _ = topology.wait_for(leaving) => {}
                () = lapse(&renewed, timing.wind_down()) => {}
            }
            campaign.seat.lock().take();
            running.stop(provider.settings.stop_timeout).await;
        };
        tokio::select! {
            biased;
            () = lapse(&renewed, timing.end()) => {}
            () = orderly => {}
            () = self.renew(token, &gate, &renewals) => {}
        }
        drop(office);
        running.kill().await;
    }

    /// Returns when the Lease is no longer ours. A renewal that merely fails is tried again.
    async fn renew(&mut self, token: u64, gate: &Gate, renewals: &watch::Sender<Instant>) {
        let timing = self.election.timing;
        let mut due = *renewals.borrow() + timing.renew();
        while self.election.is_held_with(token) {
            tokio::select! {
                biased;
                () = sleep_until(due) => {}
                _ = self.posted.changed() => {
                    self.read_board(token);
                    continue;
                }
            }
            let (sent, before) = (Instant::now(), self.election.seen.clone());
            match self.write(&self.election.renewal(self.provider.api.now())).await {
                // A write that changed nothing restarted nobody's wait.
                Ok(()) if self.election.seen == before => due = sent + timing.retry(),
                Ok(()) if gate.extend(sent + timing.end()) => {
                    renewals.send_replace(sent);
                    due = sent + timing.renew();
                }
                Ok(()) => return,
                Err(error) => {
                    tracing::debug!(singleton = ?self.campaign.singleton, %error, "a renewal failed");
                    due = sent + timing.retry();
                }
            }
        }
    }

    /// If this fails, the Lease runs out by itself.
    async fn release(&mut self, token: u64) {
        for _ in 0..2 {
            if self.election.is_held_with(token) {
                let _ = self.write(&self.election.release()).await;
            }
        }
    }
}

/// Ends when `wait` has passed since the last renewal.
async fn lapse(renewed: &watch::Receiver<Instant>, wait: Duration) {
    let due = || *renewed.borrow() + wait;
    while Instant::now() < due() {
        sleep_until(due()).await;
    }
}

/// All that shows while a term lasts. It is undone however the term ends.
struct Office<'a> {
    campaign: &'a Campaign,
    registrar: &'a Registrar,
    gate: Gate,
}

impl<'a> Office<'a> {
    fn enter(campaign: &'a Campaign, registrar: &'a Registrar, gate: Gate, token: u64) -> Self {
        tracing::info!(singleton = ?campaign.singleton, token, "a term begins");
        registrar.count_term(1);
        let office = Self { campaign, registrar, gate };
        office.gauge().set(1);
        office
    }

    fn gauge(&self) -> metrics::Gauge {
        let (cluster, singleton) =
            (self.campaign.board.provider.cluster.clone(), self.campaign.singleton.clone());
        metrics::gauge!("ractor_kube_singleton_held", "cluster" => cluster, "singleton" => singleton)
    }
}

impl Drop for Office<'_> {
    fn drop(&mut self) {
        tracing::info!(singleton = ?self.campaign.singleton, in_time = self.gate.is_open(), "a term ends");
        self.gate.shut();
        self.campaign.seat.lock().take();
        self.registrar.count_term(-1);
        self.gauge().set(0);
    }
}
