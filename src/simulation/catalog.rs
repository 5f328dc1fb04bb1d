//! Connects each kind's real table to the mailboxes and to the ownership machine, as `entity/catalog.rs`,
//! `entity/identity.rs` and `ownership/outputs.rs` do.

use std::{mem, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    ENTITIES, KINDS, MILLISECOND, SECOND, SINGLETON, api::date, broken::BrokenRule, event::Event, kind_of,
    mailbox::Mailbox, member_index, network::Asker, world::World,
};
use crate::{
    entity::{
        successor,
        table::{Admission, Change, Source, Table},
    },
    host::Budgets,
    lifecycle::{Ownership, Right, Successor},
    membership::Standing,
    message::{Envelope, protocol::Code},
    ownership::{
        ClaimsSnapshot,
        control::{Control, PodName},
        effects::Effects,
        token::Tokens,
    },
};

pub enum Output {
    Send(usize, Control),
    Read(u64, String, PodName),
    ListRunners(u64),
    Write(Standing),
    Relist,
    /// The pacer has to wake the driver of this identity.
    Pace(usize),
}

pub struct Catalog {
    /// Each entry holds the number of its identity.
    pub table: Table<usize>,
    /// The number of the lease in the last permit.
    permit: Option<u64>,
    /// A start has found no lease or no token, and has to be woken by the next renewal.
    awaits_renewal: bool,
}

/// All that the ownership machine's decisions act on.
pub struct Host {
    /// By kind. The catalog of a kind that the member does not host never gets a permit.
    pub catalogs: [Catalog; KINDS.len()],
    /// The kinds that the member hosts, in the machine's order.
    hosted: Vec<usize>,
    pub mailboxes: [Option<Box<Mailbox>>; ENTITIES + 1],
    pub budgets: Arc<Budgets>,
    tokens: Arc<Tokens>,
    /// The number of the present lease. Leases with lower numbers are revoked.
    pub lease: u64,
    lease_ends: Instant,
    /// How long actors go on past their lease. It is zero unless that rule is broken on purpose.
    pub overrun: Duration,
    /// Whether the lease can run out. It can unless that rule is broken on purpose.
    pub can_lapse: bool,
    /// Whether drivers hear of changes in the cluster. They do unless that rule is broken on purpose.
    pub relays_changes: bool,
    /// The lease has come back or has been revoked, so suspended actors have to look again.
    pub has_lease_changed: bool,
    pub has_new_permit: bool,
    /// The kinds and the ended epochs whose last identities are gone.
    pub released: Vec<(usize, u64)>,
    pub outputs: Vec<Output>,
    pub now: Instant,
    reads: u64,
}

impl Host {
    pub fn new(hosted: Vec<usize>, tokens: Arc<Tokens>, now: Instant) -> Self {
        Self {
            catalogs: KINDS.map(|kind| Catalog {
                table: Table::new(kind),
                permit: None,
                awaits_renewal: false,
            }),
            hosted,
            mailboxes: Default::default(),
            budgets: Arc::default(),
            tokens,
            lease: 0,
            lease_ends: now,
            overrun: Duration::ZERO,
            can_lapse: true,
            relays_changes: true,
            has_lease_changed: false,
            has_new_permit: false,
            released: Vec::new(),
            outputs: Vec::new(),
            now,
            reads: 0,
        }
    }

    pub fn holds_lease(&self, now: Instant) -> bool {
        now < self.lease_ends
    }

    pub fn wake_all(&mut self) {
        self.mailboxes.iter_mut().flatten().for_each(|mailbox| mailbox.is_woken = true);
    }

    /// The claims, the view, the links or the lease have changed.
    pub fn note_cluster_change(&mut self) {
        for mailbox in self.mailboxes.iter_mut().flatten() {
            mailbox.is_woken |= self.relays_changes && mailbox.lifecycle.interests().cluster;
        }
    }

    pub fn begin_leave(&mut self) {
        self.catalogs.iter_mut().for_each(|catalog| catalog.table.is_leaving = true);
        for (identity, mailbox) in self.mailboxes[..ENTITIES].iter_mut().enumerate() {
            let Some(mailbox) = mailbox else { continue };
            mailbox.pause_if_quiet();
            self.outputs.extend(mailbox.awaits_pacer.then_some(Output::Pace(identity)));
        }
    }
}

