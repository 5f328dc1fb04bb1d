//! Dials one member whenever there is no link to it.

use std::{io, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    connector::{Connector, HANDSHAKE},
    error::LinkError,
    handshake::Dialled,
};
use crate::{Member, Retry, text::Escaped};

/// The member with the larger id waits this long before it dials. The member with the smaller id dials at once, if
/// its view shows the other member.
const DEFERENCE: Duration = Duration::from_secs(1);
const FIRST_DELAY: Duration = Duration::from_millis(50);
/// Short, so that a healed partition is noticed soon.
const LONGEST_DELAY: Duration = Duration::from_secs(2);
/// A link that lasts this long resets the backoff.
const STABLE: Duration = Duration::from_secs(2);

pub(super) async fn run(connector: Arc<Connector>, peer: String) {
    // A peer checks our key against our record, so there is no point in dialling before the record is there.
    let me: &str = &connector.credentials.id;
    let _ = connector.topology.watch().wait_for(|snapshot| snapshot.topology.member(me).is_some()).await;
    let mut delays = Retry::exponential(FIRST_DELAY, LONGEST_DELAY).delays();
    let mut deferred = false;
    let mut complaint = None;
    loop {
        if connector.links.has(&peer) {
            let since = Instant::now();
            connector.links.until(|| !connector.links.has(&peer)).await;
            if since.elapsed() > STABLE {
                delays.reset();
            }
            deferred = false;
            complaint = None;
            sleep(delays.next()).await;
            continue;
        }
        if connector.credentials.id > peer && !std::mem::replace(&mut deferred, true) {
            sleep(DEFERENCE).await;
            continue;
        }
        let began = Instant::now();
        let delay = delays.next();
        let outcome = match connector.topology.current().member(&peer) {
            Some(member) => dial(&connector, member, false).await.map_err(|error| (member.clone(), error)),
            None => Ok(()),
        };
        if let Err((member, error)) = outcome {
            let cause = error.to_string();
            connector.links.set_fault(&peer, error.fault());
            // Compare faults and not texts, because the text of a TLS error can contain the time.
            if error.needs_operator() && complaint.replace(error.fault()) != Some(error.fault()) {
                tracing::warn!(%member, address = %member.address(), cause = %Escaped(&cause), "cannot link");
            } else {
                tracing::debug!(%member, cause = %Escaped(&cause), "cannot link");
            }
        }
        if !connector.links.has(&peer) {
            sleep_until(began + delay).await;
        }
    }
}

/// Dials a former member, to tell that member that it has left.
pub(super) async fn disown(connector: Arc<Connector>, member: Member) {
    let _ = dial(&connector, &member, true).await;
}

/// Tries each address in turn, to find an address family that both ends have. A member with no mesh, or with an
/// older protocol, is never dialled.
async fn dial(connector: &Arc<Connector>, member: &Member, is_former: bool) -> Result<(), LinkError> {
    if !member.may_have_mesh() || member.has_older_protocol() {
        return Ok(());
    }
    let dialled = Dialled { id: member.id(), key: member.key().ok_or(LinkError::NoKey)?, is_former };
    let mut first_error: Option<LinkError> = None;
    for address in member.addresses() {
        let attempt = connector.dial(address, dialled);
        match timeout(HANDSHAKE, attempt).await.unwrap_or_else(|elapsed| Err(io::Error::from(elapsed).into()))
        {
            Ok(()) => return Ok(()),
            Err(error) => drop(first_error.get_or_insert(error)),
        }
    }
    first_error.map_or(Ok(()), Err)
}
