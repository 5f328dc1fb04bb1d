//! Runs the real election for the singleton, as `singleton/candidate.rs` and `singleton/renewal.rs` do.

use std::{collections::BTreeMap, mem, time::Duration};

use serde_json::Value;
use tokio::time::Instant;

use super::{
    CLUSTER, SINGLETON, Time,
    alarm::Alarm,
    api::{LeaseChange, LeaseOutcome, LeaseWrite, date},
    broken::BrokenRule,
    event::{Event, Request},
    process::Process,
    world::World,
};
use crate::{
    Retry,
    kubernetes::{Delays, lease::TermRecord},
    membership::MemberKey,
    runtime::PeerRuns,
    singleton::{
        bidding::{Outlook, REST, Rests},
        election::{Election, Evidence, Timing},
    },
};

pub const NAME: &str = "leader";
const TIMING: Timing = Timing { duration: Duration::from_secs(10), is_bound: true };
/// In place of a term's token, this number marks a late release.
const LATE_RELEASE: u64 = 0;

pub struct Candidate {
    election: Election,
    phase: Phase,
    not_before: Instant,
    delays: Delays,
    rests: Rests,
    /// What the ownership machine has last published: its active run, and the peers' runs that are over.
    run: Option<u64>,
    peers: BTreeMap<MemberKey, PeerRuns>,
    version_of_peers: (u64, usize),
    next_errand: Instant,
    pub is_woken: bool,
    alarm: Alarm,
}

#[derive(Clone, Copy)]
enum Phase {
    Waiting,
    Bidding(Bid),
    Serving {
        bid: Bid,
        renewed: Instant,
        next_renewal: Instant,
    },
    /// The term's lease is revoked, and its actor is not gone yet.
    Clearing(Bid),
    Releasing {
        bid: Bid,
        since: Instant,
        has_retried: bool,
    },
    /// The member will run no further term.
    Done,
}

#[derive(Clone, Copy)]
struct Bid {
    token: u64,
    sent: Instant,
    run: Option<u64>,
    /// The number of the lease of that run.
    lease: u64,
    is_for_backlog: bool,
    /// The term's actor has ended by itself.
    gave_up: bool,
}

impl Candidate {
    pub fn new(me: &str, now: Instant) -> Self {
        Self {
            election: Election::new(CLUSTER, NAME, me, TIMING, now),
            phase: Phase::Waiting,
            not_before: now + Duration::from_secs(1),
            delays: Retry::default().delays(),
            rests: Rests::new(),
            run: None,
            peers: BTreeMap::new(),
            version_of_peers: (0, 0),
            next_errand: now,
            is_woken: true,
            alarm: Alarm::default(),
        }
    }

    /// A term counts from its bid until the release that follows.
    pub fn has_term(&self) -> bool {
        !matches!(self.phase, Phase::Waiting | Phase::Done)
    }

    fn rest(&mut self, bid: Bid, now: Instant) {
        self.delays.reset();
        self.not_before = now + self.rests.after_term(bid.gave_up, now - bid.sent);
        self.phase = Phase::Waiting;
    }

    fn retry_bid(&mut self, bid: Bid) {
        self.not_before = bid.sent + self.delays.next();
        self.phase = Phase::Waiting;
    }
}

impl Process {
    pub fn wake_candidate(&mut self) {
        self.candidate.iter_mut().for_each(|candidate| candidate.is_woken = true);
    }

    /// Passes on what the ownership actor publishes for singletons.
    pub fn publish_serving_state(&mut self) {
        let Some(candidate) = &mut self.candidate else { return };
        let run: Option<u64> = self.machine.active_run();
        candidate.is_woken |= mem::replace(&mut candidate.run, run) != run;
        let version: (u64, usize) = self.machine.version_of_peer_runs();
        if mem::replace(&mut candidate.version_of_peers, version) != version {
            candidate.peers = self.machine.peer_runs();
            candidate.is_woken = true;
        }
    }

    pub fn outlook(&self) -> Outlook<'_> {
        Outlook {
            me: &self.id,
            singleton: NAME,
            topology: self.view.topology(),
            findings: self.view.findings(),
            profiles: self.view.profiles(),
            has_mesh: true,
        }
    }
}