impl Effects for Host {
    fn send<'a>(&mut self, to: impl Iterator<Item = &'a str>, message: &Control) {
        self.outputs.extend(to.map(|id| Output::Send(member_index(id), message.clone())));
    }

    fn read(&mut self, id: &str, pod: &PodName) -> u64 {
        self.reads += 1;
        self.outputs.push(Output::Read(self.reads, id.into(), pod.clone()));
        self.reads
    }

    fn list_runners(&mut self, run: u64) {
        self.outputs.push(Output::ListRunners(run));
    }

    fn write(&mut self, standing: &Standing) {
        self.outputs.push(Output::Write(standing.clone()));
    }

    fn relist(&mut self) {
        self.outputs.push(Output::Relist);
    }

    fn lease(&mut self, until: Instant) {
        let was_held: bool = self.holds_lease(self.now);
        let until: Instant =
            if was_held && !self.can_lapse { self.now + Duration::from_secs(1) } else { until };
        self.lease_ends = if self.now < until { until + self.overrun } else { until };
        let is_held: bool = self.holds_lease(self.now);
        self.has_lease_changed |= is_held && !was_held;
        for kind in 0..KINDS.len() {
            if is_held
                && (!was_held || self.tokens.can_issue())
                && mem::take(&mut self.catalogs[kind].awaits_renewal)
            {
                self.note_cluster_change();
            }
        }
    }

    fn revoke(&mut self) {
        self.lease += 1;
        self.lease_ends = self.now;
        self.has_lease_changed = true;
        self.mailboxes[..ENTITIES].iter_mut().flatten().for_each(|mailbox| mailbox.is_woken = true);
    }

    fn clear(&mut self, kind: usize, snapshot: &Arc<ClaimsSnapshot>, ended: Option<u64>) -> bool {
        let kind: usize = self.hosted[kind];
        let time: u64 = ended.map_or(0, |_| self.tokens.tick());
        let update = self.catalogs[kind].table.update(snapshot.clone(), ended, |entry, change| {
            let mailbox: &mut Mailbox = self.mailboxes[entry.value].as_mut().unwrap();
            mailbox.is_paused = true;
            mailbox.pause_if_quiet();
            self.outputs.extend(mailbox.awaits_pacer.then_some(Output::Pace(entry.value)));
            if change == Change::Lost {
                mailbox.stamp(time);
            }
        });
        self.catalogs[kind].permit = Some(self.lease);
        self.released.extend(update.released.into_iter().map(|epoch| (kind, epoch)));
        self.has_new_permit = true;
        self.note_cluster_change();
        update.is_held
    }
}

impl World {
    /// Queues a cast from the member `sender`, and returns the code of the answer.
    pub fn deliver_to_entity(&mut self, me: usize, identity: usize, cast: Envelope, sender: usize) -> Code {
        let now: Instant = self.clock(me);
        let name: &Arc<str> = &self.names[identity];
        let source =
            if cast.is_forwarded() { Source::EarlierOwner(&self.ids[sender]) } else { Source::Sender };
        let process = &mut self.processes[me];
        let is_open: bool = !process.situation.leaving && !process.has_killed_actors;
        let host: &mut Host = &mut process.host;
        let held_lease: Option<u64> = (host.holds_lease(now) && is_open).then_some(host.lease);
        let catalog: &mut Catalog = &mut host.catalogs[kind_of(identity)];
        match catalog.table.admit(name, source) {
            Admission::Existing(_) if host.mailboxes[identity].as_ref().map(|it| it.lease) == held_lease => {}
            Admission::New(vacancy) if held_lease.is_some() && catalog.permit == held_lease => {
                catalog.table.insert(name.clone(), vacancy, identity);
                host.mailboxes[identity] = Some(Mailbox::new(host.budgets.clone(), host.lease, now));
            }
            _ => return Code::NotHere,
        }
        self.mailbox(me, identity).push(cast)
    }

