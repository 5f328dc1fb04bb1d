//! Delivers stored messages to workers and to other actors that are not durable, at least once.
//!
//! A relay *takes* a ready message by making the message timed for a few seconds, calls the receiver, and removes the message
//! when the receiver has replied. While the call lasts, the relay keeps putting that time off. So if the relay's member
//! dies, the message becomes ready again by itself.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    convert::Infallible,
    mem,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::{FutureExt, future::join_all};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    task::JoinSet,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::TaskTracker;

use super::{Courier, attempt::Attempt, body::Body};
use crate::{
    CallErrorKind::{OutcomeUnknown, Undecodable, UnknownMessage},
    client::Failure,
    message::{Receiver, Role, protocol::Head},
    store::{Key, Message, Move, Page, Progress, Stage},
};

/// How long a message stays taken, and how often that time is put off.
const TAKEN_FOR: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(5);
/// How long a receiver may take to reply.
const CALL_TIMEOUT: Duration = Duration::from_secs(3600);
/// How many calls a member has under way to the workers of one kind, and to any other receiver.
const WORKERS_WIDTH: usize = 256;
const ACTOR_WIDTH: usize = 8;
/// The bytes of the messages that a member has taken for one kind. Each message counts as at least `LEAST_COST`.
const BUDGET: usize = 128 << 20;
const LEAST_COST: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Relays {
    /// The receivers that have a relay, which is notified when there may be more messages.
    running: Mutex<BTreeMap<Key, Arc<Notify>>>,
    /// By kind.
    budgets: Mutex<BTreeMap<String, Arc<Semaphore>>>,
    /// The takes and the deliveries that are under way.
    tasks: TaskTracker,
}

impl Courier {
    /// Starts the receiver's relay, or tells the running relay to look again.
    pub(super) fn relay(self: &Arc<Self>, key: Key, receiver: Receiver) {
        match self.relays.running.lock().entry(key) {
            Entry::Occupied(relay) => relay.get().notify_one(),
            Entry::Vacant(entry) => {
                let noticed: Arc<Notify> = entry.insert(Arc::default()).clone();
                self.shutdown.spawn(self.clone().run_relay(key, Arc::new(receiver), noticed));
            }
        }
    }

    /// Waits for the deliveries that their receivers have begun, so that a leave does not repeat them.
    pub async fn finish_deliveries(&self, deadline: Instant) {
        self.relays.tasks.close();
        let _ = timeout_at(deadline, self.relays.tasks.wait()).await;
    }

    async fn run_relay(self: Arc<Self>, key: Key, receiver: Arc<Receiver>, noticed: Arc<Notify>) {
        let width: usize = if receiver.role == Role::Worker { WORKERS_WIDTH } else { ACTOR_WIDTH };
        let mut calls: JoinSet<()> = JoinSet::new();
        let mut has_more: bool = true;
        loop {
            while calls.try_join_next().is_some() {}
            if has_more && calls.len() <= width * 3 / 4 {
                has_more = self.take_messages(key, &receiver, width - calls.len(), &mut calls).await;
            } else if calls.is_empty() {
                let mut running = self.relays.running.lock();
                has_more = noticed.notified().now_or_never().is_some();
                if !has_more {
                    running.remove(&key);
                    return;
                }
            } else {
                tokio::select! {
                    biased;
                    _ = calls.join_next() => {}
                    () = noticed.notified() => has_more = true,
                }
            }
        }
    }

