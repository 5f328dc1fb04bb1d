//! A member's part in one singleton: wait, bid, serve a term, release, and again.

use std::{sync::Arc, time::Duration};

use futures::future::{MaybeDone, OptionFuture, maybe_done, pending};
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Campaign, Tenure,
    election::{Election, Evidence, token},
    lease_cache::Cached,
    term_guard::TermGuard,
};
use crate::{
    Error, ErrorKind, Member, Status,
    kubernetes::lease::{Lease, TermRecord},
    membership::Seed,
    provider::{Registrar, Snapshot},
    runtime::{LocalLease, Mandate, Supervisor},
    text::Escaped,
    time::after,
};

/// After its actor has failed, a member lets the others go first.
const REST: Duration = Duration::from_secs(1);

/// A run of this member and its lease, as in a [`Mandate`].
type Run = Option<(u64, LocalLease)>;

/// Keeps a candidate running for the campaign.
pub(crate) fn start(campaign: Arc<Campaign>, supervisor: &Supervisor) {
    supervisor.keep("singleton", move || run(campaign.clone()));
}

async fn run(campaign: Arc<Campaign>) {
    let (election, cached) = (campaign.election(), campaign.cache.cached.subscribe());
    Candidate { campaign: &campaign, election, cached, last_cached: None }.run().await;
}

struct Candidate<'a> {
    campaign: &'a Campaign,
    election: Election,
    cached: watch::Receiver<Cached>,
    /// Answers to our own requests can be newer than the cache, so only its changes are taken in.
    last_cached: Option<Lease>,
}

