//! The state that all entities of a member share, and the state that all entities of one kind share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::watch;

use super::{
    Codec, DeadLetter, OnDeadLetter, Settings,
    dead_letter::Loss,
    letter::{Envelope, Letter},
    protocol::Code,
    queue::Budget,
};
use crate::{
    mesh::Links,
    provider::TopologyHandle,
    runtime::{Shutdown, contain},
    text::Escaped,
};

pub(crate) struct MemberContext {
    pub cluster: Arc<str>,
    pub me: String,
    pub topology: TopologyHandle,
    pub links: Links,
    pub shutdown: Shutdown,
    pub on_dead_letter: Option<Box<OnDeadLetter>>,
    pub budget: Arc<Budget>,
    /// How many calls are still to be answered by the tasks of actors that are gone.
    pub late_replies: watch::Sender<usize>,
    /// How many entities were killed since the leave began.
    pub killed: AtomicUsize,
}

/// How the actors of a kind are run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Entity,
    Singleton,
    Worker,
}

impl Role {
    /// The receiver of a message, for errors.
    pub(super) fn describe(self, kind: &str, identity: &str) -> String {
        let kind = Escaped(kind);
        let identity = Escaped(identity);
        match self {
            Self::Entity => format!("\"{identity}\" of kind \"{kind}\""),
            Self::Singleton => format!("the singleton \"{kind}\""),
            Self::Worker => format!("a worker of kind \"{kind}\""),
        }
    }
}

pub(crate) struct KindContext {
    pub(super) member: Arc<MemberContext>,
    pub(super) settings: Settings,
    pub(super) stop_timeout: Duration,
    pub(super) role: Role,
    pub(super) codec: Codec,
    /// Whether a request has ever reached a hook unopened, and whether the kind's `From` has ever opened a request.
    pub(super) seen_whole: AtomicBool,
    pub(super) seen_opened: AtomicBool,
    /// Counts the messages of a kind that has a cap, to order its entities by their last use.
    pub(super) uses: AtomicU64,
    has_withheld_headers: AtomicBool,
}

impl KindContext {
    /// `stop_timeout` is the member's default, for a kind that sets none.
    pub fn new(
        member: Arc<MemberContext>,
        settings: Settings,
        stop_timeout: Duration,
        role: Role,
        codec: Codec,
    ) -> Self {
        let stop_timeout = settings.stop_timeout.unwrap_or(stop_timeout);
        let context = Self {
            member,
            settings,
            stop_timeout,
            role,
            codec,
            seen_whole: AtomicBool::new(false),
            seen_opened: AtomicBool::new(false),
            uses: AtomicU64::new(0),
            has_withheld_headers: AtomicBool::new(false),
        };
        // Export the counters from the start, so that an alert sees the first loss.
        Loss::ALL.into_iter().for_each(|loss| context.dead_letters(loss).increment(0));
        context
    }

    fn dead_letters(&self, loss: Loss) -> metrics::Counter {
        let cluster = self.member.cluster.clone();
        let kind = self.settings.name;
        metrics::counter!("ractor_kube_dead_letters_total", "cluster" => cluster, "kind" => kind, "reason" => loss.label())
    }

    pub(super) fn warn(&self, identity: &str, what: &str, cause: &str) {
        let kind = Escaped(self.settings.name);
        let identity = Escaped(identity);
        let cause = Escaped(cause);
        tracing::warn!(%kind, %identity, %cause, "{what}");
    }

    /// Warns once for each kind.
    pub(super) fn warn_of_withheld_headers(&self) {
        if !self.has_withheld_headers.swap(true, Relaxed) {
            tracing::warn!(
                kind = %Escaped(self.settings.name),
                "a call carries no headers, because it could be meant for several requests whose headers differ; \
                 choose with `reply.headers().scope(call)`"
            );
        }
    }

    /// Rebuilds the letter of a cast that the actor's `From` has opened. `None` if the message does not decode
    /// again.
    pub(super) fn restore(&self, envelope: Box<Envelope>) -> Option<Letter> {
        Some(Letter { message: self.codec.decode(&envelope.encoded).ok()?, envelope })
    }

    /// Sends the calls back to their callers, who will try again. The casts are lost.
    pub(super) fn discard(&self, identity: &Arc<str>, letters: Vec<Letter>, loss: Loss) {
        let (calls, casts): (Vec<Letter>, Vec<Letter>) =
            letters.into_iter().partition(|letter| letter.call().is_some());
        calls.into_iter().for_each(|call| call.refuse(Code::NotHere));
        self.lose(identity, casts.into_iter().map(Some).collect(), loss);
    }

    /// Reports the casts as dead letters. A cast is `None` if its message cannot be recovered.
    pub(super) fn lose(&self, identity: &Arc<str>, casts: Vec<Option<Letter>>, loss: Loss) {
        let kind = self.settings.name;
        let count = casts.len();
        if count == 0 {
            return;
        }
        tracing::warn!(kind = %Escaped(kind), identity = %Escaped(identity), count, cause = loss.reason(), "casts are lost");
        self.dead_letters(loss).increment(count as u64);
        let Some(hook) = &self.member.on_dead_letter else { return };
        for cast in casts {
            let (message, envelope) = cast.map(|letter| (letter.message, letter.envelope)).unzip();
            let (in_doubt, headers) =
                envelope.map(|envelope| (envelope.in_doubt, envelope.headers)).unwrap_or_default();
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