impl World {
    fn candidate(&mut self, me: usize) -> &mut Candidate {
        self.processes[me].candidate.as_mut().unwrap()
    }

    pub fn ring_candidate(&mut self, me: usize) {
        let now: Time = self.now;
        let candidate = self.candidate(me);
        candidate.is_woken |= candidate.alarm.is_due(now);
        let event_at: Option<Time> = candidate.alarm.ring(now);
        self.schedule_some(event_at, me, Event::Candidate);
    }

    /// Takes the candidate's next step. A step that changes the phase wakes the candidate again.
    pub fn step_candidate(&mut self, me: usize) {
        let now: Instant = self.clock(me);
        let has_actor: bool = self.processes[me].actor(SINGLETON).is_some();
        let candidate = self.candidate(me);
        candidate.is_woken = false;
        let phase: Phase = candidate.phase;
        let mut wake_at: Option<Instant> = None;
        match phase {
            Phase::Waiting => {
                wake_at = self.await_turn(me, now).into_iter().chain(self.run_errand(me, now)).min()
            }
            Phase::Bidding(bid) if now < bid.sent + TIMING.bid() => wake_at = Some(bid.sent + TIMING.bid()),
            Phase::Bidding(bid) => candidate.retry_bid(bid),
            Phase::Serving { bid, renewed, next_renewal } => {
                wake_at = self.serve_term(me, bid, renewed, next_renewal)
            }
            Phase::Clearing(bid) if !has_actor && candidate.election.is_held_with(bid.token) => {
                candidate.phase = Phase::Releasing { bid, since: now, has_retried: false };
                self.write_lease(me, bid.token, LeaseChange::Release);
            }
            Phase::Clearing(bid) if !has_actor => candidate.rest(bid, now),
            Phase::Releasing { bid, since, .. } if since + 2 * TIMING.renew() <= now => {
                candidate.rest(bid, now)
            }
            Phase::Releasing { since, has_retried: false, .. } if now < since + TIMING.retry() => {
                wake_at = Some(since + TIMING.retry());
            }
            Phase::Releasing { bid, since, has_retried } => {
                candidate.phase = Phase::Releasing { bid, since, has_retried: true };
                wake_at = Some(since + 2 * TIMING.renew());
                if !has_retried {
                    self.write_lease(me, bid.token, LeaseChange::Release);
                }
            }
            Phase::Clearing(_) | Phase::Done => {}
        }
        let due: Option<Time> = wake_at.map(|instant| self.processes[me].when(instant));
        let candidate = self.candidate(me);
        candidate.is_woken |= mem::discriminant(&phase) != mem::discriminant(&candidate.phase);
        let event_at: Option<Time> = candidate.alarm.set(due);
        self.schedule_some(event_at, me, Event::Candidate);
    }

    fn read_cache(&mut self, me: usize, ours: u64) {
        let now: Instant = self.clock(me);
        let cached = self.processes[me].cached_lease.clone();
        self.candidate(me).election.observe_cache(cached, ours, now);
    }

    fn evidence(&self, me: usize) -> Evidence {
        let process = &self.processes[me];
        let Candidate { election, peers, .. } = process.candidate.as_ref().unwrap();
        let mut evidence = process.outlook().evidence(election.latest.as_ref(), Some(peers));
        evidence.holder_died |= self.breaks(BrokenRule::TheLeaseIsNotWaitedOut);
        evidence
    }

    /// When the election lets the member bid.
    fn due(&self, me: usize) -> Instant {
        self.processes[me].candidate.as_ref().unwrap().election.due(&self.evidence(me))
    }

