//! Forwards the waiting messages of an identity to its new owner, and asks an old owner to release an identity.
//!
//! Calls go back to their callers, who send them to the new owner. This member forwards the casts itself. Each
//! message keeps its stamp, by which the new owner orders the messages and drops duplicates. The new owner starts
//! the actor only after the last cast has arrived.

use std::{sync::Arc, time::Duration};

use bytes::{Buf, Bytes};
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};

use super::{
    dead_letter::Loss,
    directory::{Directory, Ownership},
    letter::Letter,
    mailbox::Mailbox,
    protocol::{Addressee, Code, Head},
    reply_to::Response,
};
use crate::{
    mesh::{Link, Lost},
    runtime::LocalLease,
    time::after,
};

/// How long a new owner may take to accept the first message, before the backlog is handled here.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
const FIRST_DELAY: Duration = Duration::from_millis(1);
const LONGEST_DELAY: Duration = Duration::from_millis(50);
/// How many casts may be on their way at once.
pub(super) const WINDOW: usize = 64;

/// The state of one handover, which begins when this member loses an identity.
pub(super) struct Handover {
    pub ownership: Ownership,
    /// The time by which the identity's actor has to stop.
    pub deadline: Instant,
    /// A cast may have reached another member, so no further cast may be handled here.
    pub has_sent: bool,
}

enum Successor {
    Linked(Arc<Link>),
    /// Another host exists, but the view does not show the new owner yet, or there is no link to it yet.
    Expected,
    /// There is no other host.
    None,
}

/// Casts that have been taken out of their queue. Dropping the batch puts the remaining casts back, even if the
/// wait for their responses is cancelled.
struct Batch<'a>(&'a Mailbox, Vec<Letter>);

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        self.1.drain(..).for_each(|letter| self.0.put_back(letter));
    }
}

impl Handover {
    pub fn new(ownership: Ownership, stop_timeout: Duration) -> Self {
        Self { ownership, deadline: after(stop_timeout), has_sent: false }
    }

    /// Returns when the queue is empty, the identity is ours again, or no member takes the messages.
    pub async fn send_on(&mut self, directory: &Directory, mailbox: &Mailbox, lease: &LocalLease) {
        let mut patience = after(PATIENCE);
        let mut delay = FIRST_DELAY;
        while !mailbox.is_empty() && directory.ownership(&mailbox.identity) == self.ownership {
            match successor(mailbox) {
                Successor::Linked(link) if lease.is_held() => {
                    let others = mailbox.take(usize::MAX, |letter| !is_sent_on(letter));
                    others.into_iter().for_each(|letter| letter.refuse(Code::NotHere));
                    if self.send_casts(mailbox, &link).await {
                        patience = after(PATIENCE);
                        delay = FIRST_DELAY;
                        continue;
                    }
                }
                Successor::None if !self.has_sent => return,
                _ => {}
            }
            if Instant::now() >= if self.has_sent { patience.max(self.deadline) } else { patience } {
                return;
            }
            sleep(delay).await;
            delay = (delay * 2).min(LONGEST_DELAY);
        }
    }

    /// Returns whether the queue has become shorter.
    async fn send_casts(&mut self, mailbox: &Mailbox, link: &Arc<Link>) -> bool {
        // The first cast goes alone. If the new owner refuses it, the whole backlog can still be handled here, in
        // order.
        let had_sent = std::mem::replace(&mut self.has_sent, true);
        let mut batch = Batch(mailbox, mailbox.take(if had_sent { WINDOW } else { 1 }, is_sent_on));
        let deadline = self.deadline.max(after(PATIENCE));
        let sent = batch.1.iter_mut().map(|cast| timeout_at(deadline, send_cast(head(mailbox), link, cast)));
        let codes: Vec<Code> =
            join_all(sent).await.into_iter().map(|outcome| outcome.unwrap_or(Code::NoReply)).collect();
        self.has_sent = had_sent || codes.iter().any(|code| matches!(code, Code::Done | Code::NoReply));

        let mut unsendable: Vec<Letter> = Vec::new();
        for (cast, code) in std::mem::take(&mut batch.1).into_iter().zip(&codes) {
            match code {
                Code::Done => {}
                Code::BadMessage | Code::UnknownMessage | Code::Unsupported if had_sent => {
                    unsendable.push(cast)
                }
                _ => batch.1.push(cast),
            }
        }
        mailbox.context.discard(&mailbox.identity, unsendable, Loss::Unsendable);
        batch.1.len() < codes.len().max(1)
    }
}

fn is_sent_on(letter: &Letter) -> bool {
    letter.call().is_none() && !letter.is_fleeting()
}

fn successor(mailbox: &Mailbox) -> Successor {
    let member = &mailbox.context.member;
    let kind = mailbox.context.settings.name;
    let topology = member.topology.current();
    match topology.owner(kind, &mailbox.identity).map(|owner| member.links.get(owner.id())) {
        Some(Ok(link)) => Successor::Linked(link),
        _ if topology.hosts(kind).any(|host| host.id() != member.me) => Successor::Expected,
        _ => Successor::None,
    }
}

fn head(mailbox: &Mailbox) -> Head<'_> {
    Head { kind: mailbox.context.settings.name, identity: &mailbox.identity, ..Head::default() }
}

/// `NoReply` means that the outcome is not known.
pub(super) async fn send_cast(to: Head<'_>, link: &Arc<Link>, cast: &mut Letter) -> Code {
    let head = Head { stamp: cast.envelope.stamp, headers: cast.envelope.headers.clone(), ..to };
    let message: Bytes = cast.envelope.encoded.clone();
    let was_in_doubt = std::mem::replace(&mut cast.envelope.in_doubt, true);
    let code = match exchange(link, &head, &message).await {
        Ok(response) => Response::decode(response).code,
        Err(Lost::Unread) => Code::NotHere,
        Err(Lost::Unknown) => Code::NoReply,
    };
    cast.envelope.in_doubt = was_in_doubt || code == Code::NoReply;
    code
}

/// Waits until `holder` no longer has the identity, and returns the holder's clock. `None` if the holder cannot be
/// asked.
pub(super) async fn ask_for_release(mailbox: &Mailbox, holder: &str) -> Option<u64> {
    let link = mailbox.context.member.links.get(holder).ok()?;
    // Send the chain, because the old activation may be waiting for an actor whose call is queued here.
    let head =
        Head { to: Addressee::Release, chain: mailbox.last_chain().unwrap_or_default(), ..head(mailbox) };
    let Response { code, mut body } = Response::decode(exchange(&link, &head, &[]).await.ok()?);
    if code == Code::Cycle {
        let calls =
            mailbox.take(usize::MAX, |letter| letter.call().is_some_and(|call| call.chain == head.chain));
        calls.into_iter().for_each(|call| call.refuse(Code::Cycle));
    }
    body.try_get_u64().ok().filter(|_| code == Code::Done)
}

async fn exchange(link: &Arc<Link>, head: &Head<'_>, message: &[u8]) -> Result<Bytes, Lost> {
    link.request(&head.encode(), message).await?.response().await
}
