//! Runs a singleton that takes calls. Its mailbox outlives a term, so that the waiting casts reach the next term.
//!
//! Nobody knows the next holder until the Lease is released. So each new holder asks all its peers for the casts that
//! they have from earlier terms, and starts its actor only when all have answered. The tokens of terms count up by
//! one. A member that finds that it has missed a term therefore gives its casts up, because that term may have
//! handled later casts.

mod census;
mod hosting;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

pub(crate) use self::census::SingletonCensus;
use super::{
    Inbox, Singleton, TermControl,
    bidding::Outlook,
    succession::{COLLECTION_TIMEOUT, has_missed_term, takes_forwarded},
};
use crate::{
    host::{Factory, KindContext, Mailbox, Route},
    message::{
        CallId, Envelope, Loss, Refused, ReplyTo,
        protocol::{Code, Head},
    },
    provider::Snapshot,
    runtime::LocalLease,
    time::after,
};

/// How long a holder that is leaving waits for its view to catch up.
const VIEW_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct CallableSingleton {
    /// Set when the mesh starts, which is before any term.
    context: OnceLock<Arc<KindContext>>,
    factory: Box<Factory>,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// From the beginning of a term until no message is left after a term.
    mailbox: Option<Arc<Mailbox>>,
    term: Option<Term>,
    /// How many terms have begun or ended here.
    changes: u64,
    /// The token of this member's latest term.
    last_token: u64,
    /// The token of our last term before a term that we have missed. Casts that were being forwarded at that moment can
    /// still come back into the mailbox, and have to be given up too.
    overtaken: Option<u64>,
    /// The lease of the actor, while there is an actor.
    actor: Option<LocalLease>,
    failure: Option<String>,
    /// The holder of the next term, which waits for our casts.
    next_holder: Option<ReplyTo>,
}

struct Term {
    control: TermControl,
    /// The peers that may still have casts from earlier terms, and until when to wait for them.
    unasked: Vec<Arc<str>>,
    collect_by: Instant,
    /// The member is leaving and no other member takes the waiting messages, so this term handles them.
    is_last: bool,
}

/// Ends the term however [`CallableSingleton::serve_term`] ends.
struct TermEnd<'a>(&'a CallableSingleton);

impl Drop for TermEnd<'_> {
    fn drop(&mut self) {
        self.0.update(State::end_term);
    }
}

impl State {
    fn end_term(&mut self) {
        if let Some((term, mailbox)) = self.term.take().zip(self.mailbox.as_ref()) {
            self.changes += 1;
            mailbox.pause();
            mailbox.stamp(term.control.token);
        }
    }

    /// Takes out the waiting messages if a term lies between our last term and the term with this token.
    fn take_if_overtaken(&mut self, token: u64) -> Vec<Envelope> {
        let mailbox = self.mailbox.as_ref().filter(|_| has_missed_term(self.last_token, token));
        let Some(mailbox) = mailbox else { return Vec::new() };
        self.overtaken = Some(self.last_token);
        mailbox.take(|_| true)
    }
}

impl CallableSingleton {
    pub fn new(factory: Box<Factory>) -> Self {
        Self { context: OnceLock::new(), factory, state: Mutex::default(), changed: Notify::new() }
    }

    /// What the singleton's candidate needs.
    pub fn registration(self: Arc<Self>, name: &str) -> Singleton {
        let inbox: Arc<dyn Inbox> = self.clone();
        let run = Box::new(move |control: TermControl| self.clone().serve_term(control).boxed());
        Singleton { name: name.into(), run, inbox: Some(inbox) }
    }

    pub fn set_up(&self, context: Arc<KindContext>) {
        let _ = self.context.set(context);
    }