    /// Makes a late release, or reads the pod of an unknown holder. Returns when the next such errand is due.
    fn run_errand(&mut self, me: usize, now: Instant) -> Option<Instant> {
        let evidence: Evidence = self.evidence(me);
        let can_read: bool = self.can_write(me);
        let candidate =
            self.processes[me].candidate.as_mut().filter(|it| matches!(it.phase, Phase::Waiting))?;
        let release: Option<Value> = candidate.election.late_release();
        let holder: Option<usize> =
            candidate.election.holder_to_check(&evidence).map(|(id, _)| super::member_index(id));
        if release.is_none() && holder.is_none() {
            return None;
        } else if now < candidate.next_errand {
            return Some(candidate.next_errand);
        }
        candidate.next_errand = now + TIMING.renew();
        if let Some(holder) = holder.filter(|_| can_read) {
            candidate.election.checked_holder(self.api.pod(holder), date(self.now), now);
        } else if let Some(body) = release {
            self.write_lease(me, LATE_RELEASE, LeaseChange::Bid(Box::new(body)));
        }
        Some(now + TIMING.renew())
    }

    /// Bids if the member's turn has come. Otherwise returns when it will come, if that is known.
    fn await_turn(&mut self, me: usize, now: Instant) -> Option<Instant> {
        let process = &self.processes[me];
        let is_ending: bool = process.stop_by.is_some();
        let is_leaving: bool = process.is_leaving;
        if is_ending && (process.situation.evicted || process.host.mailboxes[SINGLETON].is_none()) {
            self.candidate(me).phase = Phase::Done;
            return None;
        }
        let has_waiting: bool =
            process.host.mailboxes[SINGLETON].as_ref().is_some_and(|it| !it.queue.is_empty());
        let outlook = process.outlook();
        let is_eligible: bool =
            if is_ending { outlook.needs_last_term(has_waiting) } else { outlook.is_eligible() };
        self.read_cache(me, 0);
        let due: Instant = self.due(me);
        let candidate = self.candidate(me);
        if is_leaving {
            candidate.not_before = candidate.not_before.min(now + REST);
        }
        let run: u64 = candidate.run.filter(|_| is_eligible)?;
        if now < due.max(candidate.not_before) {
            return Some(due.max(candidate.not_before));
        }
        self.bid(me, run, is_ending);
        None
    }

    fn bid(&mut self, me: usize, run: u64, is_for_backlog: bool) {
        let sent: Instant = self.clock(me);
        let today = date(self.now);
        let pod = self.processes[me].pod.clone();
        let lease: u64 = self.processes[me].host.lease;
        let candidate = self.candidate(me);
        let token: u64 = candidate.election.next_token(today);
        let term = TermRecord {
            singleton: NAME.into(),
            token,
            namespace: pod.namespace,
            pod: pod.name,
            pod_uid: pod.uid,
            started: pod.started,
            run: Some(run),
            is_bound: TIMING.is_bound,
        };
        candidate.election.failed_from.get_or_insert(token);
        candidate.phase =
            Phase::Bidding(Bid { token, sent, run: Some(run), lease, is_for_backlog, gave_up: false });
        let body: Value = candidate.election.bid(&term, today);
        self.write_lease(me, token, LeaseChange::Bid(Box::new(body)));
    }

    fn write_lease(&mut self, me: usize, token: u64, change: LeaseChange) {
        let write = LeaseWrite { token, sent: self.clock(me), change };
        self.request(me, Request::Lease(write));
    }

    /// Renews the Lease, and ends the term when it has to end. Returns when to look again.
    fn serve_term(
        &mut self,
        me: usize,
        bid: Bid,
        renewed: Instant,
        mut next_renewal: Instant,
    ) -> Option<Instant> {
        let now: Instant = self.clock(me);
        self.read_cache(me, bid.token);
        let is_held: bool = self.candidate(me).election.is_held_with(bid.token);
        let is_other_run: bool = self.candidate(me).run != bid.run;
        let process = &self.processes[me];
        let has_lapsed: bool = renewed + TIMING.end() <= now || process.is_revoked(SINGLETON);
        let must_end: bool = process.stop_by.is_some()
            || process.outlook().should_give_way()
            || is_other_run
            || renewed + TIMING.wind_down() <= now;
        let is_over: bool = process.terms.term.is_none() && process.actor(SINGLETON).is_none();
        if has_lapsed || is_over || !is_held {
            self.revoke_term(me, Bid { gave_up: is_over && !has_lapsed && !must_end, ..bid });
            return None;
        }
        self.wind_down(me, bid, must_end);
        if next_renewal <= now {
            self.write_lease(me, bid.token, LeaseChange::Renewal);
            next_renewal = now + TIMING.renew();
            self.candidate(me).phase = Phase::Serving { bid, renewed, next_renewal };
        }
        [next_renewal, renewed + TIMING.wind_down(), renewed + TIMING.end()]
            .into_iter()
            .filter(|at| now < *at)
            .min()
    }

