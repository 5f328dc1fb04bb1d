//! The identities of one kind that this member has: running, waiting to start, or being handed over.
//!
//! The directory adds an identity only if the permit allows that. The identity then stays in this member's claim
//! until its entry is removed. An entry is *cleared* once every peer that might still have the identity has
//! released it. From then on, no other member can start the identity for as long as the entry exists.

mod entry;
mod kept;
mod salt;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio_util::sync::CancellationToken;

pub(super) use self::entry::Ownership;
use self::{entry::Entry, salt::Salt};
use super::{
    Factory, KindContext, broadcast,
    capacity::Capacity,
    letter::{Letter, Refused},
    mailbox::Mailbox,
    pacing::{self, Quiet},
    protocol::Code,
    reply_to::ReplyTo,
};
use crate::{
    membership::{ImpossibleNumber, placement},
    ownership::{Host, OwnershipHandle, Permit},
    runtime::LocalLease,
};

const ENTITY_LIMIT: usize = 1_000_000;

pub(crate) struct Directory {
    pub(super) context: Arc<KindContext>,
    pub(super) factory: Box<Factory>,
    pub(super) capacity: Option<Capacity>,
    pub(super) killed: CancellationToken,
    pub(super) running: AtomicUsize,
    pub(super) permit_changed: Notify,
    /// Limits how many casts to all active entities are under way at once.
    pub(super) broadcasts: Arc<Semaphore>,
    /// The identities that always run. `review_kept` is notified when one of them may need an entry.
    kept: BTreeSet<Arc<str>>,
    review_kept: Notify,
    ownership: OwnershipHandle,
    table: Mutex<Table>,
    emptied: Notify,
}

#[derive(Default)]
struct Table {
    entries: HashMap<Arc<str>, Entry, Salt>,
    permit: Option<Permit>,
    /// For each ended epoch, how many of its identities still have an entry here.
    held: BTreeMap<u64, usize>,
    /// The member is leaving, and owns nothing whatever the permit says.
    is_draining: bool,
    /// How many entries have ever been created.
    created: u64,
}

/// What is left to do for a letter that has been queued, once no lock is held.
pub(super) enum Accepted {
    Nothing,
    Feed(Arc<Mailbox>),
    /// The letter's identity is new here, and needs a driver.
    Drive(Arc<Mailbox>, LocalLease),
}

impl Accepted {
    pub fn of(mailbox: &Arc<Mailbox>, is_free: bool) -> Self {
        if is_free { Self::Feed(mailbox.clone()) } else { Self::Nothing }
    }
}

/// What an identity with no activation needs next.
pub(super) enum Step {
    /// Nothing. The identity's entry has been removed.
    Gone,
    /// Nothing yet, but the entry stays for a while so that its failures are remembered.
    Linger,
    HandOver,
    Ask(Arc<str>),
    Wait,
    Start,
}

/// What an identity that this member owns needs while no message waits for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// Nothing: the identity is here only to have its messages handled.
    Messages,
    /// The identity keeps its entry, so that its failures are remembered.
    Entry,
    Actor,
}

impl Directory {
    pub fn new(
        context: Arc<KindContext>,
        factory: Box<Factory>,
        kept: BTreeSet<Arc<str>>,
        ownership: OwnershipHandle,
    ) -> Self {
        Self {
            factory,
            capacity: context.settings.max_active.map(Capacity::new),
            killed: context.member.shutdown.stopped.child_token(),
            running: AtomicUsize::new(0),
            permit_changed: Notify::new(),
            broadcasts: Arc::new(Semaphore::new(broadcast::CONCURRENT)),
            kept,
            review_kept: Notify::new(),
            ownership,
            table: Mutex::default(),
            emptied: Notify::new(),
            context,
        }
    }

