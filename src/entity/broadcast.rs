//! Gives a cast to each entity of a kind that is active on this member.
//!
//! The cast is only for the present activation. An activation that starts later also loads its state later, and so
//! does not need the cast.

use std::sync::Arc;

use bytes::Bytes;
use tokio::task::yield_now;

use super::Catalog;
use crate::message::{
    Envelope, Headers, Refused, ReplyTo,
    protocol::{Code, Tally, brief},
};

/// How many such casts may be under way for one kind.
pub(super) const CONCURRENT: usize = 64;
/// After waking this many entities, the task yields to let them run. Pings would otherwise wait behind all
/// entities.
const BATCH: usize = 256;

pub(super) fn start(catalog: &Arc<Catalog>, message: &[u8], headers: &Headers, reply_to: ReplyTo) {
    let Ok(permit) = catalog.broadcasts.clone().try_acquire_owned() else {
        return reply_to.respond(Code::Overloaded, Vec::new());
    };
    let message = Bytes::copy_from_slice(message);
    let headers = headers.clone();
    let shutdown = &catalog.context.member.shutdown;
    let catalog = catalog.clone();
    shutdown.spawn(async move {
        match run(&catalog, &message, &headers).await {
            Ok(tally) => _ = reply_to.reply(tally),
            Err((code, cause)) => reply_to.respond(code, brief(&cause).to_vec()),
        }
        drop(permit);
    });
}

async fn run(catalog: &Catalog, message: &[u8], headers: &Headers) -> Result<Tally, (Code, String)> {
    let codec = catalog.context.codec;
    let mut queued = 0;
    let mut refused = 0;
    // A message that cannot be read is an error even if no entity is active.
    codec.decode(message)?;
    for batch in catalog.mailboxes().chunks(BATCH) {
        for mailbox in batch {
            // Decode again for each entity, because the kind's messages need not implement `Clone`.
            let mut envelope = Envelope::broadcast(codec.decode(message)?, message.len());
            envelope.metadata.headers = headers.clone();
            match mailbox.push(envelope) {
                Ok(_) => queued += 1,
                Err(Refused(Code::NotHere, _)) => {}
                Err(_) => refused += 1,
            }
            mailbox.feed();
        }
        yield_now().await;
    }
    Ok((queued, refused))
}
