//! Connects this member's entities to the mesh and to the view.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{
    sync::Semaphore,
    time::{Instant, MissedTickBehavior, interval, timeout},
};

use super::{
    Door, Shelf,
    envelope::{Head, Note, Status},
    isolation::Isolation,
};
use crate::{
    Event,
    mesh::{Gateway, Link, TICK, wire},
    provider::Provider,
};

/// Calls and casts of one member that may be under way at once.
const CALL_LIMIT: u32 = 8192;

pub(crate) struct Entities {
    pub(super) provider: Arc<Provider>,
    pub(super) me: String,
    pub(super) calls: Semaphore,
    shelves: Vec<Arc<Shelf>>,
    /// By whether it is a singleton, and by kind.
    doors: Vec<(bool, &'static str, Box<dyn Door>)>,
    /// Each peer's link, or since when it has had none.
    links: Mutex<BTreeMap<String, Result<Arc<Link>, Instant>>>,
    /// When a peer last said that this member has left.
    disowned: Mutex<Option<Instant>>,
}

impl Entities {
    pub fn start(
        provider: Arc<Provider>,
        me: String,
        shelves: Vec<Arc<Shelf>>,
        doors: Vec<(bool, &'static str, Box<dyn Door>)>,
    ) -> Arc<Self> {
        let calls = Semaphore::new(CALL_LIMIT as usize);
        let entities = Arc::new(Self {
            provider,
            me,
            calls,
            shelves,
            doors,
            links: Mutex::default(),
            disowned: Mutex::default(),
        });
        let kept = entities.clone();
        entities.provider.supervisor.keep("entities", move || kept.clone().run());
        entities
    }

    pub(super) fn door(&self, singleton: bool, kind: &str) -> Option<&dyn Door> {
        self.doors.iter().find(|door| (door.0, door.1) == (singleton, kind)).map(|door| &*door.2)
    }

    pub(super) fn link(&self, peer: &str) -> Result<Arc<Link>, Instant> {
        self.links.lock().get(peer).cloned().unwrap_or_else(|| Err(Instant::now()))
    }

    /// Once the member is leaving or evicted, stops every entity and waits for them.
    pub async fn drain(&self) {
        let topology = self.provider.hub.topology();
        self.shelves
            .iter()
            .for_each(|shelf| shelf.observe(&topology, self.provider.life.evicted.is_cancelled()));
        for shelf in &self.shelves {
            shelf.emptied().await;
        }
    }

    /// Ends a drain that has run out of time.
    pub async fn kill(&self) {
        self.shelves.iter().for_each(|shelf| shelf.kill());
        // An actor that blocks its thread cannot be waited for.
        let _ = timeout(TICK, self.drain()).await;
    }

    /// Lets this member's own calls finish, and refuses new ones.
    pub async fn finish_calls(&self) {
        let all = self.calls.acquire_many(CALL_LIMIT).await;
        self.calls.close();
        drop(all);
    }

    async fn run(self: Arc<Self>) {
        let (hub, mut isolation, mut was_isolated) = (&self.provider.hub, Isolation::default(), false);
        let (mut events, mut tick) = (hub.events(), interval(TICK));
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut event = tokio::select! {
                biased;
                _ = tick.tick() => None,
                Some(event) = events.recv() => Some(event),
            };
            while let Some(next) = event {
                if let Event::Left(member, reason) = next
                    && reason.is_final()
                {
                    self.shelves.iter().for_each(|shelf| shelf.ended(member.id()));
                }
                event = futures::FutureExt::now_or_never(events.recv()).flatten();
            }

            let (topology, now) = (hub.topology(), Instant::now());
            let (mut peers, mut lost): (usize, usize) = (0, 0);
            let mut links = self.links.lock();
            links.retain(|id, link| link.is_ok() || topology.member(id).is_some());
            for member in topology.members().filter(|member| member.id() != self.me) {
                peers += 1;
                lost += usize::from(links.entry(member.id().into()).or_insert(Err(now)).is_err());
            }
            drop(links);
            if self.shelves.is_empty() {
                continue;
            }

            // Peers that lag too may keep their links, so one that knows better counts for all, until
            // the API server has had its say.
            let confirmed = hub.confirmed();
            if self.disowned.lock().is_some_and(|at| confirmed <= at) {
                (peers, lost) = (peers.max(1), peers.max(1));
            }
            let verdict = isolation.judge(peers, lost, confirmed, now);
            if verdict.probe && !self.provider.life.is_ending() {
                self.provider.refresh.send_replace(());
            }
            if verdict.isolated && !was_isolated {
                tracing::warn!(
                    peers,
                    lost,
                    "cut off from the API server and from most peers; stopping all entities"
                );
            }
            was_isolated = verdict.isolated;
            self.shelves.iter().for_each(|shelf| shelf.observe(&topology, verdict.isolated));
        }
    }
}

impl Gateway for Entities {
    fn linked(&self, link: &Arc<Link>) {
        self.links.lock().insert(link.peer.clone(), Ok(link.clone()));
        self.shelves.iter().for_each(|shelf| shelf.linked(link));
    }

    fn unlinked(&self, link: &Arc<Link>, farewell: bool) {
        self.links.lock().insert(link.peer.clone(), Err(Instant::now()));
        self.shelves.iter().for_each(|shelf| shelf.unlinked(link, farewell));
    }

    fn disowned(&self) {
        *self.disowned.lock() = Some(Instant::now());
    }

    fn request(&self, link: &Arc<Link>, id: u64, body: Bytes) {
        let Some((head, message)) = Head::decode(&body) else {
            return link.respond(id, Status::BadMessage as u8, b"the request is malformed");
        };
        match self.door(head.singleton, head.kind) {
            Some(door) => door.enter(head.identity, message, head.wants_reply, link, id),
            None => link.respond(id, Status::NoSuchKind as u8, &[]),
        }
    }

    fn note(&self, link: &Arc<Link>, body: Bytes) {
        // A note that cannot be read is of a later version.
        let Ok(note) = wire::decode::<Note>(&body) else { return };
        let (Note::Claim { kind, number, .. } | Note::Heard { kind, number }) = &note;
        let answer =
            matches!(note, Note::Claim { .. }).then(|| Note::Heard { kind: kind.clone(), number: *number });
        if let Some(shelf) = self.shelves.iter().find(|shelf| shelf.kind == kind) {
            shelf.hear(link, note);
        }
        if let Some(Ok(answer)) = answer.as_ref().map(wire::encode) {
            link.note(&answer);
        }
    }
}
