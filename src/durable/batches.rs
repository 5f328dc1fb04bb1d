//! A queue from which a lane takes all that has gathered. There is no timer, so an item that is alone does not wait.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

/// The most rows and bytes in one request to the store. A batch may pass the bytes by one row.
pub(super) const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;

/// An entity has at most one item in a queue, which bounds the queue.
pub(super) struct Batches<T> {
    items: Mutex<VecDeque<T>>,
    pushed: Notify,
}

impl<T> Default for Batches<T> {
    fn default() -> Self {
        Self { items: Mutex::default(), pushed: Notify::new() }
    }
}

impl<T> Batches<T> {
    pub fn push(&self, item: T) {
        self.items.lock().push_back(item);
        self.pushed.notify_one();
    }

    pub fn len(&self) -> usize {
        self.items.lock().len()
    }

    /// Waits for a batch. `prepare` makes a row of an item and gives the row's bytes, or drops the item.
    pub async fn next<R>(&self, prepare: impl Fn(T) -> Option<(R, usize)>) -> Vec<R> {
        let mut batch: Vec<R> = Vec::new();
        let mut bytes: usize = 0;
        while batch.len() < BATCH_ROWS && bytes < BATCH_BYTES {
            let item: Option<T> = self.items.lock().pop_front();
            match item.map(&prepare) {
                Some(Some((row, size))) => {
                    batch.push(row);
                    bytes += size;
                }
                Some(None) => {}
                None if batch.is_empty() => self.pushed.notified().await,
                None => return batch,
            }
        }
        // Another lane may take the rest.
        self.pushed.notify_one();
        batch
    }
}

/// A queue of questions, each with somebody who waits for its answer.
pub(super) type Questions<Q, A> = Batches<(Q, oneshot::Sender<A>)>;

impl<Q, A> Questions<Q, A> {
    /// Waits for as long as the store is out.
    pub async fn ask(&self, question: Q) -> A
    where
        Q: Clone,
    {
        loop {
            let (sender, answer) = oneshot::channel();
            self.push((question.clone(), sender));
            // A lane that is restarted drops its batch.
            if let Ok(answer) = answer.await {
                return answer;
            }
        }
    }

    /// Waits for a batch of questions whose answers are still awaited.
    pub async fn next_questions(&self) -> (Vec<Q>, Vec<oneshot::Sender<A>>) {
        self.next(|(question, asker)| (!asker.is_closed()).then_some(((question, asker), 0)))
            .await
            .into_iter()
            .unzip()
    }
}
