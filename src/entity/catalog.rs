//! The identities of one kind that this member has: running, waiting to start, or being handed over.
//!
//! The catalog puts a lock round the [`Table`], and connects the table to the mailboxes and to the ownership actor.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::{
    broadcast, identity,
    pacing::{Pacer, Quiet},
    table::{Admission, Change, Entry, Removed, Source, Table, Vacancy},
};
use crate::{
    host::{Factory, KindContext, Mailbox, Route},
    message::{
        CallId, Envelope, Refused, ReplyTo,
        protocol::{Addressee, Code, Head},
    },
    ownership::{Host, OwnershipHandle, Permit},
    runtime::LocalLease,
};

const ENTITY_LIMIT: usize = 1_000_000;

pub(crate) struct Catalog {
    pub(super) context: Arc<KindContext>,
    pub(super) factory: Box<Factory>,
    pub(super) contents: Mutex<Contents>,
    pub(super) pacer: Pacer,
    /// Limits how many casts to all active entities are under way at once.
    pub(super) broadcasts: Arc<Semaphore>,
    /// The identities that always run. `review_kept` is notified when one of them may need an entry.
    pub(super) kept: BTreeSet<Arc<str>>,
    pub(super) review_kept: Notify,
    pub(super) running: AtomicUsize,
    /// How many entities were killed since the leave began.
    pub(super) killed: AtomicUsize,
    /// A start has found no lease or no token, and has to be woken by the next renewal.
    pub(super) awaits_renewal: AtomicBool,
    ownership: OwnershipHandle,
    emptied: Notify,
}

pub(super) struct Contents {
    pub table: Table<Resident>,
    pub permit: Option<Permit>,
    /// The member has finished its work, and adds no identity any more.
    is_closed: bool,
    /// The lease of the newest entry. A task waits for its revocation.
    watched_lease: Option<LocalLease>,
}

/// An identity that this member has.
pub(super) struct Resident {
    pub mailbox: Arc<Mailbox>,
    lease: LocalLease,
    /// The peers that wait to hear that this member no longer has the identity.
    askers: Vec<ReplyTo>,
}

impl Catalog {
    pub fn new(
        context: Arc<KindContext>,
        factory: Box<Factory>,
        kept: BTreeSet<Arc<str>>,
        ownership: OwnershipHandle,
    ) -> Self {
        Self {
            factory,
            contents: Mutex::new(Contents {
                table: Table::new(context.settings.name),
                permit: None,
                is_closed: false,
                watched_lease: None,
            }),
            pacer: Pacer::start(&context.member.shutdown),
            broadcasts: Arc::new(Semaphore::new(broadcast::CONCURRENT)),
            kept,
            review_kept: Notify::new(),
            running: AtomicUsize::new(0),
            killed: AtomicUsize::new(0),
            awaits_renewal: AtomicBool::new(false),
            ownership,
            emptied: Notify::new(),
            context,
        }
    }

    /// Queues an envelope. Returns the mailbox if it has to be fed.
    fn accept(
        self: &Arc<Self>,
        identity: &str,
        envelope: Envelope,
        source: Source<'_>,
    ) -> Result<Option<Arc<Mailbox>>, Refused> {
        let contents = &mut *self.contents.lock();
        match contents.table.admit(identity, source) {
            Admission::Existing(resident) if resident.lease.was_held(envelope.metadata.arrived) => {
                Ok(resident.mailbox.push(envelope)?.then(|| resident.mailbox.clone()))
            }
            Admission::New(_)
                if contents.table.len() >= ENTITY_LIMIT || !self.context.admits_start(&envelope) =>
            {
                Err(Refused(Code::Overloaded, envelope))
            }
            Admission::New(vacancy) => {
                let Some(lease) = self.lease_for_new(contents) else {
                    return Err(Refused(Code::NotHere, envelope));
                };
                let mailbox: Arc<Mailbox> = self.new_mailbox(identity.into());
                mailbox.push(envelope)?;
                self.add(contents, vacancy, mailbox, lease);
                Ok(None)
            }
            Admission::Existing(_) | Admission::Refused => Err(Refused(Code::NotHere, envelope)),
        }
    }

