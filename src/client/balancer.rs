//! Chooses the host for a job.
//!
//! The caller offers the job to the host that has the fewest of this member's jobs. That host takes the job only if
//! a worker is free, and otherwise answers with its load. After a few such answers, the caller queues the job on
//! the host with the lowest load. So other members' jobs count too, and no load is sent while there are no jobs.
//!
//! A host may give a queued job back, and name a host that has a free worker. The job then goes straight there.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::failure::Failure;
use crate::{
    Member,
    message::{
        CallErrorKind::*,
        protocol::{Addressee, Load},
    },
    placement,
};

/// How many hosts get an offer. More offers would cost round trips, and would rarely find a shorter queue.
const OFFERS: usize = 3;
/// A host that has no working worker does not count towards `OFFERS`, but it counts towards this limit.
const MOST_OFFERS: usize = 16;

/// This member's jobs, by the hash of their kind and their host.
#[derive(Default)]
pub(super) struct Outstanding(Mutex<BTreeMap<u64, Tally>>);

#[derive(Default)]
struct Tally {
    /// The jobs that are on the host, or that were offered to the host and are still looking for a place.
    jobs: usize,
    /// How many jobs have been sent to wait in the host's queue.
    queued: u64,
}

/// The search for a host for one job.
pub(super) struct Search<'a> {
    outstanding: &'a Outstanding,
    /// The keys under which the job is counted, each with the value of `Tally::queued` at the time of the offer.
    counted: Vec<(u64, u64)>,
    /// The hosts that have refused the job. A host that refused because it was busy has its load here.
    refusals: BTreeMap<String, Option<Load>>,
    /// At least one refusal may be temporary.
    has_hope: bool,
    /// The host to which the job was last redirected, until that host has answered.
    redirect: Option<String>,
    /// A redirection has failed. The job stays where it is queued next, so that it does not go back and forth.
    stays: bool,
}

impl<'a> Search<'a> {
    pub fn new(outstanding: &'a Outstanding) -> Self {
        Self {
            outstanding,
            counted: Vec::new(),
            refusals: BTreeMap::new(),
            has_hope: false,
            redirect: None,
            stays: false,
        }
    }

    /// The next host to try, and which of its workers the job is for.
    pub fn choose<'m>(
        &mut self,
        kind: &str,
        hosts: impl Iterator<Item = &'m Member>,
    ) -> Option<(Member, Addressee)> {
        let mut untried: Vec<&Member> = Vec::new();
        let mut busy: Vec<(&Member, Load)> = Vec::new();
        for host in hosts {
            match self.refusals.get(host.id()) {
                None => untried.push(host),
                Some(load) => busy.extend(load.map(|load| (host, load))),
            }
        }
        fastrand::shuffle(&mut untried);
        let key = |host: &Member| placement::key(kind, host.id());
        let mut tallies = self.outstanding.0.lock();
        // Add the jobs that we have queued on the host since it reported its load. Otherwise a whole burst would go
        // to the host that was least busy before the burst.
        let present_load = |(host, load): &&(&Member, Load)| {
            let then = self.counted.iter().find(|(counted, _)| *counted == key(host));
            let since = then.and_then(|(key, queued)| Some(tallies.get(key)?.queued - queued));
            let jobs: u64 = u64::from(load.jobs) + since.unwrap_or(0);
            (load.workers == 0, (jobs << 16) / u64::from(load.workers.max(1)))
        };
        let own_jobs = |host: &&&Member| tallies.get(&key(host)).map(|tally| tally.jobs);
        let working: usize = busy.iter().filter(|(_, load)| load.workers > 0).count();
        let may_offer: bool = working < OFFERS && busy.len() < MOST_OFFERS;
        let redirected = untried.iter().find(|host| Some(host.id()) == self.redirect.as_deref());
        let (host, is_offer) = match (redirected, untried.iter().filter(|_| may_offer).min_by_key(own_jobs)) {
            (Some(host), _) => (*host, false),
            (None, Some(host)) => (*host, untried.len() + busy.len() > 1),
            (None, None) => (busy.iter().min_by_key(present_load)?.0, false),
        };
        let tally = tallies.entry(key(host)).or_default();
        tally.jobs += 1;
        tally.queued += u64::from(!is_offer);
        let counted = (key(host), tally.queued);
        drop(tallies);
        if !is_offer {
            self.uncount();
        }
        self.counted.push(counted);
        let queued_for: Addressee = if self.stays { Addressee::Worker } else { Addressee::AnyWorker };
        Some((host.clone(), if is_offer { Addressee::FreeWorker } else { queued_for }))
    }

    /// Notes a failure. Returns whether another host may do better.
    pub fn refused(&mut self, host: &Member, failure: &Failure) -> bool {
        let was_redirected: bool = std::mem::replace(&mut self.redirect, failure.redirect.clone()).is_some();
        if self.redirect.is_some() {
            self.restart();
            return true;
        }
        self.stays |= was_redirected;
        let is_of_host = matches!(
            failure.kind,
            NoHost | Unreachable | Overloaded | Undecodable | UnknownMessage | Unsupported
        );
        // A host's load counts only the first time. Otherwise a host that keeps reporting its load would be asked
        // forever.
        let load = failure.load.filter(|_| !self.refusals.contains_key(host.id()));
        self.refusals.insert(host.id().into(), load);
        self.has_hope |= failure.transient;
        !failure.delivered && (is_of_host || failure.transient)
    }

    /// Starts the search again. Returns whether a host that has refused may accept the job after a wait.
    pub fn restart(&mut self) -> bool {
        self.uncount();
        self.refusals.clear();
        std::mem::take(&mut self.has_hope)
    }

    fn uncount(&mut self) {
        let mut tallies = self.outstanding.0.lock();
        for (key, _) in self.counted.drain(..) {
            if let Some(Tally { jobs: jobs @ 2.., queued }) = tallies.remove(&key) {
                tallies.insert(key, Tally { jobs: jobs - 1, queued });
            }
        }
    }
}

impl Drop for Search<'_> {
    fn drop(&mut self) {
        self.uncount();
    }
}
