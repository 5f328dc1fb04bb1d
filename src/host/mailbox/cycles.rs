//! Finds the calls that could never be answered, because their target waits for their caller.
//!
//! Only the last caller in a chain is certainly still waiting. An earlier caller may have got its reply, so that
//! caller's own mailbox checks when the call arrives there.

use tokio::sync::oneshot;

use super::{Mailbox, State, turn::Turn};
use crate::message::{
    Envelope, Role,
    chain::{Chain, Hop},
};

impl State {
    /// The chains of the calls that cannot be answered before the actor's present hook returns.
    fn chains(&self) -> impl DoubleEndedIterator<Item = &Chain> {
        let queued = self.queue.iter().filter_map(Envelope::call);
        let queued =
            queued.filter(|call| !call.chain.is_empty() && !call.is_abandoned()).map(|call| &call.chain);
        let elsewhere = Some(&self.actor.new_owners_chain).filter(|chain| !chain.is_empty());
        self.turn.iter().filter_map(Turn::chain).chain(queued).chain(elsewhere)
    }
}

impl Mailbox {
    pub fn hop(&self) -> Hop {
        Hop::new(self.context.settings.name, (self.context.role == Role::Entity).then_some(&self.identity))
    }

    /// The chain of the newest call to this entity that another entity is waiting for.
    pub fn last_chain(&self) -> Option<Chain> {
        self.state.lock().chains().next_back().cloned()
    }

    /// Returns when another actor is waiting for a call to this actor, which has not started.
    pub(in crate::host) async fn until_awaited(&self) {
        self.until(|state| state.chains().next().is_some()).await;
    }

    /// The chain for a message from the actor's hook to `target`. If a waiting call's chain already contains
    /// `target`, that chain is used, so that the cycle is found.
    fn chain_from(&self, state: &State, me: &Hop, target: u64) -> Chain {
        let chain = state.chains().find(|chain| chain.has(target)).or_else(|| state.chains().next());
        match self.context.role {
            // A worker is represented by its job, which is in the chain already.
            Role::Worker => chain.cloned().unwrap_or_default(),
            _ => chain.unwrap_or(&Chain::default()).and(me),
        }
    }

    /// Notes that the actor's hook calls `target`. Returns the chain for that call, and a channel on which the call
    /// hears of a likely cycle. The error is a cycle that is certain.
    pub fn begin_call(&self, target: u64) -> Result<(Chain, oneshot::Receiver<Chain>), Chain> {
        let me = self.hop();
        let state = &mut *self.state.lock();
        let waiter =
            state.chains().filter_map(|chain| chain.0.last()).chain([&me]).find(|hop| hop.key == target);
        if let Some(waiter) = waiter {
            let between = Some(&me).filter(|_| me.key != target);
            return Err(Chain(
                [Some(waiter), between, Some(waiter)].into_iter().flatten().cloned().collect(),
            ));
        }
        let chain = self.chain_from(state, &me, target);
        let (sender, receiver) = oneshot::channel();
        let awaits = &mut state.actor.awaits;
        if awaits.len() == awaits.capacity() {
            awaits.retain(|(_, caller)| !caller.is_closed());
        }
        awaits.push((target, sender));
        Ok((chain, receiver))
    }

    /// Whether a call with this chain comes from an actor that this actor's hook is waiting for.
    pub(super) fn closes_cycle(&self, state: &mut State, chain: &Chain) -> bool {
        let me = self.hop();
        let awaits = &mut state.actor.awaits;
        awaits.retain(|(_, caller)| !caller.is_closed());
        let is_awaited = |hop: &Hop| awaits.iter().any(|(target, _)| *target == hop.key);
        if chain.0.array_windows().any(|[one, next]| one.key == me.key && is_awaited(next)) {
            return true;
        }
        // Two entities that call each other at the same moment both get past `begin_call`. So tell our own call of
        // the likely cycle. The cycle is real if our call is still queued. Otherwise the other entity has replied
        // first.
        for (target, caller) in awaits.extract_if(.., |(target, _)| chain.has(*target)) {
            let _ = chain.and(&me).cycle(target).map(|cycle| caller.send(cycle));
        }
        false
    }

    /// Records the chain of a call that waits elsewhere for this actor to stop. Returns whether that call closes a
    /// cycle.
    pub fn awaited_by(&self, chain: &Chain) -> bool {
        let state = &mut *self.state.lock();
        let is_cycle = self.closes_cycle(state, chain);
        state.actor.new_owners_chain = if is_cycle { Chain::default() } else { chain.clone() };
        is_cycle
    }
}
