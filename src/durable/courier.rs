//! Tells receivers that the store has messages for them.
//!
//! A durable actor gets a *notice*, and reads its messages itself. Any other receiver gets a [relay](super::relay). A notice
//! that is lost or dropped costs only time, because the next sweep finds the message again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, timeout_at},
};

use super::{Storage, relay::Relays};
use crate::{
    client::{Caller, Target},
    message::{
        Notice, Receiver, Role,
        protocol::{Code, Head},
    },
    runtime::Shutdown,
    store::{Key, Message, Sighting, Stage},
};

/// How many notices to one kind may be under way: those that follow a commit, and those that follow a scan. A notice is
/// answered once its actor runs, so the second number also bounds how many actors a crowd has waiting to start.
const WINDOWS: [usize; 2] = [2048, 512];
/// How long a notice waits for its actor to start.
const NOTICE_TIMEOUT: Duration = Duration::from_secs(5);

/// Gives the target of the singleton with this name.
pub(crate) type FindSingleton = dyn Fn(&str) -> Target + Send + Sync;

pub(crate) struct Courier {
    pub(super) storage: Arc<Storage>,
    pub(super) caller: Arc<Caller>,
    pub(super) shutdown: Shutdown,
    pub(super) relays: Relays,
    /// The earliest timer that this member has stored since its last scan.
    pub(super) new_timer: watch::Sender<Option<SystemTime>>,
    find_singleton: Box<FindSingleton>,
    /// Each kind has windows of its own, so that a kind that is stuck delays no other kind.
    windows: Mutex<BTreeMap<String, [Arc<Semaphore>; 2]>>,
}

#[derive(Clone, Copy)]
enum Window {
    Commit,
    Scan,
}

impl Courier {
    pub fn new(
        storage: Arc<Storage>,
        caller: Arc<Caller>,
        find_singleton: Box<FindSingleton>,
        shutdown: Shutdown,
    ) -> Arc<Self> {
        Arc::new(Self {
            storage,
            caller,
            shutdown,
            relays: Relays::default(),
            new_timer: watch::Sender::new(None),
            find_singleton,
            windows: Mutex::default(),
        })
    }

    pub(super) fn target(&self, Receiver { role, kind, identity }: &Receiver) -> Target {
        match role {
            Role::Entity => Target::Identity(identity.clone()),
            Role::Singleton => (self.find_singleton)(kind),
            Role::Worker => Target::AnyWorker,
        }
    }

    /// This member has stored these messages.
    pub(super) fn announce(self: &Arc<Self>, messages: &[Message]) {
        let mut told: BTreeSet<Key> = BTreeSet::new();
        for Message { place, address, progress, .. } in messages {
            if progress.stage == Stage::Timed {
                self.expect_timer(progress.not_before);
            } else if let Some(receiver) =
                told.insert(place.receiver).then(|| Receiver::decode(address)).flatten()
                && let Ok(permit) = self.window(&receiver.kind, Window::Commit).try_acquire_owned()
            {
                self.notify(place.receiver, receiver, Notice { is_crowd: false }, permit);
            }
        }
    }

    pub(super) fn expect_timer(&self, time: SystemTime) {
        self.new_timer.send_if_modified(|earliest| {
            let is_earlier: bool = earliest.is_none_or(|earliest| time < earliest);
            if is_earlier {
                *earliest = Some(time);
            }
            is_earlier
        });
    }

    /// A scan has found messages for these receivers. Waits for room in their windows until `deadline`.
    pub(super) async fn dispatch(
        self: &Arc<Self>,
        mut found: Vec<Sighting>,
        notice: Notice,
        deadline: Instant,
    ) {
        found.sort_unstable_by_key(|sighting| sighting.receiver);
        found.dedup_by_key(|sighting| sighting.receiver);
        // Receivers that cannot start must not always fill a window ahead of the same others.
        fastrand::shuffle(&mut found);
        let mut waiting: Vec<(Key, Receiver)> = Vec::new();
        for (key, receiver) in
            found.iter().filter_map(|it| Some((it.receiver, Receiver::decode(&it.address)?)))
        {
            match self.window(&receiver.kind, Window::Scan).try_acquire_owned() {
                Ok(permit) => self.notify(key, receiver, notice, permit),
                Err(_) => waiting.push((key, receiver)),
            }
        }
        for (key, receiver) in waiting.into_iter().take_while(|_| Instant::now() < deadline) {
            if let Ok(Ok(permit)) =
                timeout_at(deadline, self.window(&receiver.kind, Window::Scan).acquire_owned()).await
            {
                self.notify(key, receiver, notice, permit);
            }
        }
    }

    fn window(&self, kind: &str, window: Window) -> Arc<Semaphore> {
        let mut all = self.windows.lock();
        match all.get(kind) {
            Some(windows) => windows[window as usize].clone(),
            None => all.entry(kind.into()).or_insert(WINDOWS.map(Semaphore::new).map(Arc::new))
                [window as usize]
                .clone(),
        }
    }

    fn notify(self: &Arc<Self>, key: Key, receiver: Receiver, notice: Notice, permit: OwnedSemaphorePermit) {
        if receiver.role == Role::Worker {
            return self.relay(key, receiver);
        }
        let courier: Arc<Self> = self.clone();
        self.shutdown.spawn(async move {
            let head = Head { kind: &receiver.kind, notice: Some(notice), ..Head::default() };
            let answer = courier.caller.call(&courier.target(&receiver), head, &[], NOTICE_TIMEOUT).await;
            drop(permit);
            if answer.is_err_and(|failure| failure.code == Some(Code::NotDurable)) {
                courier.relay(key, receiver);
            }
        });
    }
}
