//! The running entities of one kind.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use ractor::Actor;
use tokio::{
    sync::{Notify, oneshot},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    Inlet, Kind, Mailbox, Request,
    claims::Claims,
    envelope::{Note, Status},
};
use crate::{
    Topology,
    kubernetes::after,
    membership::placement,
    mesh::{Link, wire},
    provider::{
        Provider,
        guard::{Gate, Load, Running},
    },
};

/// A process that was paused for longer may have been taken over from, and ends its entities.
const PAUSE_LIMIT: Duration = Duration::from_secs(5);
/// What an entity gets to stop in when this member is cut off or evicted.
const HASTE: Duration = Duration::from_secs(1);
const ENTITY_LIMIT: usize = 1_000_000;

pub(crate) struct Shelf {
    pub(super) kind: &'static str,
    idle: Duration,
    provider: Arc<Provider>,
    state: Mutex<State>,
    emptied: Notify,
}

struct State {
    slots: BTreeMap<Arc<str>, Slot>,
    claims: Claims,
    links: BTreeMap<String, Arc<Link>>,
    /// Shared by the entities that were started since this member last had to stop them all.
    gate: Gate,
    fence: CancellationToken,
}

struct Slot {
    key: u64,
    mailbox: Mailbox,
    used: Instant,
    /// `None` once the entity has been told to stop.
    stop: Option<oneshot::Sender<()>>,
    /// The era whose claim has to stand until this entity has stopped.
    holds: Option<u64>,
}

impl Shelf {
    /// `make` returns `None` if it failed.
    pub fn open<M, R, A>(
        provider: Arc<Provider>,
        me: &str,
        kind: Kind<M, R>,
        make: impl Fn(&str) -> Option<(A, A::Arguments)> + Send + Sync + 'static,
    ) -> (Arc<Self>, Inlet<M, R>)
    where
        A: Actor<Msg: From<Request<M, R>>>,
    {
        let state = Mutex::new(State {
            slots: BTreeMap::new(),
            claims: Claims::new(kind.name(), me.into()),
            links: BTreeMap::new(),
            gate: Gate::until(after(PAUSE_LIMIT)),
            fence: CancellationToken::new(),
        });
        let shelf =
            Arc::new(Self { kind: kind.name(), idle: kind.idle, provider, state, emptied: Notify::new() });
        let inner = shelf.clone();
        let deliver = move |identity: &str, request: &mut Option<Request<M, R>>| {
            let state = &mut *inner.state.lock();
            let slot = match state.slots.get_mut(identity) {
                _ if !state.gate.is_open() => return Err(Status::NotHere),
                Some(slot) if slot.stop.is_none() => return Err(Status::NotHere),
                Some(slot) => slot,
                None => inner.activate(state, identity, &make)?,
            };
            slot.used = Instant::now();
            slot.mailbox.put::<A::Msg, M, R>(request)
        };
        (shelf, Inlet(Box::new(deliver)))
    }