impl Candidate<'_> {
    async fn run(mut self) {
        let campaign = self.campaign;
        // The kubelet's times are whole seconds. Waiting out the second of our start makes any exit
        // during a term later than `started`, which lets others take it as proof.
        let started = campaign.registrar.record().started.subsec_millisecond();
        sleep(Duration::from_millis(1000 - u64::from(started.unsigned_abs()))).await;
        let (mut delays, mut not_before) = (campaign.cache.api.policy.retry.delays(), Instant::now());
        loop {
            let run = tokio::select! {
                biased;
                () = campaign.lifecycle.ending() => return,
                run = self.wait_for_turn(not_before) => run,
            };
            let (_term, sent) = (campaign.terms.token(), Instant::now());
            match self.bid(run.as_ref().map(|(run, _)| *run)).await {
                Ok(token) => {
                    delays.reset();
                    self.serve(token, sent, run).await;
                    self.release(token).await;
                    not_before = after(REST);
                }
                Err(error) => {
                    if error.kind() == ErrorKind::Refused && !error.is_absent() {
                        tracing::warn!(singleton = ?campaign.singleton.name, %error, "cannot bid for the Lease");
                    }
                    if error.status() == Some(409) && self.election.due(&self.evidence()) > Instant::now() {
                        delays.reset();
                    }
                    not_before = delays.after_failure(sent, &error, Instant::now());
                }
            }
        }
    }

    /// Returns the run in which to bid, if this member has a mesh.
    async fn wait_for_turn(&mut self, not_before: Instant) -> Run {
        let (mut topology, mut mandates) = (self.campaign.topology.watch(), self.campaign.mandates.clone());
        loop {
            self.read_cache(0);
            let run = mandates.as_mut().and_then(|mandates| mandates.borrow_and_update().run.clone());
            let up = own_status(self.campaign, &topology.borrow_and_update()) == Some(Status::Up);
            let may_bid = up && run.is_some() == mandates.is_some();
            let due = self.election.due(&self.evidence()).max(not_before);
            if may_bid && due <= Instant::now() {
                return run;
            }
            tokio::select! {
                biased;
                _ = self.cached.changed() => {}
                _ = topology.changed() => {}
                Some(Ok(())) = OptionFuture::from(mandates.as_mut().map(|it| it.changed())) => {}
                () = sleep_until(due), if may_bid => {}
            }
        }
    }

    fn evidence(&self) -> Evidence {
        let (Snapshot { topology, findings, .. }, seen) =
            (self.campaign.topology.snapshot(), &self.election.seen);
        let term = seen.as_ref().and_then(|lease| lease.term.as_ref());
        let eldest = || topology.members().min_by_key(|member| member.started()).map(Member::id);
        let holder = seen.as_ref().and_then(|lease| lease.holder.as_deref()).map(Seed::of);
        let stopped = || self.campaign.mandates.as_ref()?.borrow().stopped.get(&holder?).copied();
        let run_is_over = term.and_then(|term| term.run).is_some_and(|run| stopped() >= Some(run));
        Evidence {
            holder_died: run_is_over
                || term
                    .is_some_and(|it| findings.has_exited(&it.namespace, &it.pod, &it.pod_uid, it.started)),
            eldest: seen.is_none() && eldest() == Some(&self.campaign.registrar.id),
        }
    }

    /// Takes in a change of the cached Lease. One with a token below `ours` is from before our term,
    /// and only shows that the cache is behind.
    fn read_cache(&mut self, ours: u64) {
        let cached = self.cached.borrow_and_update().leases.get(&self.election.name).cloned();
        if cached != self.last_cached {
            self.last_cached.clone_from(&cached);
            if cached.as_ref().is_none_or(|lease| token(lease) >= ours) {
                self.election.observe(cached, Instant::now());
            }
        }
    }

    /// Makes a write that builds on the Lease as last seen. If that was out of date, reads it again.
    async fn write(&mut self, body: &Value) -> Result<(), Error> {
        let (cache, api, limit) =
            (&self.campaign.cache, &self.campaign.cache.api, self.election.timing.renew());
        let (namespace, name) = (&cache.namespace, self.election.name.clone());
        let attempt = async {
            let written = match self.election.seen {
                Some(_) => api.patch::<Lease>(namespace, &name, body).await,
                None => api.create::<Lease>(namespace, &name, body).await,
            };
            let (lease, outcome) = match written {
                Ok(lease) => (Some(lease), Ok(())),
                Err(error) if matches!(error.status(), Some(404 | 409)) => {
                    (cache.fetch(&name).await?, Err(error))
                }
                Err(error) => return Err(error),
            };
            self.election.observe(lease, Instant::now());
            outcome
        };
        let silent =
            |_| Error::new(ErrorKind::Unavailable, format!("no answer about the Lease {namespace}/{name}"));
        timeout(limit, attempt).await.map_err(silent)?
    }

    async fn bid(&mut self, run: Option<u64>) -> Result<u64, Error> {
        let (now, Registrar { namespace, pod, uid, .. }) =
            (self.campaign.cache.api.now(), &*self.campaign.registrar);
        let term = TermRecord {
            singleton: self.campaign.singleton.name.clone(),
            token: self.election.next_token(now),
            namespace: namespace.clone(),
            pod: pod.clone(),
            pod_uid: uid.clone(),
            started: self.campaign.registrar.record().started,
            run,
        };
        self.write(&self.election.bid(&term, now)).await.map(|()| term.token)
    }

    /// Returns once the actor is gone.
    async fn serve(&mut self, token: u64, sent: Instant, run: Run) {
        let (campaign, timing) = (self.campaign, self.election.timing);
        let Campaign { singleton, lifecycle, .. } = campaign;
        let (run, run_lease) = run.unzip();
        let lease = LocalLease::until(sent + timing.end(), run_lease);
        let is_other_run = |mandate: &Mandate| mandate.run.as_ref().map(|(run, _)| *run) != run;
        let mut mandates = campaign.mandates.clone();
        let too_late =
            lifecycle.is_ending() || mandates.as_ref().is_some_and(|it| is_other_run(&it.borrow()));
        if too_late {
            return;
        }
        let (guard, ending) = (TermGuard::new(campaign, lease.clone(), token), CancellationToken::new());
        let tenure = Tenure {
            token,
            lease: lease.clone(),
            ending: ending.clone(),
            stop_timeout: campaign.stop_timeout,
        };
        let mut actor = maybe_done((singleton.run)(tenure));

        let ((renewals, renewed), mut topology) = (watch::channel(sent), campaign.topology.watch());
        let wind_down = async {
            tokio::select! {
                biased;
                () = lifecycle.ending() => {}
                _ = topology.wait_for(|it| matches!(own_status(campaign, it), Some(Status::Leaving | Status::Aside))) => {}
                Some(_) = OptionFuture::from(mandates.as_mut().map(|it| it.wait_for(is_other_run))) => {}
                () = lapse(&renewed, timing.wind_down()) => {}
            }
            ending.cancel();
            pending().await
        };
        tokio::select! {
            biased;
            () = lapse(&renewed, timing.end()) => {}
            () = lease.revoked() => {}
            () = wind_down => {}
            () = &mut actor => {}
            () = self.renew(token, &lease, &renewals) => {}
        }
        drop(guard);
        (&mut actor).await;
        if let MaybeDone::Done(Err(cause)) = actor {
            tracing::warn!(singleton = ?singleton.name, cause = %Escaped(&cause), "a singleton failed");
        }
    }

    /// Returns when the Lease is no longer ours. A renewal that merely fails is tried again.
    async fn renew(&mut self, token: u64, lease: &LocalLease, renewals: &watch::Sender<Instant>) {
        let timing = self.election.timing;
        let mut due = *renewals.borrow() + timing.renew();
        while self.election.is_held_with(token) {
            tokio::select! {
                biased;
                () = sleep_until(due) => {}
                _ = self.cached.changed() => {
                    self.read_cache(token);
                    continue;
                }
            }
            let (sent, before) = (Instant::now(), self.election.seen.clone());
            match self.write(&self.election.renewal(self.campaign.cache.api.now())).await {
                // Others count from the last change of the Lease, so a write that changed nothing extends nothing.
                Ok(()) if self.election.seen == before => due = sent + timing.retry(),
                Ok(()) if lease.extend(sent + timing.end()) => {
                    renewals.send_replace(sent);
                    due = sent + timing.renew();
                }
                Ok(()) => return,
                Err(error) => {
                    tracing::debug!(singleton = ?self.campaign.singleton.name, %error, "a renewal failed");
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

fn own_status(campaign: &Campaign, snapshot: &Snapshot) -> Option<Status> {
    snapshot.topology.member(&campaign.registrar.id).map(Member::status)
}
