//! Holds back what a durable actor sends, until the state behind it is stored.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{Metadata, ReplyTo, protocol::Code};

pub(crate) trait Gate: Send + Sync {
    /// Takes over a response. This method calls no code of the application, so the caller may hold a lock.
    fn pass(self: Arc<Self>, reply_to: ReplyTo, code: Code, body: Vec<u8>);

    /// Whether the store has yet to confirm a turn, or to give the actor's messages. The caller may hold a lock.
    fn awaits_store(&self) -> bool;

    /// Has the actor look for its stored messages. The caller may hold a lock.
    fn notice(self: Arc<Self>);

    /// Keeps a cast that the actor has handled, until its turn is stored or lost.
    fn keep_cast(&self, cast: Box<Metadata>);

    /// Says when the turns that have ended are stored, or closes if they may be lost. `None` if they are stored.
    fn earlier_turns(&self) -> Option<oneshot::Receiver<()>>;
}