    /// Starts an entity whose activation on its earlier owner had a subscription.
    fn restart(self: &Arc<Self>, identity: &str) -> Code {
        let contents = &mut *self.contents.lock();
        match (contents.table.admit(identity, Source::Actor), self.lease_for_new(contents)) {
            (Admission::Existing(resident), _) if resident.lease.is_held() => {
                resident.mailbox.request_restart()
            }
            (Admission::New(_), _) if contents.table.len() >= ENTITY_LIMIT => return Code::Overloaded,
            (Admission::New(vacancy), Some(lease)) => {
                let mailbox: Arc<Mailbox> = self.new_mailbox(identity.into());
                mailbox.request_restart();
                self.add(contents, vacancy, mailbox, lease);
            }
            _ => return Code::NotHere,
        }
        Code::Done
    }

    /// The lease for a new entry. `None` while no identity may be added.
    pub(super) fn lease_for_new(&self, contents: &Contents) -> Option<LocalLease> {
        let lease: &LocalLease = &contents.permit.as_ref()?.lease;
        (!contents.is_closed && lease.is_held()).then(|| lease.clone())
    }

    pub(super) fn new_mailbox(&self, identity: Arc<str>) -> Arc<Mailbox> {
        let always_runs: bool = self.kept.contains(&identity);
        Mailbox::new(self.context.clone(), identity, always_runs)
    }

    /// Adds an entry, and spawns its driver.
    pub(super) fn add(
        self: &Arc<Self>,
        contents: &mut Contents,
        vacancy: Vacancy,
        mailbox: Arc<Mailbox>,
        lease: LocalLease,
    ) {
        let resident = Resident { mailbox: mailbox.clone(), lease: lease.clone(), askers: Vec::new() };
        contents.table.insert(mailbox.identity.clone(), vacancy, resident);
        if !contents.watched_lease.as_ref().is_some_and(|watched| watched.is_same(&lease)) {
            self.wake_all_when_revoked(contents.watched_lease.insert(lease.clone()).clone());
        }
        identity::spawn_driver(self.clone(), mailbox, lease);
    }

    /// One task waits for all entities, because a wait in each driver would cost every idle entity memory.
    fn wake_all_when_revoked(self: &Arc<Self>, lease: LocalLease) {
        let catalog: Arc<Self> = self.clone();
        self.context.member.shutdown.tasks.spawn(async move {
            catalog.context.member.killed.run_until_cancelled(lease.revoked()).await;
            catalog.mailboxes().iter().for_each(|mailbox| mailbox.wake());
        });
    }

    pub(super) fn mailboxes(&self) -> Vec<Arc<Mailbox>> {
        self.contents.lock().table.entries().map(|entry| entry.value.mailbox.clone()).collect()
    }

    /// Answers a peer once the identity has no entry here.
    fn answer_when_gone(&self, identity: &str, asker: ReplyTo) {
        let contents = &mut *self.contents.lock();
        let Some(resident) = contents.table.get_mut(identity) else { return contents.answer(asker) };
        if resident.mailbox.awaited_by(&asker.chain) {
            return asker.respond(Code::Cycle, Vec::new());
        }
        let peer = |reply_to: &ReplyTo| reply_to.link().map(|link| link.peer.clone());
        resident.askers.retain(|earlier| peer(earlier) != peer(&asker));
        resident.askers.push(asker);
        // The driver may still be waiting for its turn to stop the entity.
        resident.mailbox.wake();
    }

    /// Returns whether the identity is gone from this member.
    pub(super) fn remove_if_empty(&self, mailbox: &Mailbox) -> bool {
        let contents = &mut *self.contents.lock();
        if !mailbox.is_empty() {
            return false;
        }
        if let Some(Removed { value, released }) = contents.table.remove(&mailbox.identity) {
            value.askers.into_iter().for_each(|asker| contents.answer(asker));
            released.into_iter().for_each(|epoch| self.ownership.release(self.kind(), epoch));
        }
        if mailbox.always_runs {
            self.review_kept.notify_one();
        }
        if contents.table.is_empty() {
            self.emptied.notify_waiters();
        }
        true
    }

