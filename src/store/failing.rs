//! Lets an operator list, retry and delete the messages that fail.

use std::time::{Duration, SystemTime};

use tokio::time::timeout;

use super::{AnyStore, Message, Move, Place, Progress, Stage, Store, StoreError};
use crate::message::{MessageId, Receiver};

/// How many messages one request lists, and how long a request may take.
const PAGE: usize = 500;
const DEADLINE: Duration = Duration::from_secs(30);

/// The messages in a store whose last attempt has failed. It needs no cluster, and `kubectl ractor messages` is built on it.
///
/// ```
/// use ractor_kube::store::{FailingMessages, Store, StoreError};
///
/// async fn retry_parked(store: impl Store) -> Result<(), StoreError> {
///     let mut failing = FailingMessages::new(store);
///     while let Some(message) = failing.next().await? {
///         if message.is_parked {
///             failing.retry(&message).await?;
///         }
///     }
///     Ok(())
/// }
/// ```
pub struct FailingMessages {
    store: Box<dyn AnyStore>,
    /// The rest of the last page, in reverse order.
    page: Vec<Message>,
    last: Option<Place>,
}

/// A stored message whose last attempt has failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FailingMessage {
    /// The id that the message's receiver sees.
    pub id: MessageId,
    /// The receiver's kind.
    pub kind: String,
    /// The receiver's identity. Empty for a singleton and for workers.
    pub identity: String,
    /// The name of a reminder.
    pub reminder: Option<String>,
    /// When the message was first due.
    pub due: SystemTime,
    /// How many attempts have counted.
    pub attempts: u32,
    /// Why the last attempt failed.
    pub error: String,
    /// The library no longer tries the message.
    pub is_parked: bool,
    place: Place,
    stage: Stage,
}

impl FailingMessages {
    /// Begins before the first message. This method makes no request.
    pub fn new(store: impl Store) -> Self {
        Self { store: Box::new(store), page: Vec::new(), last: None }
    }

    /// The next message, or `None` after the last.
    ///
    /// # Errors
    /// If the store fails, or gives no answer within 30 s.
    pub async fn next(&mut self) -> Result<Option<FailingMessage>, StoreError> {
        if self.page.is_empty() {
            self.page = in_time(self.store.inspect(self.last, PAGE)).await?.failing;
            self.page.reverse();
        }
        let Some(Message { place, address, reminder, progress, .. }) = self.page.pop() else {
            return Ok(None);
        };
        self.last = Some(place);
        let (kind, identity) =
            Receiver::decode(&address).map(|it| (it.kind, it.identity)).unwrap_or_default();
        Ok(Some(FailingMessage {
            id: place.id,
            kind,
            identity,
            reminder,
            due: place.due,
            attempts: progress.attempts,
            error: progress.error.unwrap_or_default(),
            is_parked: progress.stage == Stage::Parked,
            place,
            stage: progress.stage,
        }))
    }

    /// Has the message tried at once, with all its attempts. Returns false if the message has moved on since it was listed.
    ///
    /// # Errors
    /// As for [`next`](Self::next).
    pub async fn retry(&self, message: &FailingMessage) -> Result<bool, StoreError> {
        self.apply(message, Some(Progress::FRESH)).await
    }

    /// Deletes the message for good. Returns false if the message has moved on since it was listed.
    ///
    /// # Errors
    /// As for [`next`](Self::next).
    pub async fn delete(&self, message: &FailingMessage) -> Result<bool, StoreError> {
        self.apply(message, None).await
    }

    async fn apply(&self, message: &FailingMessage, to: Option<Progress>) -> Result<bool, StoreError> {
        let change = Move { place: message.place, from: message.stage, to };
        Ok(in_time(self.store.move_messages(&[change])).await? == [true])
    }
}

async fn in_time<T>(request: impl Future<Output = Result<T, StoreError>>) -> Result<T, StoreError> {
    let late = |_| StoreError::unavailable(format_args!("the store gave no answer within {DEADLINE:?}"));
    timeout(DEADLINE, request).await.map_err(late)?
}

impl std::fmt::Debug for FailingMessages {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FailingMessages").finish_non_exhaustive()
    }
}