    fn activate<'a, A: Actor>(
        self: &Arc<Self>,
        state: &'a mut State,
        identity: &str,
        make: impl Fn(&str) -> Option<(A, A::Arguments)>,
    ) -> Result<&'a mut Slot, Status> {
        let (key, now) = (placement::key(self.kind, identity), Instant::now());
        if !state.claims.may_start(key, now) || self.provider.life.stopped.is_cancelled() {
            return Err(Status::NotHere);
        } else if state.slots.len() >= ENTITY_LIMIT {
            return Err(Status::Overloaded);
        }
        let (actor, load): (_, Arc<Load>) = (make(identity).ok_or(Status::Dropped)?, Arc::default());
        let (actor, running) =
            Running::start(actor, state.gate.clone(), load.clone()).map_err(|_| Status::Dropped)?;
        let (identity, (stop, stopped)): (Arc<str>, _) = (identity.into(), oneshot::channel());
        self.provider.life.tasks.spawn(self.clone().keep(
            identity.clone(),
            running,
            stopped,
            state.fence.clone(),
        ));
        self.gauge().increment(1);
        metrics::counter!("ractor_kube_activations_total", "cluster" => self.provider.cluster.clone(), "kind" => self.kind)
            .increment(1);
        let mailbox = Mailbox { actor: actor.get_cell(), load };
        Ok(state.slots.entry(identity).or_insert(Slot {
            key,
            mailbox,
            used: now,
            stop: Some(stop),
            holds: None,
        }))
    }

    /// Supervises one entity. If it fails, the next message starts it anew.
    async fn keep(
        self: Arc<Self>,
        identity: Arc<str>,
        mut running: Running,
        stop: oneshot::Receiver<()>,
        fence: CancellationToken,
    ) {
        let orderly = async {
            tokio::select! {
                biased;
                () = running.ended() => return,
                _ = stop => {}
                () = self.until_idle(&identity) => {}
            }
            running.stop(self.provider.settings.stop_timeout).await;
        };
        tokio::select! {
            biased;
            () = self.provider.life.stopped.cancelled() => {}
            () = orderly => {}
            () = async { fence.cancelled().await; sleep(HASTE).await } => {}
        }
        running.kill().await;

        let state = &mut *self.state.lock();
        if state
            .slots
            .remove(&identity)
            .and_then(|slot| slot.holds)
            .is_some_and(|era| state.claims.release(era))
        {
            self.review(state);
        }
        if state.slots.is_empty() {
            self.emptied.notify_waiters();
        }
        self.gauge().decrement(1);
    }

    async fn until_idle(&self, identity: &str) {
        let mut due = after(self.idle);
        loop {
            sleep_until(due).await;
            let mut state = self.state.lock();
            let Some(slot) = state.slots.get_mut(identity) else { return };
            due = match self.idle.checked_sub(slot.used.elapsed()).filter(|left| !left.is_zero()) {
                Some(left) => after(left),
                None if slot.mailbox.load.load(Relaxed) > 0 => after(self.idle.max(HASTE)),
                None => return drop(slot.stop.take()),
            };
        }
    }

    /// Stops the entities that are no longer ours. `fenced` stops all of them, and in haste.
    pub(super) fn observe(&self, topology: &Topology, fenced: bool) {
        let state = &mut *self.state.lock();
        let paused = !state.gate.extend(after(PAUSE_LIMIT));
        if paused {
            tracing::warn!(kind = self.kind, "this process was paused for too long; ending its entities");
            state.gate = Gate::until(after(PAUSE_LIMIT));
        }
        if paused || fenced {
            std::mem::take(&mut state.fence).cancel();
        }
        let active = !(paused || fenced || self.provider.life.is_ending());
        if let Some(era) = state.claims.observe(topology, active, Instant::now()) {
            let moved =
                state.slots.values_mut().filter(|slot| slot.holds.is_none() && !state.claims.owns(slot.key));
            let count = moved.fold(0, |count, slot| {
                (slot.stop, slot.holds) = (None, Some(era));
                count + 1
            });
            state.claims.hold(era, count);
        }
        self.review(state);
    }

    pub(super) fn kill(&self) {
        self.state.lock().slots.values().for_each(|slot| slot.mailbox.actor.kill());
    }

    pub(super) async fn emptied(&self) {
        loop {
            let emptied = self.emptied.notified();
            if self.state.lock().slots.is_empty() {
                return;
            }
            emptied.await;
        }
    }

    pub(super) fn linked(&self, link: &Arc<Link>) {
        let state = &mut *self.state.lock();
        state.claims.linked(&link.peer, Instant::now());
        state.links.insert(link.peer.clone(), link.clone());
        link.note(&self.claim(state));
    }

    pub(super) fn unlinked(&self, link: &Link, farewell: bool) {
        let state = &mut *self.state.lock();
        state.links.remove(&link.peer);
        state.claims.unlinked(&link.peer, farewell, Instant::now());
        self.review(state);
    }

    pub(super) fn ended(&self, id: &str) {
        self.state.lock().claims.ended(id);
    }

    /// Notes from a link that has since been replaced are out of date.
    pub(super) fn hear(&self, link: &Arc<Link>, note: Note) {
        let state = &mut *self.state.lock();
        if state.links.get(&link.peer).is_some_and(|current| Arc::ptr_eq(current, link)) {
            match note {
                Note::Claim { claim, .. } => state.claims.claimed_by(&link.peer, claim, Instant::now()),
                Note::Heard { number, .. } => state.claims.heard_by(&link.peer, number, Instant::now()),
            }
        }
    }

    fn review(&self, state: &mut State) {
        if state.claims.review(Instant::now()) {
            let claim = self.claim(state);
            state.links.values().for_each(|link| link.note(&claim));
        }
    }

    fn claim(&self, state: &State) -> Vec<u8> {
        let (number, claim) = state.claims.claim();
        wire::encode(&Note::Claim { kind: self.kind.into(), number, claim }).unwrap_or_default()
    }

    fn gauge(&self) -> metrics::Gauge {
        metrics::gauge!("ractor_kube_entities", "cluster" => self.provider.cluster.clone(), "kind" => self.kind)
    }
}
