//! What an application implements to have a durable entity.

use std::{fmt, time::Duration};

use bytes::Bytes;
use ractor::{ActorProcessingErr, ActorRef};
use serde::{Serialize, de::DeserializeOwned};

use super::Turn;
use crate::{codec, message::Whole};

/// An entity or a singleton whose state survives any crash. Register it with
/// [`Builder::durable`](crate::Builder::durable).
///
/// The library loads the state before the first message. After each message, which is one *turn*, the library stores the
/// state if the state has changed. A reply leaves only once the state behind it is stored.
///
/// ```
/// use ractor_kube::{Durable, Kind, Request, Turn, ractor::ActorProcessingErr};
///
/// const COUNTER: Kind<u64, u64> = Kind::new("counter");
///
/// struct Counter;
///
/// impl Durable for Counter {
///     type Msg = Request<u64, u64>;
///     type State = u64;
///
///     async fn handle(&mut self, _: &mut Turn<Self::Msg>, request: Self::Msg, total: &mut u64) -> Result<(), ActorProcessingErr> {
///         request.respond(|amount| {
///             *total += amount;
///             *total
///         });
///         Ok(())
///     }
/// }
/// ```
///
/// The fields of `Self` are not stored, and last for one activation. Keep clients and caches there.
pub trait Durable: Sized + Send + 'static {
    /// A [`Request`](crate::Request), or an enum from [`messages!`](crate::messages).
    type Msg: Whole;

    /// What is stored, up to 4 MiB when encoded. An identity with no stored state has the default.
    ///
    /// The default is not stored until a turn changes it, so it has to be the same value each time.
    type State: Default + Serialize + DeserializeOwned + Send + 'static;

    /// Stored with the state. Raise the version when the old state would not decode or would mean something else, and
    /// implement [`upgrade`](Self::upgrade). Adding a field with `#[serde(default)]` needs no new version.
    ///
    /// A build refuses to load state of a higher version than its own.
    const VERSION: u32 = 1;

    /// Deletes an identity's state once it has not changed for this long. Each write sets the time anew.
    const EXPIRES_AFTER: Option<Duration> = None;

    /// How long the reply to a call with an [idempotency key](crate::EntityRef::idempotency_key) is kept.
    const KEYS_EXPIRE_AFTER: Duration = Duration::from_secs(24 * 3600);

    /// Handles one message.
    ///
    /// After an error or a panic, nothing of the turn is stored, and its caller gets an error. The actor then ends, and
    /// the next message finds the state of the turn before. Calls and casts that the handler has made are not undone.
    ///
    /// If a crash loses a turn, the handler runs again for the same call or stored message. So do through the [`Turn`]
    /// whatever has to happen once.
    fn handle(
        &mut self,
        turn: &mut Turn<Self::Msg>,
        message: Self::Msg,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<(), ActorProcessingErr>> + Send;

    /// Runs after the load and before the first message, as a turn of its own. Use `myself` for timers and
    /// subscriptions. If a reminder that is set here replaces a reminder that is due, the new reminder fires at once.
    fn on_start(
        &mut self,
        turn: &mut Turn<Self::Msg>,
        myself: ActorRef<Self::Msg>,
        state: &mut Self::State,
    ) -> impl Future<Output = Result<(), ActorProcessingErr>> + Send {
        let _ = (turn, myself, state);
        async { Ok(()) }
    }

    /// Runs when the actor goes idle or moves, after every turn is stored. It does not run after a failure or a crash.
    fn on_stop(
        &mut self,
        state: &Self::State,
    ) -> impl Future<Output = Result<(), ActorProcessingErr>> + Send {
        let _ = state;
        async { Ok(()) }
    }

    /// Converts state of an earlier [`VERSION`](Self::VERSION). The result is stored with the next change, so this
    /// function may run again for the same state, and has to give the same result.
    ///
    /// After an error the entity does not start, and its stored state stays as it is.
    fn upgrade(old: OldState) -> Result<Self::State, ActorProcessingErr> {
        let _ = old;
        Err("the kind does not implement `Durable::upgrade`".into())
    }

    /// A value that is stored as JSON beside each new state, up to 64 KiB, so that you can list and index entities with
    /// SQL.
    fn summary(state: &Self::State) -> Option<impl Serialize> {
        let _ = state;
        None::<()>
    }
}

/// State that an earlier version has stored. [`Durable::upgrade`] receives it.
pub struct OldState {
    pub(super) version: u32,
    pub(super) bytes: Bytes,
}

impl OldState {
    /// The [`VERSION`](Durable::VERSION) that stored the state.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Decodes the state as the type that its version had.
    ///
    /// # Errors
    /// If the state does not fit `T`.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, ActorProcessingErr> {
        Ok(codec::decode(&self.bytes)?)
    }
}

impl fmt::Debug for OldState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OldState").field("version", &self.version).finish_non_exhaustive()
    }
}
