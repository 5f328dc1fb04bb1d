//! Stops a great many idle entities a few at a time.
//!
//! If all the entities were stopped at once, they would fill the runtime's queue for seconds. Calls and pings would
//! wait behind them, and this member could lose its lease.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};

use crate::{host::Mailbox, runtime::Shutdown};

/// How many entities are on their way to `post_stop` at once. Any number may be inside `post_stop`.
const WINDOW: usize = 512;
/// An entity that takes longer than this is waiting for something, and gives up its place in the window.
const PATIENCE: Duration = Duration::from_millis(100);

/// The queue needs no bound of its own, because each stop of an entity adds that entity only once or twice.
pub(super) struct Pacer(mpsc::UnboundedSender<Stop>);

/// A mailbox that has been paused without waking its driver.
pub(super) struct Quiet {
    /// The serial number of the mailbox's entry.
    pub serial: u64,
    pub mailbox: Arc<Mailbox>,
}

enum Stop {
    Paused(Arc<Mailbox>),
    /// With the time of the entity's last use.
    IfIdle(Arc<Mailbox>, Instant),
}

impl Pacer {
    pub fn start(shutdown: &Shutdown) -> Self {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let stops = stream::poll_fn(move |context| receiver.poll_recv(context));
        shutdown.spawn(stops.for_each_concurrent(WINDOW, begin_stop));
        Self(sender)
    }

    pub fn wake_in_turn(&self, mut mailboxes: Vec<Quiet>) {
        // Memory is freed much faster in the order in which it was allocated.
        mailboxes.sort_unstable_by_key(|quiet| quiet.serial);
        for Quiet { mailbox, .. } in mailboxes {
            let _ = self.0.send(Stop::Paused(mailbox));
        }
    }

    pub fn stop_if_idle(&self, mailbox: Arc<Mailbox>, last_used: Instant) {
        let _ = self.0.send(Stop::IfIdle(mailbox, last_used));
    }
}

async fn begin_stop(stop: Stop) {
    let (Stop::Paused(mailbox) | Stop::IfIdle(mailbox, _)) = &stop;
    match stop {
        Stop::Paused(_) => mailbox.wake(),
        Stop::IfIdle(_, last_used) => mailbox.finish_idle_stop(last_used),
    }
    let _ = timeout(PATIENCE, mailbox.until_stop_has_begun()).await;
}