    /// Has every entity stop once it has no work left here. Set `Shutdown::stop_by` first.
    pub fn begin_leave(&self) {
        let table = &mut self.contents.lock().table;
        table.is_leaving = true;
        let quiet = table.entries().filter(|entry| entry.value.mailbox.pause_if_quiet());
        self.pacer.wake_in_turn(quiet.map(Quiet::of).collect());
    }

    /// Adds no identity from now on.
    pub fn close(&self) {
        self.contents.lock().is_closed = true;
    }

    pub fn is_empty(&self) -> bool {
        self.contents.lock().table.is_empty()
    }

    pub async fn until_empty(&self) {
        loop {
            let emptied = self.emptied.notified();
            if self.is_empty() {
                return;
            }
            emptied.await;
        }
    }

    /// Call this just before all actors are killed. The leave does not wait for all drivers to count their entities.
    pub fn count_running_as_killed(&self) {
        self.killed.fetch_add(self.running.load(Relaxed), Relaxed);
    }

    /// How many entities were killed since the leave began.
    pub fn killed(&self) -> usize {
        self.killed.load(Relaxed)
    }
}

impl Contents {
    /// The answer carries our clock, so that the asker's token is above every token that we have issued.
    fn answer(&self, asker: ReplyTo) {
        let clock: u64 = self.permit.as_ref().map_or(0, |permit| permit.tokens.clock());
        asker.respond(Code::Done, clock.to_be_bytes().to_vec());
    }
}

impl Quiet {
    fn of(entry: &Entry<Resident>) -> Self {
        Self { serial: entry.serial, mailbox: entry.value.mailbox.clone() }
    }
}

impl Route for Arc<Catalog> {
    fn context(&self) -> &KindContext {
        &self.context
    }

    fn deliver(&self, head: &Head<'_>, envelope: Envelope, sender: &str) -> Result<(), Refused> {
        let source: Source<'_> = if envelope.is_forwarded() {
            Source::EarlierOwner(sender)
        } else if envelope.metadata.is_from_actor {
            Source::Actor
        } else {
            Source::Sender
        };
        self.accept(head.identity, envelope, source)?.inspect(|mailbox| mailbox.feed());
        Ok(())
    }

    fn withdraw(&self, identity: &str, call: CallId, is_abandoned: bool) {
        let mailbox = self.contents.lock().table.get(identity).map(|resident| resident.mailbox.clone());
        mailbox.inspect(|mailbox| mailbox.withdraw(call, is_abandoned));
    }

    fn serve(&self, head: &Head<'_>, message: &[u8], reply_to: ReplyTo) {
        match head.to {
            Addressee::ActiveEntities => broadcast::start(self, message, &head.headers, reply_to),
            Addressee::Release => self.answer_when_gone(head.identity, reply_to),
            Addressee::Restart => reply_to.respond(self.restart(head.identity), Vec::new()),
            _ => reply_to.respond(Code::Unsupported, Vec::new()),
        }
    }
}

impl Host for Catalog {
    fn kind(&self) -> &'static str {
        self.context.settings.name
    }

    fn permit(&self, permit: Permit, ended: Option<u64>) -> bool {
        let contents = &mut *self.contents.lock();
        let time: u64 = ended.map_or(0, |_| permit.tokens.tick());
        let mut quiet: Vec<Quiet> = Vec::new();
        let update = contents.table.update(permit.snapshot.clone(), ended, |entry, change| {
            let mailbox: &Mailbox = &entry.value.mailbox;
            quiet.extend(mailbox.pause_quietly().then(|| Quiet::of(entry)));
            if change == Change::Lost {
                mailbox.stamp(time);
            }
        });
        contents.permit = Some(permit);
        update.released.into_iter().for_each(|epoch| self.ownership.release(self.kind(), epoch));
        self.pacer.wake_in_turn(quiet);
        self.context.member.cluster_changed.notify_waiters();
        self.review_kept.notify_one();
        update.is_held
    }

    fn lease_renewed(&self) {
        if self.awaits_renewal.swap(false, Relaxed) {
            self.context.member.cluster_changed.notify_waiters();
            self.review_kept.notify_one();
        }
    }
}
