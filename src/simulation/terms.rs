//! The singleton's mailbox from term to term, as `singleton/callable.rs` keeps it.

use tokio::time::Instant;

use super::{
    SINGLETON, Time,
    broken::BrokenRule,
    driver::Pending,
    event::Question,
    mailbox::Mailbox,
    network::{Asker, Waiter},
    world::World,
};
use crate::{
    lifecycle::{Ownership, Right, Successor},
    message::{Envelope, protocol::Code},
    singleton::succession::{COLLECTION_TIMEOUT, has_missed_term, takes_forwarded},
};

#[derive(Default)]
pub struct Terms {
    pub term: Option<Term>,
    /// When the local lease of the last term runs out. `None` once that lease is revoked.
    pub lease_ends: Option<Instant>,
    changes: u64,
    pub last_token: u64,
    /// The token of our last term before a term that we have missed.
    overtaken: Option<u64>,
    /// The holder of the next term, which waits for our casts.
    next_holder: Option<Asker>,
}

pub struct Term {
    /// The peers that may still have casts from earlier terms, and until when to wait for them.
    pub unasked: Vec<usize>,
    collect_by: Time,
    /// The candidate wants the term to end.
    pub is_ending: bool,
    /// The member is leaving and no other member takes the waiting casts, so this term handles them.
    pub is_last: bool,
}

impl Term {
    fn may_start_actor(&self) -> bool {
        self.unasked.is_empty() && (self.is_last || !self.is_ending)
    }
}

impl World {
    /// Wakes the singleton's driver and its candidate, as each change of the terms does.
    pub fn note_change_of_terms(&mut self, me: usize) {
        let process = &mut self.processes[me];
        process.host.mailboxes[SINGLETON].iter_mut().for_each(|mailbox| mailbox.is_woken = true);
        process.wake_candidate();
    }

    pub fn begin_term(&mut self, me: usize, token: u64, lease: u64, lease_ends: Instant) {
        self.log(|| format!("m{me:02} begins the term {token}"));
        self.ledger.tally.terms += 1;
        self.drop_if_overtaken(me, token);
        let unasked = (0..self.processes.len()).filter(|peer| self.paths[me][*peer].link.is_some()).collect();
        let now: Instant = self.clock(me);
        let process = &mut self.processes[me];
        let collect_by: Time = process.when(now + COLLECTION_TIMEOUT);
        process.terms = Terms {
            term: Some(Term { unasked, collect_by, is_ending: false, is_last: false }),
            lease_ends: Some(lease_ends),
            changes: process.terms.changes + 1,
            last_token: token,
            overtaken: process.terms.overtaken,
            next_holder: None,
        };
        let host = &mut process.host;
        host.mailboxes[SINGLETON].get_or_insert_with(|| Mailbox::new(host.budgets.clone(), 0, now)).lease =
            lease;
        self.note_change_of_terms(me);
    }

    pub fn end_term(&mut self, me: usize) {
        let terms: &mut Terms = &mut self.processes[me].terms;
        if terms.term.take().is_some() {
            terms.changes += 1;
            let token: u64 = terms.last_token;
            let mailbox = self.mailbox(me, SINGLETON);
            mailbox.pause();
            mailbox.stamp(token);
        }
        self.note_change_of_terms(me);
    }

    fn drop_if_overtaken(&mut self, me: usize, token: u64) {
        let minds: bool = !self.breaks(BrokenRule::MissedTermsAreIgnored);
        let process = &mut self.processes[me];
        if let Some(mailbox) = &mut process.host.mailboxes[SINGLETON]
            && minds
            && has_missed_term(process.terms.last_token, token)
        {
            process.terms.overtaken = Some(process.terms.last_token);
            let casts: Vec<Envelope> = mailbox.queue.take(usize::MAX, |_| true);
            self.report_dead_letters(me, casts);
        }
    }

    /// Gives up the casts from before a missed term that have come back into the mailbox.
    pub fn discard_overtaken(&mut self, me: usize) {
        if let Some(token) = self.processes[me].terms.overtaken {
            let casts: Vec<Envelope> = self.mailbox(me, SINGLETON).queue.take_stamped_by(token);
            self.report_dead_letters(me, casts);
        }
    }