    /// Ends a term that has to end, once it has asked every peer. The last term of a leave goes on for its backlog.
    fn wind_down(&mut self, me: usize, bid: Bid, must_end: bool) {
        let process = &mut self.processes[me];
        let is_last_candidate: bool = process.outlook().is_last_candidate();
        let Some(term) = &mut process.terms.term else { return };
        term.is_ending |= must_end;
        if !term.is_ending || term.is_last || !term.unasked.is_empty() {
            return;
        }
        term.is_last = process.is_leaving && (bid.is_for_backlog || is_last_candidate);
        if term.is_last {
            self.note_change_of_terms(me);
        } else {
            self.end_term(me);
        }
    }

    fn revoke_term(&mut self, me: usize, bid: Bid) {
        self.log(|| format!("m{me:02} ends the term {}", bid.token));
        self.processes[me].terms.lease_ends = None;
        self.candidate(me).phase = Phase::Clearing(bid);
        self.end_term(me);
    }

    /// Takes in the outcome of the write that was `sent` at that instant for the term with this token.
    pub fn lease_written(&mut self, me: usize, token: u64, sent: Instant, outcome: LeaseOutcome) {
        let now: Instant = self.clock(me);
        let candidate = self.candidate(me);
        candidate.is_woken = true;
        match (candidate.phase, outcome) {
            (_, _) if token == LATE_RELEASE => {}
            (Phase::Bidding(bid), outcome) if bid.sent == sent => self.bid_answered(me, bid, outcome),
            (Phase::Serving { bid, renewed, next_renewal }, outcome) if bid.token == token => match outcome {
                LeaseOutcome::Done(_) => {
                    candidate.phase = Phase::Serving { bid, renewed: renewed.max(sent), next_renewal };
                    let ends: &mut Option<Instant> = &mut self.processes[me].terms.lease_ends;
                    *ends = ends.map(|end| if now < end { end.max(sent + TIMING.end()) } else { end });
                }
                LeaseOutcome::Conflict(found) => candidate.election.observe(found, now),
                LeaseOutcome::Failed => {
                    let next_renewal: Instant = next_renewal.min(sent + TIMING.retry());
                    candidate.phase = Phase::Serving { bid, renewed, next_renewal };
                }
            },
            (Phase::Releasing { bid, since, .. }, outcome) if since <= sent => {
                match outcome {
                    LeaseOutcome::Done(lease) => candidate.election.observe(Some(lease), now),
                    LeaseOutcome::Conflict(found) => candidate.election.observe(found, now),
                    LeaseOutcome::Failed => return,
                }
                candidate.rest(bid, now);
            }
            _ => {}
        }
    }

    fn bid_answered(&mut self, me: usize, bid: Bid, outcome: LeaseOutcome) {
        let now: Instant = self.clock(me);
        let candidate = self.candidate(me);
        match outcome {
            LeaseOutcome::Done(lease) => {
                candidate.election.observe(Some(lease), now);
                candidate.election.failed_from = None;
                candidate.phase =
                    Phase::Serving { bid, renewed: bid.sent, next_renewal: bid.sent + TIMING.renew() };
                self.begin_term(me, bid.token, bid.lease, bid.sent + TIMING.end());
            }
            LeaseOutcome::Conflict(found) => {
                candidate.election.observe(found, now);
                if now < self.due(me) {
                    self.candidate(me).delays.reset();
                }
                self.candidate(me).retry_bid(bid);
            }
            LeaseOutcome::Failed => candidate.retry_bid(bid),
        }
    }
}
