//! Dials one member whenever there is no link to it.

use std::{io, sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    connector::{Connector, HANDSHAKE},
    error::LinkError,
    handshake::Dialled,
    redial::{Attempt, Redial},
};
use crate::{Member, text::Escaped};

pub(super) async fn run(connector: Arc<Connector>, peer: String) {
    // A peer checks our key against our record, so there is no point in dialling before the record is there.
    let me: &str = &connector.credentials.id;
    let _ = connector.topology.watch().wait_for(|snapshot| snapshot.topology.member(me).is_some()).await;
    let mut redial = Redial::new(me, &peer);
    let mut complaint = None;
    loop {
        if connector.links.has(&peer) {
            let since = Instant::now();
            connector.links.until(|| !connector.links.has(&peer)).await;
            complaint = None;
            sleep(redial.link_ended(since.elapsed())).await;
            continue;
        }
        let delay: Duration = match redial.next_attempt() {
            Attempt::Dial(delay) => delay,
            Attempt::Defer(time) => {
                sleep(time).await;
                continue;
            }
        };
        let began = Instant::now();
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
