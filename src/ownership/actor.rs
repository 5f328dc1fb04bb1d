//! The actor that feeds the [`Ownership`] machine, and carries out what it decides.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;
use tokio::{
    sync::{Mutex, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore, mpsc},
    time::{Instant, MissedTickBehavior, interval},
};
use tokio_util::sync::CancellationToken;

use super::{
    Host, Permit,
    claims::Claims,
    control::Control,
    machine::{Effects, Ownership, Situation},
    timing::{PAUSE_LIMIT, TICK},
};
use crate::{
    Event, Events,
    mesh::{Link, LinkEvent, Links, Service, wire},
    provider::TopologyHandle,
    runtime::{Lifecycle, LocalLease, Supervisor},
    time::after,
};

/// The bytes of control messages that may wait for the actor. Past it, the sender's link is cut.
const INBOX_LIMIT: usize = 64 << 20;
/// What a waiting message costs besides its bytes.
const OVERHEAD: usize = 128;
/// The rules are applied once for this many messages at the most.
const BATCH: usize = 256;

enum Message {
    Link(LinkEvent),
    Frame(Arc<Link>, Control, OwnedSemaphorePermit),
    Released(&'static str, u64),
}

#[derive(Clone)]
pub(crate) struct OwnershipHandle {
    inbox: mpsc::UnboundedSender<Message>,
    room: Arc<Semaphore>,
}

/// The actor's end of an [`OwnershipHandle`].
pub(crate) struct Inbox(mpsc::UnboundedReceiver<Message>);

impl OwnershipHandle {
    pub fn new() -> (Self, Inbox) {
        let (inbox, receiver) = mpsc::unbounded_channel();
        (Self { inbox, room: Arc::new(Semaphore::new(INBOX_LIMIT)) }, Inbox(receiver))
    }

    /// Says that the last activation of an ended epoch has stopped.
    pub fn release(&self, kind: &'static str, epoch: u64) {
        let _ = self.inbox.send(Message::Released(kind, epoch));
    }
}

impl Service for OwnershipHandle {
    fn tags(&self) -> &'static [u8] {
        &[wire::CONTROL]
    }

    fn receive(&self, link: &Arc<Link>, _: u8, body: Bytes) {
        // A message that cannot be read is of a later version.
        let Ok(message) = wire::decode(&body) else { return };
        match self.room.clone().try_acquire_many_owned((body.len() + OVERHEAD) as u32) {
            Ok(room) => drop(self.inbox.send(Message::Frame(link.clone(), message, room))),
            Err(_) => link.cut(),
        }
    }

    fn notify(&self, event: &LinkEvent) {
        let _ = self.inbox.send(Message::Link(event.clone()));
    }
}

pub(crate) struct OwnershipActor {
    machine: Ownership,
    inbox: Inbox,
    events: Events,
    lifecycle: Lifecycle,
    outputs: Outputs,
}

struct Outputs {
    hosts: Vec<Arc<dyn Host>>,
    links: Links,
    topology: TopologyHandle,
    lease: LocalLease,
    hurry: CancellationToken,
}

impl OwnershipActor {
    pub fn start(
        me: &str,
        inbox: Inbox,
        hosts: Vec<Arc<dyn Host>>,
        links: Links,
        topology: TopologyHandle,
        supervisor: &Supervisor,
    ) {
        let (lease, hurry) = (LocalLease::until(after(PAUSE_LIMIT)), CancellationToken::new());
        let actor = Self {
            machine: Ownership::new(me, hosts.iter().map(|host| host.kind())),
            inbox,
            events: topology.events(),
            lifecycle: supervisor.lifecycle.clone(),
            outputs: Outputs { hosts, links, topology, lease, hurry },
        };
        supervisor.keep_durable("ownership", Arc::new(Mutex::new(actor)), Self::run);
    }

    async fn run(mut this: OwnedMutexGuard<Self>) {
        let (this, mut tick, mut ending) = (&mut *this, interval(TICK), false);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut messages: Vec<Message> = Vec::new();
        loop {
            tokio::select! {
                biased;
                _ = tick.tick() => {}
                () = this.lifecycle.ending(), if !ending => ending = true,
                Some(event) = this.events.recv() => this.observe(&event),
                1.. = this.inbox.0.recv_many(&mut messages, BATCH) => {}
            }
            while let Some(Some(event)) = this.events.recv().now_or_never() {
                this.observe(&event);
            }
            messages.drain(..).for_each(|message| this.handle(message));
            this.advance();
        }
    }

    fn observe(&mut self, event: &Event) {
        if let Event::Left(member, reason) = event
            && reason.is_final()
        {
            self.machine.ended(member.id());
        }
    }

    fn handle(&mut self, message: Message) {
        let now = Instant::now();
        match message {
            Message::Link(LinkEvent::Linked(link)) => {
                self.machine.linked(&link.peer, now).iter().for_each(|message| send([&link], message));
            }
            Message::Link(LinkEvent::Unlinked { peer, farewell }) => {
                self.machine.unlinked(&peer, farewell, now)
            }
            Message::Link(LinkEvent::Disowned) => self.machine.disowned(now),
            Message::Frame(link, ..) if link.is_replaced() => {}
            Message::Frame(link, message, _room) => {
                if let Some(answer) = self.machine.receive(&link.peer, message, now) {
                    send([&link], &answer);
                }
            }
            Message::Released(kind, epoch) => self.machine.released(kind, epoch),
        }
    }

    fn advance(&mut self) {
        let snapshot = self.outputs.topology.snapshot();
        let situation = Situation {
            topology: &snapshot.topology,
            confirmed: snapshot.confirmed,
            leaving: self.lifecycle.leaving.is_cancelled(),
            evicted: self.lifecycle.evicted.is_cancelled(),
        };
        self.machine.advance(&situation, Instant::now(), &mut self.outputs);
    }
}

impl Effects for Outputs {
    fn broadcast(&mut self, message: &Control) {
        send(&self.links.all(), message);
    }

    fn probe(&mut self) {
        self.topology.refresh();
    }

    fn extend_lease(&mut self, until: Instant) -> bool {
        let in_time = self.lease.extend(until);
        if !in_time {
            self.lease = LocalLease::until(until);
        }
        in_time
    }

    fn hurry(&mut self) {
        std::mem::take(&mut self.hurry).cancel();
    }

    fn permit(&mut self, kind: usize, claims: &Claims, ended: Option<u64>) -> bool {
        let permit = Permit { claims: claims.clone(), lease: self.lease.clone(), hurry: self.hurry.clone() };
        self.hosts[kind].permit(permit, ended)
    }
}

fn send<'a>(links: impl IntoIterator<Item = &'a Arc<Link>>, message: &Control) {
    if let Ok(body) = wire::encode(message) {
        links.into_iter().for_each(|link| link.send(wire::CONTROL, &[&body]));
    }
}
