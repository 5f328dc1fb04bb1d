//! Stops a great many idle entities a few at a time.
//!
//! If all the entities were woken at once, they would fill the runtime's queue for seconds. Pings would wait behind
//! them, and this member would lose its lease.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::mailbox::Mailbox;

/// How many entities are on their way to `post_stop` at once. Any number may be inside `post_stop`.
const WINDOW: usize = 512;
/// An entity that takes longer than this is waiting for something, and gives up its place in the window.
const PATIENCE: Duration = Duration::from_millis(100);

/// A mailbox that has been paused without waking its driver, with the serial number of its entry.
pub(super) type Quiet = (u64, Arc<Mailbox>);

pub(super) async fn wake(mut mailboxes: Vec<Quiet>) {
    // Memory is freed much faster in the order in which it was allocated.
    mailboxes.sort_unstable_by_key(|(serial, _)| *serial);
    let wake = async |(_, mailbox): Quiet| {
        mailbox.watch();
        mailbox.wake();
        let _ = timeout(PATIENCE, mailbox.until(|state| !state.actor.takes_messages())).await;
    };
    stream::iter(mailboxes).for_each_concurrent(WINDOW, wake).await;
}
