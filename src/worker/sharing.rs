//! Passes waiting jobs to free workers on other hosts.
//!
//! A host that has a backlog asks a few other hosts to say when they have a *vacancy*, which is a free worker. For each
//! vacancy, the host takes its oldest job out of the queue. A call goes back to its caller, together with the id of the free
//! host. A cast is sent on. A job is only ever in one queue, so it runs at most once. Hosts with no backlog send nothing.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::Pool;
use crate::{
    host::{WINDOW, exchange, send_cast},
    mesh::Link,
    message::{
        Envelope, Loss, ReplyTo,
        protocol::{Addressee, Code, Head, Load},
    },
    time::after,
};

/// A backlog that is gone within this time is not worth a message.
const SHORT_BACKLOG: Duration = Duration::from_millis(20);
/// How many hosts are asked at once, and for how long. After that time, other hosts get their turn.
const ASKED_AT_ONCE: usize = 8;
const TURN: Duration = Duration::from_secs(1);
/// The time for a redirected call to reach the free host, which would otherwise report the same vacancy again.
const REDIRECTION: Duration = Duration::from_millis(5);
/// How long a host may take to confirm a cast. A silent link is cut sooner.
const CONFIRMATION: Duration = Duration::from_secs(10);

impl Pool {
    /// Returns once the member is ending, and no job is on its way.
    pub(super) async fn share_backlog(&self) {
        let member = &self.context.member;
        let mut asked: BTreeSet<String> = BTreeSet::new();
        let mut turns = FuturesUnordered::new();
        loop {
            let cluster_changed = member.cluster_changed.notified();
            let mut backlog_begins = pin!(self.backlog_begins.notified());
            backlog_begins.as_mut().enable();
            let has_backlog: bool = self.has_movable_job();
            for host in if has_backlog { self.hosts_to_ask(&asked) } else { Vec::new() } {
                asked.insert(host.peer.clone());
                turns.push(self.share_with(host));
            }
            tokio::select! {
                biased;
                () = self.until_ending() => break,
                Some(host) = turns.next() => {
                    asked.remove(&host);
                }
                () = cluster_changed, if has_backlog => {}
                () = backlog_begins, if !has_backlog => {}
            }
        }
        turns.count().await;
    }

    async fn until_ending(&self) {
        let member = &self.context.member;
        member.killed.run_until_cancelled(member.shutdown.ending()).await;
    }

    pub(super) fn has_movable_job(&self) -> bool {
        self.jobs.lock().iter().any(|job| job.metadata.is_movable)
    }

    fn hosts_to_ask(&self, asked: &BTreeSet<String>) -> Vec<Arc<Link>> {
        let mut hosts: Vec<Arc<Link>> = self.other_hosts();
        hosts.retain(|host| !asked.contains(&host.peer));
        hosts.truncate(ASKED_AT_ONCE - asked.len());
        hosts
    }

    /// The links to the kind's hosts, in a random order.
    pub(super) fn other_hosts(&self) -> Vec<Arc<Link>> {
        let member = &self.context.member;
        let topology = member.topology.current();
        let mut hosts: Vec<Arc<Link>> =
            topology.hosts(self.kind()).flat_map(|host| member.links.get(host.id())).collect();
        fastrand::shuffle(&mut hosts);
        hosts
    }

    /// Fills the host's vacancies for one turn. Returns the host's id.
    async fn share_with(&self, host: Arc<Link>) -> String {
        let turn_ends: Instant = after(TURN);
        let mut pause: Duration = SHORT_BACKLOG;
        loop {
            let count: usize = tokio::select! {
                biased;
                () = self.until_ending() => 0,
                count = self.await_vacancies(&host, pause, turn_ends) => count,
            };
            let jobs: Vec<Envelope> = self.jobs.lock().take(count.min(WINDOW), |job| job.metadata.is_movable);
            if jobs.is_empty() {
                return host.peer.clone();
            }
            let (calls, casts): (Vec<Envelope>, Vec<Envelope>) =
                jobs.into_iter().partition(|job| job.call().is_some());
            pause = if calls.is_empty() { Duration::ZERO } else { REDIRECTION };
            calls.into_iter().for_each(|call| call.refuse_with(Code::Redirected, host.peer.as_bytes()));
            if join_all(casts.into_iter().map(|cast| self.pass_on(cast, &host))).await.contains(&false) {
                pause = TURN;
            }
        }
    }

    /// How many workers the host has free. Gives 0 if the backlog is gone, or once the turn has ended.
    async fn await_vacancies(&self, host: &Arc<Link>, pause: Duration, turn_ends: Instant) -> usize {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        if turn_ends <= Instant::now() || !self.has_movable_job() {
            return 0;
        }
        let time_left: Option<Duration> = Some(turn_ends.duration_since(Instant::now()));
        let head = Head {
            wants_reply: true,
            kind: self.kind(),
            to: Addressee::Vacancy,
            time_left,
            ..Head::default()
        };
        let response = timeout_at(turn_ends + TURN, exchange(host, &head, &Bytes::new()))
            .await
            .ok()
            .and_then(Result::ok);
        let load = response
            .filter(|response| response.code == Code::Done)
            .and_then(|response| Load::decode(&response.body));
        let count: u32 = load.map_or(0, Load::free_workers);
        if count == 0 {
            sleep_until(turn_ends).await;
        }
        count as usize
    }

    /// Returns whether the host has taken the cast.
    async fn pass_on(&self, mut cast: Envelope, host: &Arc<Link>) -> bool {
        let head = Head { kind: self.kind(), to: Addressee::AnyWorker, ..Head::default() };
        let sent = self
            .context
            .member
            .killed
            .run_until_cancelled(timeout(CONFIRMATION, send_cast(head, host, &mut cast)));
        match sent.await.and_then(Result::ok).unwrap_or(Code::NoReply) {
            Code::Done => return true,
            // The other host may have the job, and no job may be done twice.
            Code::NoReply => self.context.discard(&"".into(), vec![cast], Loss::NoSuccessor),
            code => {
                // A job that another build cannot read would keep the jobs behind it from moving.
                cast.metadata.is_movable = matches!(code, Code::NotHere | Code::Overloaded);
                self.put_back(cast);
            }
        }
        false
    }

    /// Answers a host that has a backlog, once a worker is free here or the host's turn has ended.
    pub(super) fn report_vacancies(self: &Arc<Self>, asker: ReplyTo) {
        let pool: Arc<Self> = self.clone();
        let until: Instant = asker.deadline.unwrap_or_else(Instant::now).min(after(TURN));
        self.context.member.shutdown.spawn(async move {
            let load: Load = timeout_at(until, pool.until_vacancy()).await.unwrap_or_default();
            asker.respond(Code::Done, load.encode());
        });
    }

    async fn until_vacancy(&self) -> Load {
        loop {
            let vacated = self.vacated.notified();
            let load: Load = self.reported_load();
            if load.free_workers() > 0 && !self.context.member.shutdown.is_ending() {
                return load;
            }
            vacated.await;
        }
    }
}
