//! A member's part in one singleton. The candidate waits for its turn, bids for the Lease, serves a term, releases
//! the Lease, and starts over.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{MaybeDone, OptionFuture, maybe_done, pending},
};
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};

use super::{
    Campaign, TermControl,
    bidding::{Outlook, REST, Rests},
    election::{Election, Evidence, is_term_of},
    lease_cache::Cached,
    renewal::Renewal,
    term_guard::TermGuard,
};
use crate::{
    Error, ErrorKind,
    kubernetes::lease::{Lease, TermRecord},
    membership::Pod,
    provider::Snapshot,
    runtime::{LocalLease, ServingState, Supervisor},
    text::Escaped,
    time::after,
};

/// A run of this member and its lease, as in a [`ServingState`].
type Run = Option<(u64, LocalLease)>;

/// Keeps a candidate running for the campaign.
pub(crate) fn start(campaign: Arc<Campaign>, supervisor: &Supervisor) {
    campaign.gauge().set(0);
    supervisor.keep("singleton", move || run(campaign.clone()));
}

async fn run(campaign: Arc<Campaign>) {
    let election = campaign.election();
    let cached = campaign.cache.cached.subscribe();
    Candidate { campaign: &campaign, election, cached }.run().await;
}

struct Candidate<'a> {
    campaign: &'a Campaign,
    election: Election,
    cached: watch::Receiver<Cached>,
}

