//! One attempt at a call: sending it to one member, and waiting for the response.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use bytes::Bytes;
use futures::future::OptionFuture;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::Call;
use crate::{
    Member,
    client::{
        failure::Failure,
        pending::{Pending, Place},
    },
    mesh::Lost,
    message::{
        CallErrorKind::*,
        Envelope, Path, Refused, ReplyTo, Response,
        chain::Chain,
        protocol::{Addressee, Code, Stamp, brief},
    },
};

/// A remote call that is still queued is withdrawn this long before its deadline, or a twentieth of its timeout if
/// that is less. The owner's answer then tells the caller for certain that the call was not begun.
const WITHDRAWAL: Duration = Duration::from_millis(50);

impl<'a> Call<'a> {
    /// Gives the encoded reply.
    pub(super) async fn attempt(&mut self, owner: &Member, message: &Bytes) -> Result<Bytes, Failure> {
        self.number_for(owner);
        let place: Option<Place<'a>> = if owner.id() == self.caller.member.me {
            self.send_locally(owner, message)?
        } else {
            Some(self.send_over_link(owner, message).await?)
        };
        let Some(place) = place else { return Ok(Bytes::new()) };
        let mut pending = Pending { head: self.head.basic(), place };
        let Response { code, body } = self.wait(owner, &mut pending).await?;
        match code {
            Code::Done => return Ok(body),
            Code::NotHere => self.head.stamp = Stamp::decode(&mut &body[..]).or(self.head.stamp),
            _ => {}
        }
        Err(Failure::of(code, owner, &body))
    }

    async fn send_over_link(&mut self, owner: &Member, message: &Bytes) -> Result<Place<'a>, Failure> {
        let link = self.caller.member.links.get(owner.id());
        let link =
            link.map_err(|since| unreachable(owner).transient(since.elapsed() < self.caller.link_wait))?;
        // If this process was frozen since it worked out the time left, the call's receipt may be gone.
        if self.doubt.is_some() && self.deadline <= Instant::now() {
            return Err(Failure::new(NotDelivered, "its deadline had passed"));
        }
        let head: Vec<u8> = self.head.encode();
        let sent = match link.try_request(&head, message).transpose() {
            Some(sent) => Ok(sent),
            None => Box::pin(timeout_at(self.deadline, link.request(&head, message))).await,
        };
        let sent =
            sent.map_err(|_| Failure::new(Overloaded, format_args!("too much is queued for {owner}")))?;
        sent.map(Place::Remote).map_err(|_| unreachable(owner).transient(true))
    }

    /// A cast gives `None`, because it is queued at once.
    fn send_locally(&self, me: &Member, message: &[u8]) -> Result<Option<Place<'a>>, Failure> {
        let caller = self.caller;
        let head = &self.head;
        let route = caller.router.route(head).ok_or_else(|| Failure::of(Code::NoSuchKind, me, &[]))?;
        let call = head.wants_reply.then(|| {
            let (sender, response) = oneshot::channel();
            let number = caller.local_calls.fetch_add(1, Relaxed);
            let reply_to = ReplyTo::new(Path::Local(sender), number, Some(self.deadline), head.chain.clone());
            (Place::Local(route, reply_to.id, response), reply_to)
        });
        let (place, reply_to) = call.unzip();
        let envelope = match reply_to {
            Some(reply_to) if head.to == Addressee::ActiveEntities => {
                route.serve(head, message, reply_to);
                return Ok(place);
            }
            _ => {
                let decoded = route.context().decode(head, message);
                let decoded = decoded.map_err(|(code, cause)| Failure::of(code, me, brief(&cause)))?;
                Envelope::new(decoded, message, reply_to, Instant::now())
            }
        };
        match route.admit(head, envelope.with_head(head), me.id()) {
            Ok(()) => Ok(place),
            Err(Refused(code, _)) => Err(Failure::of(code, me, &route.detail(code))),
        }
    }

    async fn wait(&mut self, owner: &Member, pending: &mut Pending<'_>) -> Result<Response, Failure> {
        let early = if matches!(pending.place, Place::Remote(_)) {
            WITHDRAWAL.min(self.timeout / 20)
        } else {
            Duration::ZERO
        };
        let mut due: Instant = self.deadline - early;
        let mut cycle: Option<Chain> = None;
        let mut is_withdrawn = false;
        // A member that leaves gives back the stored messages that no actor has begun.
        let mut leave = self.head.message_id.map(|_| Box::pin(self.caller.member.shutdown.ending()));
        let response = loop {
            tokio::select! {
                biased;
                response = timeout_at(due, pending.response()) => match response {
                    Ok(response) => break response,
                    Err(_) if is_withdrawn => {
                        return Err(Failure::new(OutcomeUnknown, format_args!("no answer came within {:?}", self.timeout)));
                    }
                    Err(_) => {
                        due = self.deadline;
                        is_withdrawn = true;
                    }
                },
                Some(()) = OptionFuture::from(leave.as_mut()) => leave = None,
                Some(suspected) = OptionFuture::from(self.suspicion.as_mut()) => {
                    cycle = suspected.ok();
                    self.suspicion = None;
                    if cycle.is_none() {
                        continue;
                    }
                }
            }
            pending.withdraw(false);
        };
        match (response, cycle) {
            (Ok(Response { code: Code::Withdrawn, .. }), Some(cycle)) => Err(Failure::of_cycle(&cycle)),
            (Ok(response), _) => Ok(response),
            (Err(Lost::Unread), _) => Err(unreachable(owner).transient(true)),
            (Err(Lost::Unknown), _) => Err(Failure {
                code: Some(Code::Interrupted),
                ..Failure::new(OutcomeUnknown, format_args!("the link to {owner} broke before it answered"))
            }),
        }
    }
}

fn unreachable(owner: &Member) -> Failure {
    Failure::new(Unreachable, format_args!("there is no link to its host {owner}"))
}