    fn kind(&self) -> &Arc<KindContext> {
        self.context.get().expect("a join with a callable singleton starts the mesh before any term or route")
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        let result: T = change(state);
        state.mailbox.iter().for_each(|mailbox| mailbox.wake());
        self.changed.notify_waiters();
        result
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition(&self.state.lock()) {
                return;
            }
            changed.await;
        }
    }

    /// Runs the actor for one term, and returns when the actor is gone. The error says why the actor failed.
    async fn serve_term(self: Arc<Self>, control: TermControl) -> Result<(), String> {
        self.begin_term(&control);
        let end = TermEnd(&self);
        tokio::select! {
            biased;
            () = control.lease.revoked() => {}
            () = self.until(|state| state.term.is_none()) => {}
            () = self.wind_down(&control) => {}
        }
        drop(end);
        let is_over = |state: &State| state.actor.is_none();
        tokio::select! {
            biased;
            () = self.until(is_over) => {}
            // The driver has to see the revocation, so that it kills the actor.
            () = control.lease.revoked() => self.update(|_| ()),
        }
        self.until(is_over).await;
        self.state.lock().failure.take().map_or(Ok(()), Err)
    }

    fn begin_term(self: &Arc<Self>, control: &TermControl) {
        let context: &Arc<KindContext> = self.kind();
        let peers = context.member.links.all();
        let term = Term {
            control: control.clone(),
            unasked: peers.iter().map(|link| link.peer.as_str().into()).collect(),
            collect_by: after(COLLECTION_TIMEOUT),
            is_last: false,
        };
        let overtaken: Vec<Envelope> = self.update(|state| {
            let overtaken: Vec<Envelope> = state.take_if_overtaken(control.token);
            state.term = Some(term);
            state.changes += 1;
            state.last_token = control.token;
            state.next_holder = None;
            state.mailbox.get_or_insert_with(|| hosting::spawn_driver(self.clone()));
            overtaken
        });
        context.discard(&"".into(), overtaken, Loss::NoSuccessor);
    }

    fn judge(&self, question: impl FnOnce(Outlook<'_>) -> bool) -> bool {
        let KindContext { member, settings, .. } = &**self.kind();
        let Snapshot { topology, findings, profiles, .. } = &member.topology.snapshot();
        question(Outlook {
            me: &member.me,
            singleton: settings.name,
            topology,
            findings,
            profiles,
            has_mesh: true,
        })
    }

    /// Returns when the term should end.
    async fn wind_down(&self, control: &TermControl) {
        let member = &self.kind().member;
        control.ending.cancelled().await;
        // A term that ends without having asked would look to the peers like a term that they have missed.
        self.until(|state| state.term.as_ref().is_none_or(|term| term.unasked.is_empty())).await;
        if !member.shutdown.leaving.is_cancelled() {
            return;
        }
        if self.judge(|outlook| outlook.is_last_candidate()) {
            // A candidate that has only just joined may not be in the view yet.
            let mut views = member.topology.watch();
            let _ =
                timeout(VIEW_TIMEOUT, views.wait_for(|view| view.topology.shows_leave_of(&member.me))).await;
        }
        if control.is_for_backlog || self.judge(|outlook| outlook.is_last_candidate()) {
            let mut deadline = member.shutdown.next_stop_by(None).await;
            // An eviction brings the deadline forward, and the lifecycle has to learn of that.
            loop {
                self.update(|state| state.term.iter_mut().for_each(|term| term.is_last = true));
                tokio::select! {
                    biased;
                    () = self.until(|state| state.term.is_none()) => return,
                    earlier = member.shutdown.next_stop_by(Some(deadline)) => deadline = earlier,
                }
            }
        }
    }

    /// Queues an envelope from the member `sender`. Returns the mailbox if it has to be fed.
    fn accept(
        &self,
        head: &Head<'_>,
        envelope: Envelope,
        sender: &str,
    ) -> Result<Option<Arc<Mailbox>>, Refused> {
        let state = self.state.lock();
        let Some(mailbox) = &state.mailbox else { return Err(Refused(Code::NotHere, envelope)) };
        let term: Option<&Term> = state.term.as_ref().filter(|term| term.control.lease.is_held());
        let is_stopping: bool = state.actor.as_ref().is_some_and(LocalLease::is_held);
        // While the actor is stopping, casts wait here for the next term, and callers try again. A last term takes only
        // what other actors need to finish their own work.
        let is_last: bool = term.is_some_and(|term| term.is_last);
        let is_accepted: bool = match envelope.call() {
            None if envelope.is_forwarded() => term.is_some_and(|term| {
                term.unasked.iter().any(|it| **it == *sender)
                    && takes_forwarded(term.control.token, head.last_term)
            }),
            _ if term.is_some_and(|term| !term.control.ending.is_cancelled()) => true,
            _ if is_last => envelope.metadata.is_from_actor,
            None => is_stopping,
            Some(call) if is_stopping && !call.chain.is_empty() && mailbox.awaited_by(&call.chain) => {
                return Err(Refused(Code::Cycle, envelope));
            }
            Some(_) => false,
        };
        if !is_accepted {
            return Err(Refused(Code::NotHere, envelope));
        }
        Ok(mailbox.push(envelope)?.then(|| mailbox.clone()))
    }
}

impl Inbox for CallableSingleton {
    fn needs_term(&self) -> bool {
        let has_backlog: bool = self.state.lock().mailbox.is_some();
        has_backlog && self.judge(|outlook| outlook.needs_last_term(self.has_waiting()))
    }

    fn has_waiting(&self) -> bool {
        self.state.lock().mailbox.as_ref().is_some_and(|mailbox| mailbox.status().0.has_waiting)
    }

    fn until_empty(&self) -> BoxFuture<'_, ()> {
        Box::pin(self.until(|state| state.mailbox.is_none()))
    }
}

impl Route for Arc<CallableSingleton> {
    fn context(&self) -> &KindContext {
        self.kind()
    }

    fn deliver(&self, head: &Head<'_>, envelope: Envelope, sender: &str) -> Result<(), Refused> {
        self.accept(head, envelope, sender)?.inspect(|mailbox| mailbox.feed());
        Ok(())
    }

    fn withdraw(&self, _identity: &str, call: CallId, is_abandoned: bool) {
        let mailbox: Option<Arc<Mailbox>> = self.state.lock().mailbox.clone();
        mailbox.inspect(|mailbox| mailbox.withdraw(call, is_abandoned));
    }

    /// Answers the holder of a new term, once our casts have been forwarded to that holder.
    fn serve(&self, head: &Head<'_>, _message: &[u8], reply_to: ReplyTo) {
        let token: u64 = head.stamp.map_or(0, |stamp| stamp.time);
        let overtaken: Vec<Envelope> = self.update(|state| {
            if state.mailbox.is_none() || token <= state.last_token {
                reply_to.respond(Code::Done, Vec::new());
                return Vec::new();
            }
            state.next_holder = Some(reply_to);
            state.take_if_overtaken(token)
        });
        self.kind().discard(&"".into(), overtaken, Loss::NoSuccessor);
    }
}
