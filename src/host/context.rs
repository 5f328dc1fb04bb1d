//! The state that all actors of a member share, and the state that all actors of one kind share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{Budgets, Congestion, LongWaits, slots::Slots};
use crate::{
    lifecycle::{LossCause, Rules, State},
    mesh::Links,
    message::{
        Codec, DeadLetter, Envelope, Loss, Metadata, OnDeadLetter, Role, Settings, Value,
        protocol::{Code, Head},
    },
    provider::TopologyHandle,
    runtime::{Shutdown, contain},
    text::Escaped,
};

/// A kind logs at most one long wait in this time, because one cause can hold up all its entities.
const WARNING_INTERVAL: Duration = Duration::from_secs(1);

const OVERLOAD_WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct MemberContext {
    pub cluster: Arc<str>,
    pub me: String,
    pub topology: TopologyHandle,
    pub links: Links,
    pub shutdown: Shutdown,
    pub on_dead_letter: Option<Box<OnDeadLetter>>,
    pub budgets: Arc<Budgets>,
    pub congestion: Congestion,
    pub long_waits: LongWaits,
    /// How many calls are still to be answered by the tasks of actors that are gone.
    pub late_replies: watch::Sender<usize>,
    /// Notified when the peers' claims, the view or the links change, and when a lease that was missed is back.
    pub cluster_changed: Notify,
    /// Cancelled when the member has stopped, or the time for its leave is up. Every actor is then killed.
    pub killed: CancellationToken,
}

impl MemberContext {
    /// Passes the changes of the view and of the links on to `cluster_changed`.
    pub async fn relay_changes(self: Arc<Self>) {
        let mut views = self.topology.watch();
        let mut links = self.links.watch();
        loop {
            self.cluster_changed.notify_waiters();
            tokio::select! {
                biased;
                Ok(()) = views.changed() => {}
                Ok(()) = links.changed() => {}
                else => return,
            }
        }
    }
}

pub(crate) struct KindContext {
    pub member: Arc<MemberContext>,
    pub settings: Settings,
    pub role: Role,
    pub codec: Codec,
    pub(super) slots: Slots,
    /// Whether a request has ever reached a hook unopened, and whether the kind's `From` has ever opened a request.
    pub(super) seen_whole: AtomicBool,
    pub(super) seen_opened: AtomicBool,
    uses: AtomicU64,
    has_withheld_headers: AtomicBool,
    last_long_wait: Mutex<Option<Instant>>,
    last_overload: Mutex<Option<Instant>>,
}

impl KindContext {
    pub fn new(member: Arc<MemberContext>, settings: Settings, role: Role, codec: Codec) -> Self {
        let context = Self {
            member,
            settings,
            role,
            codec,
            slots: Slots::new(&settings),
            seen_whole: AtomicBool::new(false),
            seen_opened: AtomicBool::new(false),
            uses: AtomicU64::new(0),
            has_withheld_headers: AtomicBool::new(false),
            last_long_wait: Mutex::default(),
            last_overload: Mutex::default(),
        };
        // Export the counters from the start, so that an alert sees the first loss.
        Loss::ALL.into_iter().for_each(|loss| context.dead_letters(loss).increment(0));
        context.activations().increment(0);
        context
    }

    pub fn activations(&self) -> metrics::Counter {
        let cluster = self.member.cluster.clone();
        metrics::counter!("ractor_kube_activations_total", "cluster" => cluster, "kind" => self.settings.name)
    }

    pub fn rules(&self, always_runs: bool) -> Rules {
        let Settings { idle_timeout, start_timeout, stop_timeout, .. } = self.settings;
        Rules { always_runs, idle_timeout, start_timeout, stop_timeout }
    }

    /// Whether to accept a message for which an actor has to start.
    pub fn admits_start(&self, envelope: &Envelope) -> bool {
        self.slots.queue.admits(envelope)
    }

    /// Numbers the uses of a kind that has a cap, to order its entities by their last use.
    pub(super) fn next_use_number(&self) -> u64 {
        self.settings.max_active.map_or(0, |_| self.uses.fetch_add(1, Relaxed))
    }

    pub(super) fn warn_of_long_wait(&self, identity: &str, state: State, waited: Duration) {
        if !is_due(&self.last_long_wait, WARNING_INTERVAL) {
            return;
        }
        let kind = Escaped(self.settings.name);
        let identity = Escaped(identity);
        tracing::warn!(%kind, %identity, %state, "an actor has waited {waited:.0?} for {}", state.waits_for());
    }