    /// Queues a letter from the member `sender`.
    pub(super) fn accept(&self, identity: &str, letter: Letter, sender: &str) -> Result<Accepted, Refused> {
        let table = &mut *self.table.lock();
        let Table { entries, permit, .. } = &*table;
        let entry = entries.get(identity);
        // A cast that an earlier owner forwards keeps its order only if we are still waiting for that owner.
        let is_sent_on = letter.envelope.stamp.is_some() && letter.call().is_none();
        let holders = |key: u64| {
            let holders = permit.as_ref()?.holders(key)?;
            (!is_sent_on || holders.iter().any(|holder| **holder == *sender)).then_some(holders)
        };
        if let Some(entry) = entry {
            let is_ours = !entry.ownership.is_lost && entry.lease.was_held(letter.envelope.arrived);
            if !is_ours || if entry.is_cleared { is_sent_on } else { holders(entry.key).is_none() } {
                return Err(Refused(Code::NotHere, letter));
            }
            return entry.mailbox.push(letter).map(|is_free| Accepted::of(&entry.mailbox, is_free));
        }

        let key = placement::key(self.context.settings.name, identity);
        let Some((lease, holders)) = self.lease_for_new(table).zip(holders(key)) else {
            return Err(Refused(Code::NotHere, letter));
        };
        if entries.len() >= ENTITY_LIMIT {
            return Err(Refused(Code::Overloaded, letter));
        }
        let mailbox = Mailbox::new(self.context.clone(), identity.into());
        mailbox.push(letter)?;
        table.insert(key, &mailbox, &lease, holders.is_empty());
        Ok(Accepted::Drive(mailbox, lease))
    }

    /// The lease for a new entry. `None` while no identity may be added.
    fn lease_for_new(&self, table: &Table) -> Option<LocalLease> {
        let is_open = !self.context.member.shutdown.is_ending() && !self.killed.is_cancelled();
        table.permit.as_ref().map(|permit| permit.lease.clone()).filter(|lease| is_open && lease.is_held())
    }

    pub(super) fn mailbox(&self, identity: &str) -> Option<Arc<Mailbox>> {
        self.table.lock().entries.get(identity).map(|entry| entry.mailbox.clone())
    }

    pub(super) fn mailboxes(&self) -> Vec<Arc<Mailbox>> {
        self.table.lock().entries.values().map(|entry| entry.mailbox.clone()).collect()
    }

    pub(super) fn ownership(&self, identity: &str) -> Ownership {
        self.table.lock().entries.get(identity).map(|entry| entry.ownership).unwrap_or_default()
    }

    pub(super) fn next_step(&self, identity: &str, need: Need) -> (Step, Ownership) {
        let table = &mut *self.table.lock();
        let Some(entry) = table.entries.get_mut(identity) else { return (Step::Gone, Ownership::default()) };
        let ownership = entry.ownership;
        let is_ours = !entry.ownership.is_lost;
        let step = if entry.mailbox.is_empty() && (need == Need::Messages || !is_ours) {
            self.remove(table, identity);
            Step::Gone
        } else if !is_ours {
            Step::HandOver
        } else if entry.mailbox.is_empty() && need == Need::Entry {
            Step::Linger
        } else if entry.is_cleared {
            Step::Start
        } else if let Some(holders) = table.permit.as_ref().and_then(|permit| permit.holders(entry.key)) {
            let unasked = holders.into_iter().find(|holder| !entry.released_by.contains(holder));
            entry.is_cleared = unasked.is_none();
            unasked.map_or(Step::Start, Step::Ask)
        } else {
            Step::Wait
        };
        (step, ownership)
    }

    /// Returns whether the identity is gone from this member.
    pub(super) fn remove_if_empty(&self, identity: &str) -> bool {
        matches!(self.next_step(identity, Need::Messages).0, Step::Gone)
    }

    /// Resumes the mailbox of a cleared identity, unless its ownership has changed. Returns whether the mailbox
    /// resumed.
    pub(super) fn resume(&self, identity: &str, ownership: Ownership) -> bool {
        let table = self.table.lock();
        let entry =
            table.entries.get(identity).filter(|entry| entry.is_cleared && entry.ownership == ownership);
        entry.inspect(|entry| entry.mailbox.resume()).is_some()
    }

    /// A new fencing token. `None` if the tokens have reached their ceiling, until the member's witnesses have
    /// heard of a higher ceiling.
    pub(super) fn issue_token(&self) -> Option<u64> {
        self.table.lock().permit.as_ref()?.tokens.issue()
    }

    /// Records a peer's answer that it no longer has the identity. `ownership` is the identity's ownership at the
    /// time when the peer was asked.
    ///
    /// An answer with an impossible clock is refused.
    pub(super) fn released_by(
        &self,
        identity: &str,
        ownership: Ownership,
        peer: Arc<str>,
        clock: u64,
    ) -> Result<(), ImpossibleNumber> {
        let Table { entries, permit, .. } = &mut *self.table.lock();
        if let Some((entry, permit)) = entries.get_mut(identity).zip(permit.as_ref())
            && entry.ownership == ownership
        {
            permit.tokens.pass_peer(clock)?;
            entry.released_by.push(peer);
        }
        Ok(())
    }

