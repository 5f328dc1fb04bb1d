//! This member's runs, and the writes of its standing.
//!
//! A **run** is a stretch of time in which the member may have actors. A run begins with a write, and never resumes
//! once it is over. Each write has a new generation. A run outlives a write only if its lease still holds when the
//! API server answers the write, under the old standing as well as the new. The reason is that until then the old
//! witnesses could have declared the member.

use tokio::time::Instant;

use super::{
    effects::Effects,
    lease::{Lease, OwnReads},
    peers::Peers,
    roll_call::RollCall,
    timing::{HASTE, Timing},
    token::Tokens,
};
use crate::membership::{Aside, Standing};

pub(super) struct Run {
    /// The generation in which the run began.
    pub id: u64,
    pub lease: Lease,
    /// Whether the run may start actors. For that, the view has to show the run's first write.
    pub begun: bool,
    pub roll_call: RollCall,
    /// Since when the run's actors have been stopping in haste, because of a fault or an eviction.
    pub hurried: Option<Instant>,
}

pub(super) struct Runs {
    /// The last standing that the API server has confirmed.
    pub written: Standing,
    /// The write that is in doubt.
    pub writing: Option<Standing>,
    pub current: Option<Run>,
    /// A run whose actors have been killed and are not yet gone, and until when to wait for them.
    ending: Option<(u64, Instant)>,
    /// The last run that is over.
    pub stopped: u64,
}

/// What a member writes when it joins.
pub(crate) fn first_standing() -> Standing {
    Standing { generation: 1, aside: Some(Aside::Starting), ..Standing::default() }
}

impl Runs {
    pub fn new() -> Self {
        Self { written: first_standing(), writing: None, current: None, ending: None, stopped: 0 }
    }

    /// The same writes, with every run that they name ended. The caller must have revoked the lease.
    pub fn ended(&self, timing: Timing, now: Instant) -> Self {
        let last: u64 = self.standings().map(|standing| standing.run).fold(self.id(), u64::max);
        Self {
            written: self.written.clone(),
            writing: self.writing.clone(),
            current: None,
            ending: (last > self.stopped).then(|| (last, now + timing.lease())),
            stopped: self.stopped,
        }
    }

    /// The run that may still have actors, whether it is current or ending. 0 if there is no such run.
    pub fn id(&self) -> u64 {
        self.current.as_ref().map(|run| run.id).or(self.ending.map(|(id, _)| id)).unwrap_or(0)
    }

    /// The standings that our pod may have now: the last confirmed write, and the write in doubt.
    pub fn standings(&self) -> impl Iterator<Item = &Standing> {
        std::iter::once(&self.written).chain(&self.writing)
    }

    /// Works out the current run's lease and its ceiling for tokens again, and applies both.
    pub fn renew(
        &mut self,
        peers: &Peers,
        reads: &OwnReads,
        tokens: &Tokens,
        timing: Timing,
        now: Instant,
        effects: &mut impl Effects,
    ) {
        let Some(Run { id, lease, hurried, .. }) = &mut self.current else { return };
        let standings = [Some(&self.written), self.writing.as_ref()].into_iter().flatten();
        lease.renew(standings.filter(|standing| standing.run == *id), peers, reads, timing, now);
        // A run that stops in haste issues no more tokens. Its member may have been removed and may hear its
        // successor's clock, and its tokens must not rise above the successor's.
        tokens.set_ceiling(if hurried.is_some() { 0 } else { lease.ceiling });
        effects.lease(hurried.map_or(lease.until, |since| lease.until.min(since + HASTE)));
    }

    /// Notes a write that is about to be sent, which may begin a run. Call `renew` before sending the write.
    pub fn prepare(&mut self, standing: Standing, timing: Timing, now: Instant) {
        if standing.run == standing.generation {
            self.current = Some(Run {
                id: standing.run,
                lease: Lease::new(timing, now),
                begun: false,
                roll_call: RollCall::new(now),
                hurried: None,
            });
        }
        self.writing = Some(standing);
    }

    /// Notes that the API server has confirmed the write. Call `renew` first. Returns false if the current run does
    /// not outlive the write.
    pub fn confirm(&mut self, now: Instant) -> bool {
        self.written = self.writing.take().unwrap_or_else(|| self.written.clone());
        self.current.as_ref().is_none_or(|run| run.lease.lapsed.is_none() && now < run.lease.witnessed_until)
    }

    /// Ends the current run, and kills the actors that it still has.
    pub fn end(&mut self, timing: Timing, now: Instant, effects: &mut impl Effects) {
        if let Some(run) = self.current.take() {
            self.ending = Some((run.id, now + timing.lease()));
            effects.revoke();
        }
    }

    /// Counts an ended run as over once its actors are gone, which is when `busy` is false. The wait has a deadline,
    /// because an actor that blocks its thread may never go.
    pub fn finish(&mut self, busy: bool, now: Instant) {
        if let Some((id, _)) = self.ending.take_if(|(_, deadline)| !busy || *deadline <= now) {
            self.stopped = id;
        }
    }
}
