//! Stops a great many idle entities a few at a time.
//!
//! Woken all at once, they would fill the runtime's queue for seconds. Pings would wait behind them, and
//! this member would lose its lease.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::time::timeout;

use super::mailbox::Mailbox;

/// How many are on their way to `post_stop` at once. Any number may be in it.
const WINDOW: usize = 128;
/// One that is slower than this is waiting for something, and gives up its place.
const PATIENCE: Duration = Duration::from_millis(100);

/// Wakes the drivers of mailboxes that have been paused.
pub(super) async fn wake(mailboxes: Vec<Arc<Mailbox>>) {
    let wake = async |mailbox: Arc<Mailbox>| {
        mailbox.watch();
        mailbox.wake();
        let _ = timeout(PATIENCE, mailbox.until(|state| !state.actor.takes_messages())).await;
    };
    stream::iter(mailboxes).for_each_concurrent(WINDOW, wake).await;
}
