//! Accepts connections, and gives each a short time to prove that it comes from a member.

use std::{collections::VecDeque, sync::Arc};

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
        let socket = match connector.network.accept().await {
            Ok(socket) => socket,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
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
