//! Tells the driver of one identity whether its entity may run, and where its messages go when it moves.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use bytes::{Buf, Bytes};
use futures::future::BoxFuture;
use tokio::time::Instant;

use super::{Catalog, successor};
use crate::{
    Topology,
    host::{Factory, Hosting, Mailbox, Outcome, drive, exchange},
    lifecycle::{KillCause, Ownership, Right, Rules, Successor},
    mesh::Link,
    message::{
        Response,
        protocol::{Addressee, Code, Head},
    },
    runtime::LocalLease,
    time::LONGEST,
};

/// The idle timeout of an entity that was started with very many others, only for its stored messages.
const CROWD_IDLE_TIMEOUT: Duration = Duration::from_millis(50);

struct Identity {
    catalog: Arc<Catalog>,
    mailbox: Arc<Mailbox>,
    /// The lease of the run in which the identity was accepted. The identity does not outlive that run.
    lease: LocalLease,
}

pub(super) fn spawn_driver(catalog: Arc<Catalog>, mailbox: Arc<Mailbox>, lease: LocalLease) {
    let tasks = catalog.context.member.shutdown.tasks.clone();
    tasks.spawn(drive(Identity { catalog, mailbox, lease }));
}

impl Identity {
    fn find_successor(&self, right: &Right, has_lease: bool) -> Successor {
        let member = &self.catalog.context.member;
        let kind: &str = self.catalog.context.settings.name;
        let topology: Topology = member.topology.current();
        if matches!(right, Right::Lost { .. }) {
            successor::of_lost(&topology, kind, has_lease && self.successor().is_some())
        } else {
            successor::of_leaving(&topology, kind, &member.me)
        }
    }

    fn gauge(&self) -> metrics::Gauge {
        let context = &self.catalog.context;
        metrics::gauge!("ractor_kube_entities", "cluster" => context.member.cluster.clone(), "kind" => context.settings.name)
    }
}

impl Hosting for Identity {
    fn mailbox(&self) -> &Arc<Mailbox> {
        &self.mailbox
    }

    fn rules(&self) -> Rules {
        let rules: Rules = self.catalog.context.rules(self.mailbox.always_runs);
        let is_brief: bool = rules.idle_timeout <= LONGEST && self.mailbox.is_of_crowd();
        if is_brief {
            Rules { idle_timeout: rules.idle_timeout.min(CROWD_IDLE_TIMEOUT), ..rules }
        } else {
            rules
        }
    }

    fn ownership(&self) -> Ownership {
        let member = &self.catalog.context.member;
        let mut contents = self.catalog.contents.lock();
        let (right, changes) = contents.table.right(&self.mailbox.identity).unwrap_or_default();
        let can_issue: bool = contents.permit.as_ref().is_some_and(|permit| permit.tokens.can_issue());
        let leave_by: Option<Instant> = member.shutdown.stop_by();
        drop(contents);
        let has_lease: bool = self.lease.is_held();
        if member.killed.is_cancelled() || (!has_lease && self.lease.is_revoked()) {
            let right = Right::Lost { is_exclusive: false };
            return Ownership { right, changes, is_revoked: true, leave_by, ..Ownership::default() };
        }
        let has_token: bool = has_lease && can_issue;
        if !has_token {
            self.catalog.awaits_renewal.store(true, Relaxed);
        }
        let is_departing: bool = leave_by.is_some() || matches!(right, Right::Lost { .. });
        let successor = if is_departing { self.find_successor(&right, has_lease) } else { Successor::None };
        Ownership { right, changes, has_token, is_revoked: false, successor, leave_by }
    }

    fn admit(&mut self, changes: u64) -> Option<(u64, LocalLease)> {
        let contents = self.catalog.contents.lock();
        let may_run: bool = contents.table.may_run(&self.mailbox.identity, changes) && self.lease.is_held();
        let token: u64 = contents.permit.as_ref().filter(|_| may_run)?.tokens.issue()?;
        self.mailbox.resume();
        drop(contents);
        self.catalog.context.activations().increment(1);
        self.gauge().increment(1);
        self.catalog.running.fetch_add(1, Relaxed);
        Some((token, self.lease.clone()))
    }

    fn factory(&self) -> &Factory {
        &self.catalog.factory
    }

    fn ended(&mut self, outcome: &mut Outcome) {
        let context = &self.catalog.context;
        self.gauge().decrement(1);
        self.catalog.running.fetch_sub(1, Relaxed);
        let missed_post_stop: bool = outcome
            .killed_for
            .is_some_and(|it| !matches!(it, KillCause::StartTimeout(_) | KillCause::Unneeded));
        // Once all actors are being killed, the catalog has counted this entity already.
        if missed_post_stop
            && context.member.shutdown.leaving.is_cancelled()
            && !context.member.killed.is_cancelled()
        {
            self.catalog.killed.fetch_add(1, Relaxed);
        }
        if let Some(cause) = &outcome.failure {
            context.warn(&self.mailbox.identity, "an entity failed", cause);
        }
    }

    fn remove(&mut self) -> bool {
        self.catalog.remove_if_empty(&self.mailbox)
    }

    fn ask_for_release(&self, holder: Arc<str>, changes: u64) -> BoxFuture<'static, bool> {
        let catalog: Arc<Catalog> = self.catalog.clone();
        let mailbox: Arc<Mailbox> = self.mailbox.clone();
        Box::pin(async move {
            let Some(clock) = ask(&mailbox, &holder).await else { return false };
            let contents = &mut *catalog.contents.lock();
            // An answer with an impossible clock is refused.
            let is_credible: bool =
                contents.permit.as_ref().is_some_and(|it| it.tokens.pass_peer(clock).is_ok());
            if is_credible {
                contents.table.released_by(&mailbox.identity, changes, holder);
            }
            is_credible
        })
    }

    fn successor(&self) -> Option<Arc<Link>> {
        let context = &self.catalog.context;
        let topology: Topology = context.member.topology.current();
        context.member.links.get(topology.owner(context.settings.name, &self.mailbox.identity)?.id()).ok()
    }

    fn resume(&self, changes: u64) {
        let contents = self.catalog.contents.lock();
        if contents.table.may_run(&self.mailbox.identity, changes) {
            self.mailbox.resume();
        }
    }

    fn stop_if_idle(&self, last_used: Instant) {
        self.catalog.pacer.stop_if_idle(self.mailbox.clone(), last_used);
    }
}

/// Waits until `holder` no longer has the identity, and returns the holder's clock.
async fn ask(mailbox: &Mailbox, holder: &str) -> Option<u64> {
    let link: Arc<Link> = mailbox.context.member.links.until_linked(holder).await;
    // Send the chain, because the old activation may be waiting for an actor whose call is queued here.
    let head =
        Head { to: Addressee::Release, chain: mailbox.last_chain().unwrap_or_default(), ..mailbox.head() };
    let Response { code, mut body } = exchange(&link, &head, &Bytes::new()).await.ok()?;
    if code == Code::Cycle {
        let calls = mailbox.take(|envelope| envelope.call().is_some_and(|call| call.chain == head.chain));
        calls.into_iter().for_each(|call| call.refuse(Code::Cycle));
    }
    body.try_get_u64().ok().filter(|_| code == Code::Done)
}
