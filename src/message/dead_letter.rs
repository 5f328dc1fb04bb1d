//! A cast that was accepted and will not be handled.

use std::{fmt, sync::Arc};

use super::{Headers, Kind, Role, reply_to::Value};

/// A cast that was accepted, and that this member could neither handle to the end nor send on.
///
/// The hook of [`Builder::on_dead_letter`](crate::Builder::on_dead_letter) receives each dead letter. `Display`
/// says why the cast was lost.
pub struct DeadLetter {
    pub(crate) kind: &'static str,
    pub(crate) identity: Arc<str>,
    pub(crate) role: Role,
    pub(crate) loss: Loss,
    pub(crate) in_doubt: bool,
    pub(crate) headers: Headers,
    /// The lock only makes this type `Sync`.
    pub(crate) message: parking_lot::Mutex<Option<Value>>,
}

pub(crate) type OnDeadLetter = dyn Fn(DeadLetter) + Send + Sync;

/// Why a cast was lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Loss {
    NoStart,
    Stopped,
    NoSuccessor,
    Unsendable,
    Killed,
    Interrupted,
    Conversion,
    Unstored,
}

impl Loss {
    pub const ALL: [Self; 8] = [
        Self::NoStart,
        Self::Stopped,
        Self::NoSuccessor,
        Self::Unsendable,
        Self::Killed,
        Self::Interrupted,
        Self::Conversion,
        Self::Unstored,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::NoStart => "no_start",
            Self::Stopped => "stopped",
            Self::NoSuccessor => "no_successor",
            Self::Unsendable => "unsendable",
            Self::Killed => "killed",
            Self::Interrupted => "interrupted",
            Self::Conversion => "conversion",
            Self::Unstored => "unstored",
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::NoStart => "its actor could not be started",
            Self::Stopped => "its actor stopped before it came to the message",
            Self::NoSuccessor => "its actor had to stop here, and no other member took the message in time",
            Self::Unsendable => {
                "its entity has moved, and the new owner cannot be sent the message or cannot read it"
            }
            Self::Killed => "this member lost its lease, or ran out of time to leave",
            Self::Interrupted => "its handler was killed before it had finished",
            Self::Conversion => "its actor's `From` panicked",
            Self::Unstored => "it was handled, but its turn may not be stored",
        }
    }
}

impl DeadLetter {
    /// The name of the kind that the cast was sent to.
    pub fn kind(&self) -> &str {
        self.kind
    }

    /// The identity that the cast was sent to. Empty for a singleton or a worker.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// The headers that the cast was sent with.
    pub fn headers(&self) -> &Headers {
        &self.headers
    }

    /// False if the entity certainly never saw the message, so that sending it again is safe.
    pub fn may_have_been_delivered(&self) -> bool {
        self.in_doubt
    }

    /// Takes the message out, if the cast was sent to `kind`.
    pub fn take_message<M: 'static, R>(&mut self, kind: Kind<M, R>) -> Option<M> {
        (kind.name() == self.kind).then(|| self.take())?
    }

    /// Like [`take_message`](Self::take_message), for a message of type `T` to any kind. Use it with
    /// [`messages!`](crate::messages).
    pub fn take<T: 'static>(&mut self) -> Option<T> {
        self.message.get_mut().take_if(|it| it.is::<T>())?.downcast().ok().map(|message| *message)
    }
}

impl fmt::Display for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "a cast to {} was lost: {}",
            self.role.describe(self.kind, &self.identity),
            self.loss.reason()
        )
    }
}

impl fmt::Debug for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DeadLetter").field(&format_args!("{self}")).finish()
    }
}