    /// Answers a peer once the identity has no entry here.
    pub(super) fn answer_when_gone(&self, identity: &str, asker: ReplyTo) {
        let table = &mut *self.table.lock();
        let Some(entry) = table.entries.get_mut(identity) else { return table.answer(asker) };
        if entry.mailbox.awaited_by(&asker.chain) {
            return asker.respond(Code::Cycle, Vec::new());
        }
        let peer = |reply_to: &ReplyTo| reply_to.link().map(|link| link.peer.clone());
        entry.askers.retain(|earlier| peer(earlier) != peer(&asker));
        entry.askers.push(asker);
        entry.mailbox.wake();
    }

    fn remove(&self, table: &mut Table, identity: &str) {
        let Some(entry) = table.entries.remove(identity) else { return };
        entry.askers.into_iter().for_each(|asker| table.answer(asker));
        self.let_go(&mut table.held, entry.holds);
        if self.keeps(identity) {
            self.review_kept.notify_one();
        }
        if table.entries.is_empty() {
            self.emptied.notify_waiters();
        }
    }

    fn let_go(&self, held: &mut BTreeMap<u64, usize>, epoch: Option<u64>) {
        let Some((epoch, count)) = epoch.and_then(|epoch| Some((epoch, held.get_mut(&epoch)?))) else {
            return;
        };
        *count -= 1;
        if *count == 0 {
            held.remove(&epoch);
            self.ownership.release(self.kind(), epoch);
        }
    }

    /// Once the member is leaving or evicted, hands over every identity and waits until all are gone.
    pub async fn drain(&self) {
        {
            let table = &mut *self.table.lock();
            let time = table.permit.as_ref().map_or(0, |permit| permit.tokens.tick());
            table.is_draining = true;
            self.wake_in_turn(table.entries.values_mut().filter_map(|entry| entry.displace(time)).collect());
        }
        loop {
            let emptied = self.emptied.notified();
            if self.table.lock().entries.is_empty() {
                return;
            }
            emptied.await;
        }
    }

    fn wake_in_turn(&self, mailboxes: Vec<Quiet>) {
        if !mailboxes.is_empty() {
            self.context.member.shutdown.spawn(pacing::wake(mailboxes));
        }
    }

    /// Kills every entity, and starts no more.
    pub fn kill(&self) {
        if !self.killed.is_cancelled() {
            self.context.member.killed.fetch_add(self.running.load(Relaxed), Relaxed);
            self.killed.cancel();
        }
    }
}

impl Table {
    fn insert(&mut self, key: u64, mailbox: &Arc<Mailbox>, lease: &LocalLease, is_cleared: bool) {
        self.created += 1;
        let entry = Entry::new(self.created, key, mailbox.clone(), lease.clone(), is_cleared);
        self.entries.insert(mailbox.identity.clone(), entry);
    }

    /// The answer carries our clock, so that the asker's token is above every token that we have issued.
    fn answer(&self, asker: ReplyTo) {
        let clock = self.permit.as_ref().map_or(0, |permit| permit.tokens.clock());
        asker.respond(Code::Done, clock.to_be_bytes().to_vec());
    }
}

impl Host for Directory {
    fn kind(&self) -> &'static str {
        self.context.settings.name
    }

    fn permit(&self, permit: Permit, ended: Option<u64>) -> bool {
        let Table { entries, permit: place, held, is_draining, .. } = &mut *self.table.lock();
        let permit = place.insert(permit);
        self.permit_changed.notify_waiters();
        self.review_kept.notify_one();
        let Some(epoch) = ended else { return false };
        let time: u64 = permit.tokens.tick();
        let mut quiet: Vec<Quiet> = Vec::new();
        for entry in entries.values_mut() {
            match (permit.owns(entry.key), entry.holds) {
                (false, None) => {
                    quiet.extend(entry.displace(time));
                    entry.holds = Some(epoch);
                    *held.entry(epoch).or_default() += 1;
                }
                (true, Some(_)) if !*is_draining => {
                    quiet.extend(entry.regain());
                    self.let_go(held, entry.holds.take());
                }
                _ => {}
            }
        }
        self.wake_in_turn(quiet);
        held.contains_key(&epoch)
    }
}