    pub(super) fn warn_of_overload(&self, identity: &str, cause: &str) {
        if is_due(&self.last_overload, OVERLOAD_WARNING_INTERVAL) {
            self.warn(identity, "refusing messages as `Overloaded`", cause);
        }
    }

    fn dead_letters(&self, loss: Loss) -> metrics::Counter {
        let cluster = self.member.cluster.clone();
        let kind = self.settings.name;
        metrics::counter!("ractor_kube_dead_letters_total", "cluster" => cluster, "kind" => kind, "reason" => loss.label())
    }

    pub fn warn(&self, identity: &str, what: &str, cause: &str) {
        let kind = Escaped(self.settings.name);
        let identity = Escaped(identity);
        let cause = Escaped(cause);
        tracing::warn!(%kind, %identity, %cause, "{what}");
    }

    /// Warns once for each kind.
    pub fn warn_of_withheld_headers(&self) {
        if !self.has_withheld_headers.swap(true, Relaxed) {
            tracing::warn!(
                kind = %Escaped(self.settings.name),
                "a call carries no headers, because it could be meant for several requests whose headers differ; \
                 choose with `reply.headers().scope(call)`"
            );
        }
    }

    /// Decodes a request's message, unless the request does not suit the kind. An error is the status to answer with, and
    /// its text.
    pub fn decode(&self, head: &Head<'_>, message: &[u8]) -> Result<Value, (Code, String)> {
        let relies_on_receipts: bool =
            head.once.as_ref().is_some_and(|once| once.is_resent || once.key.is_some());
        if !self.settings.is_durable && (relies_on_receipts || head.notice.is_some()) {
            Err((Code::NotDurable, String::new()))
        } else if self.settings.is_durable && head.message_id.is_some() {
            // The kind has become durable in a rolling update, so the actor will read the message from the store.
            Err((Code::NotHere, String::new()))
        } else if head.notice.is_some() {
            Ok(Box::new(()))
        } else {
            self.codec.decode(message)
        }
    }

    /// Rebuilds the envelope of a cast that has been opened. `None` if the message does not decode
    /// again.
    pub(super) fn restore(&self, metadata: Box<Metadata>) -> Option<Envelope> {
        Some(Envelope { message: self.codec.decode(&metadata.encoded).ok()?, metadata })
    }

    /// Sends the calls back to their callers, who will try again. The casts are lost.
    pub fn discard(&self, identity: &Arc<str>, envelopes: Vec<Envelope>, loss: Loss) {
        let (calls, casts): (Vec<Envelope>, Vec<Envelope>) =
            envelopes.into_iter().partition(|envelope| envelope.call().is_some() || envelope.is_broadcast());
        calls.into_iter().for_each(|call| call.refuse(Code::NotHere));
        self.lose(identity, casts.into_iter().map(Some).collect(), loss);
    }

    /// Reports the casts as dead letters. A cast is `None` if its message cannot be recovered.
    pub(super) fn lose(&self, identity: &Arc<str>, casts: Vec<Option<Envelope>>, loss: Loss) {
        let kind = self.settings.name;
        let count = casts.len();
        if count == 0 {
            return;
        }
        tracing::warn!(kind = %Escaped(kind), identity = %Escaped(identity), count, cause = loss.reason(), "casts are lost");
        self.dead_letters(loss).increment(count as u64);
        let Some(hook) = &self.member.on_dead_letter else { return };
        for cast in casts {
            let (message, metadata) = cast.map(|envelope| (envelope.message, envelope.metadata)).unzip();
            let (in_doubt, headers) =
                metadata.map(|metadata| (metadata.in_doubt, metadata.headers)).unwrap_or_default();
            let letter = DeadLetter {
                kind,
                identity: identity.clone(),
                role: self.role,
                loss,
                in_doubt,
                headers,
                message: message.into(),
            };
            if let Err(cause) = contain(|| hook(letter)) {
                self.warn(identity, "the hook for dead letters failed", &cause);
            }
        }
    }
}

/// Whether the `interval` has passed since the `last` warning. If so, the next interval begins.
fn is_due(last: &Mutex<Option<Instant>>, interval: Duration) -> bool {
    let now = Instant::now();
    let mut last = last.lock();
    let is_due: bool = last.is_none_or(|last| last + interval <= now);
    if is_due {
        *last = Some(now);
    }
    is_due
}

impl From<LossCause> for Loss {
    fn from(cause: LossCause) -> Self {
        match cause {
            LossCause::NoStart => Self::NoStart,
            LossCause::NoSuccessor => Self::NoSuccessor,
            LossCause::Revoked => Self::Killed,
        }
    }
}