    pub fn entity_ownership(&mut self, me: usize, identity: usize) -> Ownership {
        let skips_release: bool = self.breaks(BrokenRule::OldOwnerIsNotAsked);
        let kind: usize = kind_of(identity);
        let name: &str = &self.names[identity];
        let process = &mut self.processes[me];
        let table: &mut Table<usize> = &mut process.host.catalogs[kind].table;
        let (mut right, changes) = table.right(name).unwrap();
        while skips_release && let Right::HeldBy(holder) = &right {
            table.released_by(name, changes, holder.clone());
            right = table.right(name).unwrap().0;
        }
        let leave_by: Option<Instant> = process.stop_by;
        if process.is_revoked(identity) {
            let right = Right::Lost { is_exclusive: false };
            return Ownership { right, changes, is_revoked: true, leave_by, ..Ownership::default() };
        }
        let has_lease: bool = process.host.holds_lease(process.clock(self.now));
        let has_token: bool = has_lease && process.host.tokens.can_issue();
        process.host.catalogs[kind].awaits_renewal |= !has_token;
        let topology = self.processes[me].view.topology();
        let successor: Successor = if matches!(right, Right::Lost { .. }) {
            successor::of_lost(topology, KINDS[kind], has_lease && self.linked_owner(me, identity).is_some())
        } else if leave_by.is_some() {
            successor::of_leaving(topology, KINDS[kind], &self.ids[me])
        } else {
            Successor::None
        };
        Ownership { right, changes, has_token, is_revoked: false, successor, leave_by }
    }

    /// The member to which the view of `me` sends the identity's messages.
    pub fn owner(&self, me: usize, identity: usize) -> Option<usize> {
        let process = &self.processes[me];
        let topology = process.view.topology();
        let owner = match identity {
            SINGLETON => topology.member(process.cached_lease.as_ref()?.holder.as_ref()?),
            _ => topology.owner(KINDS[kind_of(identity)], &self.names[identity]),
        };
        owner.map(|owner| member_index(owner.id()))
    }

    pub fn linked_owner(&self, me: usize, identity: usize) -> Option<usize> {
        self.owner(me, identity).filter(|owner| self.paths[me][*owner].link.is_some())
    }

    pub fn may_run(&self, me: usize, identity: usize, changes: u64) -> bool {
        self.processes[me].host.catalogs[kind_of(identity)].table.may_run(&self.names[identity], changes)
    }

    /// Returns the token for a new activation, if the entity may start.
    pub fn admit_entity(&self, me: usize, identity: usize, changes: u64) -> Option<u64> {
        if self.breaks(BrokenRule::RemovedMemberTakesHigherTokens) && self.api.has_removed(me, self.now) {
            return Some(
                date(self.now + 60 * SECOND).as_microsecond().unsigned_abs() + self.ledger.tally.activations,
            );
        }
        self.may_run(me, identity, changes).then(|| self.processes[me].host.tokens.issue())?
    }

    pub fn remove_entity(&mut self, me: usize, identity: usize) -> bool {
        let kind: usize = kind_of(identity);
        let host: &mut Host = &mut self.processes[me].host;
        let released: Option<u64> = host.catalogs[kind].table.remove(&self.names[identity]).unwrap().released;
        host.released.extend(released.map(|epoch| (kind, epoch)));
        for asker in host.mailboxes[identity].take().unwrap().askers {
            self.respond(me, asker, Code::Done);
        }
        true
    }

    /// Answers a peer once the identity has no entry here.
    pub fn answer_when_gone(&mut self, me: usize, identity: usize, asker: Asker) {
        let Some(mailbox) = &mut self.processes[me].host.mailboxes[identity] else {
            return self.respond(me, asker, Code::Done);
        };
        mailbox.askers.retain(|earlier| earlier.peer != asker.peer);
        mailbox.askers.push(asker);
        mailbox.is_woken = true;
    }

    pub fn released_by(&mut self, me: usize, identity: usize, changes: u64, holder: usize, clock: u64) {
        let host: &mut Host = &mut self.processes[me].host;
        host.tokens.pass_peer(clock).unwrap();
        let holder: Arc<str> = self.ids[holder].as_str().into();
        host.catalogs[kind_of(identity)].table.released_by(&self.names[identity], changes, holder);
        self.ledger.tally.single_releases += 1;
    }

    /// Schedules the work of the pacer, which spreads the stops of idle entities.
    pub fn pace(&mut self, me: usize, event: Event) {
        let delay = self.random.u64(..5 * MILLISECOND);
        self.schedule(self.now + delay, me, event);
    }
}