    /// Takes up to `room` messages, and begins their deliveries. Returns whether more messages may be due.
    async fn take_messages(
        self: &Arc<Self>,
        key: Key,
        receiver: &Arc<Receiver>,
        room: usize,
        calls: &mut JoinSet<()>,
    ) -> bool {
        let Page { messages, has_more } = self.storage.pages.ask(key).await;
        if self.shutdown.is_ending() || !self.storage.is_admitted() {
            return false;
        }
        let now: SystemTime = self.storage.now();
        let count: usize = messages.len();
        let budget: Arc<Semaphore> = self
            .relays
            .budgets
            .lock()
            .entry(receiver.kind.clone())
            .or_insert_with(|| Arc::new(Semaphore::new(BUDGET)))
            .clone();
        // Half of the budget is for first deliveries, so that receivers which hang leave room for the others.
        let mut is_first: bool = calls.is_empty();
        let reserve = |message: Message| {
            let has_room: bool = mem::take(&mut is_first) || budget.available_permits() > BUDGET / 2;
            let cost = message.body.len().max(LEAST_COST) as u32;
            Some((message, has_room.then(|| budget.clone().try_acquire_many_owned(cost).ok())??))
        };
        let due = messages.into_iter().take_while(|message| message.progress.not_before <= now);
        let due: Vec<(Message, OwnedSemaphorePermit)> = due.take(room).map_while(reserve).collect();
        let has_more: bool = if due.len() == count { has_more } else { due.len() == room };
        let _taking = self.relays.tasks.token();
        let taken: Vec<bool> =
            join_all(due.iter().map(|(message, _)| self.storage.moves.ask(self.hold(message, Stage::Ready))))
                .await;
        for ((message, permit), _) in due.into_iter().zip(taken).filter(|(_, is_taken)| *is_taken) {
            calls.spawn(self.relays.tasks.track_future(self.clone().deliver(
                receiver.clone(),
                message,
                permit,
            )));
        }
        has_more
    }

    fn hold(&self, Message { place, progress, .. }: &Message, from: Stage) -> Move {
        let not_before: SystemTime = self.storage.now() + TAKEN_FOR;
        let held = Progress { stage: Stage::Timed, not_before, attempts: progress.attempts, error: None };
        Move { place: *place, from, to: Some(held) }
    }

    async fn keep_holding(&self, message: &Message) -> Infallible {
        loop {
            sleep(RENEWAL).await;
            self.move_taken(self.hold(message, Stage::Timed)).await;
        }
    }

    /// After an outage of the store, a scan may have made the message ready again.
    async fn move_taken(&self, change: Move) {
        if !self.storage.moves.ask(change.clone()).await {
            self.storage.moves.ask(Move { from: Stage::Ready, ..change }).await;
        }
    }

    async fn deliver(
        self: Arc<Self>,
        receiver: Arc<Receiver>,
        message: Message,
        _permit: OwnedSemaphorePermit,
    ) {
        let outcome: Result<(), Failure> = tokio::select! {
            biased;
            outcome = self.call(&receiver, &message) => outcome,
            never = self.keep_holding(&message) => match never {},
        };
        let attempt = Attempt { place: message.place, earlier: message.progress.attempts, blocks: false };
        let now: SystemTime = self.storage.now();
        let to: Option<Progress> = outcome.err().and_then(|failure| match failure.kind {
            // The receiver's member has died, and the message may only have been waiting there.
            _ if failure.is_interruption() => Some(attempt.postponed(&failure.cause, now)),
            OutcomeUnknown => Some(attempt.failed(&failure.cause, self.storage.attempt_limit, now)),
            // The receiver has replied, and only its reply was lost.
            _ if failure.delivered => None,
            _ if self.shutdown.is_ending() => Some(message.progress.clone()),
            Undecodable | UnknownMessage => Some(attempt.postponed(&failure.cause, now)),
            // The receiver is down or full, so its other messages need not be tried either.
            _ => Some(Attempt { blocks: true, ..attempt }.postponed(&failure.cause, now)),
        });
        self.move_taken(Move { place: message.place, from: Stage::Timed, to }).await;
    }

    async fn call(&self, receiver: &Receiver, message: &Message) -> Result<(), Failure> {
        let body = Body::read(message.body.clone()).map_err(|cause| Failure::new(Undecodable, cause))?;
        let head = Head {
            kind: &receiver.kind,
            headers: body.headers(),
            message_id: Some(message.place.id),
            ..Head::default()
        };
        self.caller.call(&self.target(receiver), head, &body.message, CALL_TIMEOUT).await.map(drop)
    }
}
