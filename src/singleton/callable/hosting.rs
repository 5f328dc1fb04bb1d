//! Tells a singleton's driver whether the actor may run, and where its messages go after a term.

use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use tokio::time::timeout_at;

use super::{CallableSingleton, State, Term};
use crate::{
    host::{Factory, Hosting, Mailbox, Outcome, drive, exchange},
    lifecycle::{Ownership, Right, Rules, Successor},
    mesh::Link,
    message::{
        Envelope, Loss,
        protocol::{Addressee, Code, Head, Stamp},
    },
    runtime::LocalLease,
};

struct Hosted {
    singleton: Arc<CallableSingleton>,
    mailbox: Arc<Mailbox>,
}

/// Returns the mailbox of the new driver.
pub(super) fn spawn_driver(singleton: Arc<CallableSingleton>) -> Arc<Mailbox> {
    let mailbox: Arc<Mailbox> = Mailbox::new(singleton.kind().clone(), "".into(), true);
    let hosted = Hosted { singleton, mailbox: mailbox.clone() };
    mailbox.context.member.shutdown.tasks.spawn(async move {
        let mailbox: Arc<Mailbox> = hosted.mailbox.clone();
        tokio::select! {
            biased;
            () = mailbox.wake_when_killed() => {}
            () = drive(hosted) => {}
        }
    });
    mailbox
}

impl Term {
    fn may_start_actor(&self) -> bool {
        self.unasked.is_empty() && (self.is_last || !self.control.ending.is_cancelled())
    }
}

impl State {
    fn next_holders_link(&self) -> Option<Arc<Link>> {
        self.next_holder.as_ref().filter(|holder| !holder.is_abandoned())?.link().cloned()
    }
}

impl Hosted {
    /// Gives up the casts from before a missed term. The driver gets here before each of its actions.
    fn discard_overtaken(&self) {
        let Some(token) = self.singleton.state.lock().overtaken else { return };
        let casts: Vec<Envelope> = self.mailbox.take_stamped_by(token);
        if !casts.is_empty() {
            self.mailbox.context.discard(&self.mailbox.identity, casts, Loss::NoSuccessor);
            self.mailbox.wake();
        }
    }
}

impl Hosting for Hosted {
    fn mailbox(&self) -> &Arc<Mailbox> {
        &self.mailbox
    }

    fn rules(&self) -> Rules {
        self.mailbox.context.rules(true)
    }

    fn ownership(&self) -> Ownership {
        self.discard_overtaken();
        let member = &self.mailbox.context.member;
        let state = self.singleton.state.lock();
        let is_killed: bool = member.killed.is_cancelled();
        let term: Option<&Term> = state.term.as_ref().filter(|_| !is_killed);
        let right: Right = match term {
            Some(term) => term.unasked.last().cloned().map_or(Right::Granted, Right::HeldBy),
            None => Right::Lost { is_exclusive: false },
        };
        let successor: Successor = if term.is_some() || is_killed || member.shutdown.evicted.is_cancelled() {
            Successor::None
        } else if state.next_holders_link().is_some() {
            Successor::Reachable
        } else if self.singleton.judge(|outlook| outlook.has_only_older_successors()) {
            Successor::None
        } else {
            Successor::Expected
        };
        Ownership {
            right,
            changes: state.changes,
            has_token: term.is_some_and(Term::may_start_actor),
            is_revoked: is_killed || state.actor.as_ref().is_some_and(LocalLease::is_revoked),
            successor,
            leave_by: member.shutdown.stop_by().filter(|_| term.is_none_or(|term| term.is_last)),
        }
    }

    fn admit(&mut self, changes: u64) -> Option<(u64, LocalLease)> {
        let state = &mut *self.singleton.state.lock();
        let term: &Term =
            state.term.as_ref().filter(|term| state.changes == changes && term.may_start_actor())?;
        self.mailbox.resume();
        state.overtaken = None;
        Some((term.control.token, state.actor.insert(term.control.lease.clone()).clone()))
    }

    fn factory(&self) -> &Factory {
        &self.singleton.factory
    }

    /// A term has only one actor.
    fn ended(&mut self, outcome: &mut Outcome) {
        // Each term starts an actor anyway.
        outcome.ending.was_subscribed = false;
        self.singleton.update(|state| {
            state.actor = None;
            state.failure = outcome.failure.take();
            state.end_term();
        });
    }

    fn remove(&mut self) -> bool {
        let mut state = self.singleton.state.lock();
        let is_killed: bool = self.mailbox.context.member.killed.is_cancelled();
        if !self.mailbox.is_empty() || state.term.as_ref().is_some_and(|term| !term.is_last && !is_killed) {
            return false;
        }
        state.end_term();
        state.mailbox = None;
        state.overtaken = None;
        state.next_holder.take().into_iter().for_each(|holder| holder.respond(Code::Done, Vec::new()));
        self.singleton.changed.notify_waiters();
        true
    }

    /// A peer that does not answer is not asked again. The peer then finds that it has missed this term.
    fn ask_for_release(&self, peer: Arc<str>, changes: u64) -> BoxFuture<'static, bool> {
        let singleton: Arc<CallableSingleton> = self.singleton.clone();
        let mailbox: Arc<Mailbox> = self.mailbox.clone();
        let term = singleton.state.lock().term.as_ref().map(|term| (term.control.token, term.collect_by));
        Box::pin(async move {
            if let Some((token, collect_by)) = term
                && let Ok(link) = mailbox.context.member.links.get(&peer)
            {
                let stamp = Some(Stamp { time: token, place: 0 });
                let head = Head { to: Addressee::NextTerm, stamp, ..mailbox.head() };
                let _ = timeout_at(collect_by, exchange(&link, &head, &Bytes::new())).await;
            }
            singleton.update(|state| {
                if let Some(term) = state.term.as_mut().filter(|_| state.changes == changes) {
                    term.unasked.retain(|other| *other != peer);
                }
            });
            true
        })
    }

    fn last_term(&self) -> Option<u64> {
        Some(self.singleton.state.lock().last_token)
    }

    fn successor(&self) -> Option<Arc<Link>> {
        self.singleton.state.lock().next_holders_link()
    }
}