    /// Queues a cast from the member `sender`, and returns the code of the answer.
    pub fn deliver_to_singleton(
        &mut self,
        me: usize,
        cast: Envelope,
        sender: usize,
        last_term: Option<u64>,
    ) -> Code {
        let process = &self.processes[me];
        let term: Option<&Term> = process.terms.term.as_ref().filter(|_| process.holds(SINGLETON, self.now));
        let follows: bool = takes_forwarded(process.terms.last_token, last_term)
            || self.breaks(BrokenRule::MissedTermsAreIgnored);
        let accepts = |term: &Term| {
            if cast.is_forwarded() { follows && term.unasked.contains(&sender) } else { !term.is_ending }
        };
        let is_stopping: bool = process.actor(SINGLETON).is_some() && process.holds(SINGLETON, self.now);
        let waits_here: bool = is_stopping && !cast.is_forwarded() && !term.is_some_and(|term| term.is_last);
        if waits_here || term.is_some_and(accepts) {
            self.mailbox(me, SINGLETON).push(cast)
        } else {
            Code::NotHere
        }
    }

    /// Answers the holder of a new term, once our casts have been forwarded to that holder.
    pub fn answer_next_holder(&mut self, me: usize, token: u64, holder: Asker) {
        let process = &mut self.processes[me];
        if process.host.mailboxes[SINGLETON].is_none() || token <= process.terms.last_token {
            return self.respond(me, holder, Code::Done);
        }
        if let Some(earlier) = process.terms.next_holder.replace(holder) {
            self.respond(me, earlier, Code::NoReply);
        }
        self.drop_if_overtaken(me, token);
        self.note_change_of_terms(me);
    }

    pub fn next_holder(&self, me: usize) -> Option<usize> {
        self.processes[me].terms.next_holder.filter(|holder| self.can_respond(me, *holder)).map(|it| it.peer)
    }

    pub fn singleton_ownership(&self, me: usize) -> Ownership {
        let process = &self.processes[me];
        let is_killed: bool = process.has_killed_actors;
        let term: Option<&Term> = process.terms.term.as_ref().filter(|_| !is_killed);
        let right: Right = match term.map(|term| term.unasked.last()) {
            Some(Some(peer)) => Right::HeldBy(self.ids[*peer].as_str().into()),
            Some(None) => Right::Granted,
            None => Right::Lost { is_exclusive: false },
        };
        let successor: Successor = if term.is_some() || is_killed || process.situation.evicted {
            Successor::None
        } else if self.next_holder(me).is_some() {
            Successor::Reachable
        } else if process.outlook().has_only_older_successors() {
            Successor::None
        } else {
            Successor::Expected
        };
        Ownership {
            right,
            changes: process.terms.changes,
            has_token: term.is_some_and(Term::may_start_actor),
            is_revoked: is_killed || (process.actor(SINGLETON).is_some() && process.is_revoked(SINGLETON)),
            successor,
            leave_by: process.stop_by.filter(|_| term.is_none_or(|term| term.is_last)),
        }
    }

    pub fn admit_singleton(&mut self, me: usize) -> Option<u64> {
        let terms: &mut Terms = &mut self.processes[me].terms;
        terms.overtaken = None;
        terms.term.as_ref().filter(|term| term.may_start_actor()).map(|_| terms.last_token)
    }

    pub fn remove_singleton(&mut self, me: usize) -> bool {
        let process = &self.processes[me];
        if process.terms.term.as_ref().is_some_and(|term| !term.is_last && !process.has_killed_actors) {
            return false;
        }
        self.end_term(me);
        self.processes[me].host.mailboxes[SINGLETON] = None;
        self.processes[me].terms.overtaken = None;
        if let Some(holder) = self.processes[me].terms.next_holder.take() {
            self.respond(me, holder, Code::Done);
        }
        true
    }

    /// Asks a peer for its casts from earlier terms. A peer that does not answer is not asked again.
    pub fn collect_from(&mut self, me: usize, peer: usize, changes: u64) {
        let terms: &Terms = &self.processes[me].terms;
        let collect_by: Time = terms.term.as_ref().unwrap().collect_by;
        let id: Option<u64> =
            self.ask(me, peer, Waiter::Driver, SINGLETON, Question::NextTerm(terms.last_token));
        let until: Time = if id.is_some() { collect_by } else { self.now };
        self.await_until(me, SINGLETON, Pending::Collection { peer, changes, id, until }, until);
    }

    pub fn collected_from(&mut self, me: usize, peer: usize, changes: u64) {
        let terms: &mut Terms = &mut self.processes[me].terms;
        if let Some(term) = terms.term.as_mut().filter(|_| terms.changes == changes) {
            term.unasked.retain(|other| *other != peer);
        }
        self.note_change_of_terms(me);
    }
}