impl Candidate<'_> {
    async fn run(mut self) {
        let campaign = self.campaign;
        // A restore of etcd during the wait below must not make this candidate forget the present term.
        self.read_cache(0);
        // The kubelet's times are whole seconds. So wait until the second in which this member started is over. Any
        // exit during a term then has a time later than `started`, and other candidates can take it as proof that
        // this process has exited.
        let started = campaign.registrar.record().started.subsec_millisecond();
        sleep(Duration::from_millis(1000 - u64::from(started.unsigned_abs()))).await;
        let mut delays = campaign.cache.api.policy.retry.delays();
        let mut not_before = Instant::now();
        let mut rests = Rests::new();
        let mut has_warned = false;
        let mut last_term: Option<TaskTrackerToken> = None;
        loop {
            let run = tokio::select! {
                biased;
                () = until_done(campaign) => return,
                () = hold_for_backlog(campaign, &mut last_term) => return,
                run = self.wait_for_turn(not_before) => run,
            };
            let is_for_backlog: bool = campaign.shutdown.is_ending();
            last_term = Some(campaign.terms.token());
            let sent = Instant::now();
            match self.bid(run.as_ref().map(|(run, _)| *run)).await {
                Ok(term) => {
                    self.election.failed_from = None;
                    let name = self.election.name.clone();
                    let timing = self.election.timing;
                    let renewal = Renewal { campaign, name, term, timing };
                    let gave_up = self.serve(&renewal, sent, run, is_for_backlog).await;
                    if self.election.is_held_with(renewal.term.token)
                        && let Some(lease) = renewal.release().await
                    {
                        self.election.observe(lease, Instant::now());
                    }
                    delays.reset();
                    not_before = after(rests.after_term(gave_up, sent.elapsed()));
                    has_warned = false;
                }
                Err(error) => {
                    let lost_race = error.is_conflict() || error.is_absent();
                    if !lost_race && !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(singleton = ?campaign.singleton.name, %error, "cannot bid for the Lease");
                    }
                    if lost_race && self.election.due(&self.evidence()) > Instant::now() {
                        delays.reset();
                        has_warned = false;
                    }
                    not_before = delays.after_failure(sent, &error, Instant::now());
                }
            }
        }
    }

    /// Waits until this member may bid. Returns the run in which to bid, if this member has a mesh.
    ///
    /// A member that is leaving bids only for the sake of its waiting messages, and lets the others bid first.
    async fn wait_for_turn(&mut self, mut not_before: Instant) -> Run {
        let mut leaving = pin!(self.campaign.shutdown.leaving.cancelled().fuse());
        let mut topology = self.campaign.topology.watch();
        let mut serving_states = self.campaign.serving_states.clone();
        let mut next_errand = Instant::now();
        loop {
            self.read_cache(0);
            let run = serving_states
                .as_mut()
                .and_then(|serving_states| serving_states.borrow_and_update().run.clone());
            let is_eligible: bool = is_eligible(self.campaign, &topology.borrow_and_update());
            let may_bid = is_eligible && run.is_some() == serving_states.is_some();
            let evidence: Evidence = self.evidence();
            let due = self.election.due(&evidence).max(not_before);
            if may_bid && due <= Instant::now() {
                return run;
            }
            let has_errand: bool =
                self.election.late_release().is_some() || self.election.holder_to_check(&evidence).is_some();
            if has_errand && next_errand <= Instant::now() {
                next_errand = after(self.election.timing.renew());
                let _ = timeout(self.election.timing.bid(), self.run_errand(&evidence)).await;
                continue;
            }
            tokio::select! {
                biased;
                () = &mut leaving => not_before = not_before.min(after(REST)),
                _ = self.cached.changed() => {}
                _ = topology.changed() => {}
                Some(Ok(())) = OptionFuture::from(serving_states.as_mut().map(|it| it.changed())) => {}
                () = sleep_until(due), if may_bid => {}
                () = sleep_until(next_errand), if has_errand => {}
            }
        }
    }

    /// Makes the request that a bound term is waiting for. After a failure, the errand is due again.
    async fn run_errand(&mut self, evidence: &Evidence) -> Result<(), Error> {
        let api = &self.campaign.cache.api;
        if let Some(release) = self.election.late_release() {
            self.write(&release).await?;
        } else if let Some((_, term)) = self.election.holder_to_check(evidence) {
            let pod: Option<Pod> = api.get_by_list(&term.namespace, &term.pod).await?;
            self.election.checked_holder(pod.as_ref(), api.now(), Instant::now());
        }
        Ok(())
    }

    /// Makes a write that builds on the Lease as we last saw it. If the Lease has changed since, the write fails, and the
    /// Lease is read again.
    async fn write(&mut self, body: &Value) -> Result<(), Error> {
        let cache = &self.campaign.cache;
        let name: &str = &self.election.name;
        let written = match self.election.seen {
            Some(_) => cache.api.patch::<Lease>(&cache.namespace, name, body).await,
            None => cache.api.create::<Lease>(&cache.namespace, name, body).await,
        };
        let (lease, outcome) = match written {
            Ok(lease) => (Some(lease), Ok(())),
            Err(error) if matches!(error.status(), Some(404 | 409)) => (cache.fetch(name).await?, Err(error)),
            Err(error) => return Err(error),
        };
        self.election.observe(lease, Instant::now());
        outcome
    }

    fn evidence(&self) -> Evidence {
        let snapshot: Snapshot = self.campaign.topology.snapshot();
        let peers = self.campaign.serving_states.as_ref().map(|serving| serving.borrow().peers.clone());
        outlook(self.campaign, &snapshot).evidence(self.election.latest.as_ref(), peers.as_deref())
    }

    /// `ours` is the token of our term, or 0 between terms.
    fn read_cache(&mut self, ours: u64) {
        let cached = self.cached.borrow_and_update().leases.get(&self.election.name).cloned();
        self.election.observe_cache(cached, ours, Instant::now());
    }

    async fn bid(&mut self, run: Option<u64>) -> Result<TermRecord, Error> {
        let Campaign { cache, registrar, singleton, .. } = self.campaign;
        let now = cache.api.now();
        let name = self.election.name.clone();
        let limit = self.election.timing.bid();
        let term = TermRecord {
            singleton: singleton.name.clone(),
            token: self.election.next_token(now),
            namespace: registrar.namespace.clone(),
            pod: registrar.pod.clone(),
            pod_uid: registrar.uid.clone(),
            started: registrar.record().started,
            run,
            is_bound: self.election.timing.is_bound,
        };
        self.election.failed_from.get_or_insert(term.token);
        let namespace = &cache.namespace;
        let body = self.election.bid(&term, now);
        let attempt = async {
            let written = self.write(&body).await;
            // A bid that was sent twice conflicts with itself.
            let has_won = |lease: &Lease| is_term_of(lease, &registrar.id, term.token);
            if self.election.seen.as_ref().is_some_and(has_won) { Ok(term) } else { written.map(|()| term) }
        };
        timeout(limit, attempt).await.map_err(|_| {
            let advice = "If the API server is that slow, raise `lease_duration`";
            Error::new(
                ErrorKind::Unavailable,
                format!("no answer about the Lease {namespace}/{name} in {limit:?}. {advice}"),
            )
        })?
    }

    /// Runs the actor for one term, whose bid was `sent` at that instant. Returns once the actor is gone. The result
    /// is whether the actor ended by itself.
    async fn serve(&mut self, renewal: &Renewal<'_>, sent: Instant, run: Run, is_for_backlog: bool) -> bool {
        let campaign = self.campaign;
        let timing = self.election.timing;
        let token = renewal.term.token;
        let Campaign { singleton, shutdown, .. } = campaign;
        let (run, run_lease) = run.unzip();
        let lease = LocalLease::until(sent + timing.end(), run_lease);
        let is_other_run = |serving: &ServingState| serving.run.as_ref().map(|(run, _)| *run) != run;
        let mut serving_states = campaign.serving_states.clone();
        // A callable singleton still has to collect the casts of earlier terms, and pass them on.
        let is_too_late: bool =
            shutdown.is_ending() || serving_states.as_ref().is_some_and(|it| is_other_run(&it.borrow()));
        if is_too_late && singleton.inbox.is_none() {
            return false;
        }
        let guard = TermGuard::new(campaign, lease.clone(), token);
        let ending = CancellationToken::new();
        let control = TermControl {
            token,
            lease: lease.clone(),
            ending: ending.clone(),
            stop_timeout: campaign.stop_timeout,
            is_for_backlog,
        };
        let mut actor = maybe_done((singleton.run)(control));

        let (renewals, renewed) = watch::channel(sent);
        let mut topology = campaign.topology.watch();
        let wind_down = async {
            tokio::select! {
                biased;
                () = shutdown.ending() => {}
                _ = topology.wait_for(|snapshot| outlook(campaign, snapshot).should_give_way()) => {}
                Some(_) = OptionFuture::from(serving_states.as_mut().map(|it| it.wait_for(is_other_run))) => {}
                () = lapse(&renewed, timing.wind_down()) => {
                    tracing::warn!(singleton = ?singleton.name, "ending a term, because its Lease was not renewed in time");
                }
            }
            ending.cancel();
            pending().await
        };
        let mut gave_up = false;
        tokio::select! {
            biased;
            () = lapse(&renewed, timing.end()) => {}
            () = lease.revoked() => {}
            () = wind_down => {}
            () = &mut actor => gave_up = !ending.is_cancelled(),
            () = self.until_lost(token) => {}
            found = renewal.run(&lease, &renewals) => self.election.observe(found, Instant::now()),
        }
        drop(guard);
        (&mut actor).await;
        if let MaybeDone::Done(Err(cause)) = actor {
            tracing::warn!(singleton = ?singleton.name, cause = %Escaped(&cause), "a singleton failed");
        }
        gave_up
    }

    /// Returns when the watch shows that the Lease is no longer ours.
    async fn until_lost(&mut self, token: u64) {
        while self.election.is_held_with(token) {
            let _ = self.cached.changed().await;
            self.read_cache(token);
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

/// Returns once the member will run no further term.
async fn until_done(campaign: &Campaign) {
    campaign.shutdown.ending().await;
    if let Some(inbox) = &campaign.singleton.inbox {
        campaign.shutdown.evicted.run_until_cancelled(inbox.until_empty()).await;
    }
}

/// Keeps the last term counted until the messages that wait after it have gone on. This function never returns.
async fn hold_for_backlog(campaign: &Campaign, last_term: &mut Option<TaskTrackerToken>) {
    if let Some(inbox) = campaign.singleton.inbox.as_ref().filter(|inbox| inbox.has_waiting()) {
        inbox.until_empty().await;
    }
    *last_term = None;
    pending().await
}

/// Whether this member may bid, as far as its own state is concerned.
fn is_eligible(campaign: &Campaign, snapshot: &Snapshot) -> bool {
    if campaign.shutdown.is_ending() {
        return campaign.singleton.inbox.as_ref().is_some_and(|inbox| inbox.needs_term());
    }
    outlook(campaign, snapshot).is_eligible()
}

fn outlook<'a>(campaign: &'a Campaign, snapshot: &'a Snapshot) -> Outlook<'a> {
    Outlook {
        me: &campaign.registrar.id,
        singleton: &campaign.singleton.name,
        topology: &snapshot.topology,
        findings: &snapshot.findings,
        profiles: &snapshot.profiles,
        has_mesh: campaign.serving_states.is_some(),
    }
}
