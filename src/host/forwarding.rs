//! Sends the waiting messages of an identity to its new owner.
//!
//! Calls go back to their callers, who send them to the new owner. This member forwards the casts itself. Each
//! message keeps its stamp, by which the new owner orders the messages and drops duplicates. The new owner starts
//! the actor only after the last cast has arrived.

use std::{mem, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use tokio::time::{Instant, timeout};

use super::Mailbox;
use crate::{
    lifecycle::Event,
    mesh::{Link, Lost},
    message::{
        Envelope, Loss, Response,
        protocol::{Addressee, Code, Head},
    },
};

/// How many casts may be on their way at once.
pub(crate) const WINDOW: usize = 64;
/// How long a new owner may take to answer. A silent link is cut sooner.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);

/// Casts that have been taken out of their mailbox. Dropping the batch puts the remaining casts back, even if the
/// wait for their responses is cancelled.
struct Batch<'a> {
    mailbox: &'a Mailbox,
    casts: Vec<Envelope>,
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        self.casts.drain(..).for_each(|cast| self.mailbox.put_back(cast));
    }
}

/// Carries out `Action::Forward`. `link` is `None` if the new owner has just become unreachable.
pub(super) async fn forward(
    mailbox: Arc<Mailbox>,
    link: Option<Arc<Link>>,
    last_term: Option<u64>,
    is_probe: bool,
) -> Event {
    let Some(link) = link else { return Event::Forwarded { has_progress: false, may_have_arrived: false } };
    let (returned, casts) = mailbox.take_for_new_owner(if is_probe { 1 } else { WINDOW });
    let mut batch = Batch { mailbox: &mailbox, casts };
    returned.into_iter().for_each(|envelope| envelope.refuse(Code::NotHere));
    if batch.casts.is_empty() {
        let has_progress: bool = forward_restart(&mailbox, &link).await;
        return Event::Forwarded { has_progress, may_have_arrived: false };
    }

    let head = || Head { last_term, ..mailbox.head() };
    let sent = batch.casts.iter_mut().map(|cast| timeout(ANSWER_TIMEOUT, send_cast(head(), &link, cast)));
    let codes: Vec<Code> =
        join_all(sent).await.into_iter().map(|code| code.unwrap_or(Code::NoReply)).collect();
    let mut unreadable: Vec<Envelope> = Vec::new();
    for (cast, code) in mem::take(&mut batch.casts).into_iter().zip(&codes) {
        match code {
            Code::Done => {}
            Code::BadMessage | Code::UnknownMessage | Code::Unsupported if !is_probe => unreadable.push(cast),
            _ => batch.casts.push(cast),
        }
    }
    mailbox.context.discard(&mailbox.identity, unreadable, Loss::Unsendable);
    Event::Forwarded {
        has_progress: batch.casts.len() < codes.len(),
        may_have_arrived: codes.iter().copied().any(may_have_arrived),
    }
}

/// Whether the new owner may have a cast that it has answered with this code.
pub(crate) fn may_have_arrived(code: Code) -> bool {
    matches!(code, Code::Done | Code::NoReply)
}

/// Returns whether the new owner needs to be told nothing more.
async fn forward_restart(mailbox: &Mailbox, link: &Arc<Link>) -> bool {
    if !mailbox.status().0.wants_restart {
        return true;
    }
    let head = Head { to: Addressee::Restart, ..mailbox.head() };
    let response = timeout(ANSWER_TIMEOUT, exchange(link, &head, &Bytes::new())).await;
    let is_done: bool = matches!(response, Ok(Ok(Response { code: Code::Done, .. })));
    if is_done {
        mailbox.cancel_restart();
    }
    is_done
}

/// `NoReply` means that the outcome is not known.
pub(crate) async fn send_cast(to: Head<'_>, link: &Arc<Link>, cast: &mut Envelope) -> Code {
    let metadata = &mut *cast.metadata;
    let delay: Option<Duration> = metadata.due.map(|due| due.saturating_duration_since(Instant::now()));
    let head = Head { stamp: metadata.stamp, headers: metadata.headers.clone(), delay, ..to };
    let message: Bytes = metadata.encoded.clone();
    let was_in_doubt: bool = mem::replace(&mut metadata.in_doubt, true);
    let code: Code = match exchange(link, &head, &message).await {
        Ok(response) => response.code,
        Err(Lost::Unread) => Code::NotHere,
        Err(Lost::Unknown) => Code::NoReply,
    };
    metadata.in_doubt = was_in_doubt || may_have_arrived(code);
    code
}

pub(crate) async fn exchange(link: &Arc<Link>, head: &Head<'_>, message: &Bytes) -> Result<Response, Lost> {
    link.request(&head.encode(), message).await?.response().await.map(Response::decode)
}
