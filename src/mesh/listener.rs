//! Accepts connections, and gives each a short time to prove that it comes from a member.

use std::{collections::VecDeque, sync::Arc};

use futures::future::poll_immediate;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    connector::{Connector, HANDSHAKE},
    reachability::TICK,
};

/// With this many unfinished handshakes, the oldest is dropped, so that idle connections block nobody.
const UNPROVED: usize = 256;

pub(super) async fn run(connector: Arc<Connector>) {
    let mut unproved: VecDeque<AbortOnDropHandle<()>> = VecDeque::new();
    loop {
        // A listener that is short of file descriptors fails at once. So a listener that has to wait has recovered.
        let accepted = match poll_immediate(connector.network.accept()).await {
            Some(accepted) => accepted,
            None => {
                *connector.accept_fault.lock() = None;
                connector.network.accept().await
            }
        };
        let socket = match accepted {
            Ok(socket) => socket,
            Err(error) => {
                if std::mem::replace(&mut *connector.accept_fault.lock(), error.raw_os_error()).is_none() {
                    tracing::warn!(%error, "cannot accept a connection");
                }
                sleep(TICK).await;
                continue;
            }
        };
        unproved.retain(|handshake| !handshake.is_finished());
        if unproved.len() == UNPROVED {
            unproved.pop_front();
        }
        let shared = connector.clone();
        unproved.push_back(AbortOnDropHandle::new(connector.shutdown.tasks.spawn(async move {
            // Log only at debug level. If the peer was a member, our own dialer meets the same refusal and warns.
            if let Ok(Err(error)) = timeout(HANDSHAKE, shared.answer(socket)).await {
                tracing::debug!(%error, "refused a connection");
            }
        })));
    }
}
