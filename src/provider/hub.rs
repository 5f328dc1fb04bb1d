//! The view and its subscribers. They live outside the topology actor, so a restart loses neither.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{Events, Life, subscriber::Subscriber};
use crate::{
    AddressFamily, Error, Event, LeftReason, Member, Status, Topology,
    kubernetes::Update,
    membership::{Pod, View},
};

pub(crate) struct Hub {
    cluster: Arc<str>,
    me: Option<String>,
    life: Life,
    state: Mutex<State>,
    /// Sent before the events that describe it. It is also sent when only a non-member has changed.
    topology: watch::Sender<Topology>,
}

struct State {
    view: View,
    sources: BTreeMap<Arc<str>, Source>,
    /// The last `Synced` or `Stale`.
    freshness: Option<Event>,
    unreachable: BTreeSet<String>,
    /// `None` once the member has stopped.
    subscribers: Option<Vec<Box<dyn Subscriber>>>,
}

/// How one namespace's watch is doing.
struct Source {
    following: bool,
    /// The view had everything from before this instant.
    confirmed: Instant,
}

impl Hub {
    pub fn new(
        cluster: Arc<str>,
        me: Option<String>,
        namespaces: &[String],
        family: Option<AddressFamily>,
        life: Life,
    ) -> Self {
        let source =
            |name: &String| (name.as_str().into(), Source { following: false, confirmed: Instant::now() });
        let state = State {
            view: View::new(family),
            sources: namespaces.iter().map(source).collect(),
            freshness: None,
            unreachable: BTreeSet::new(),
            subscribers: Some(Vec::new()),
        };
        Self { cluster, me, life, state: Mutex::new(state), topology: watch::Sender::new(Topology::new()) }
    }

    pub fn topology(&self) -> Topology {
        self.topology.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Topology> {
        self.topology.subscribe()
    }

    pub fn inspect<T>(&self, read: impl FnOnce(&View) -> T) -> T {
        read(&self.state.lock().view)
    }

    /// When the view was last known to be complete.
    pub fn confirmed(&self) -> Instant {
        self.state.lock().sources.values().map(|source| source.confirmed).min().unwrap_or_else(Instant::now)
    }

    pub fn events(&self) -> Events {
        let (feeder, events) = Events::new();
        self.subscribe(feeder);
        events
    }

    /// Tells a subscriber the present state, and from then on every change.
    pub fn subscribe(&self, mut subscriber: impl Subscriber + 'static) {
        let mut state = self.state.lock();
        let topology = state.view.topology().clone();
        let unreachable = state.unreachable.iter().filter_map(|id| topology.member(id)).cloned();
        let open = (topology.members().cloned().map(Event::Joined))
            .chain(state.freshness.clone())
            .chain(unreachable.map(Event::Unreachable))
            .chain(self.life.evicted.is_cancelled().then_some(Event::Evicted))
            .all(|event| subscriber.send(&event));
        if let Some(subscribers) = state.subscribers.as_mut().filter(|_| open) {
            subscribers.retain(|subscriber| subscriber.is_open());
            subscribers.push(Box::new(subscriber));
        }
    }

    /// Applying an update twice changes nothing, so a watcher may repeat one after a restart.
    pub(super) fn apply(&self, namespace: &Arc<str>, update: &Update<Pod>, now: Timestamp) {
        let state = &mut *self.state.lock();
        let Some(source) = state.sources.get_mut(namespace) else { return };
        let mut put = |pod: &Pod| {
            if let Some(skipped) = state.view.put(namespace, pod, now) {
                tracing::warn!(cluster = &*self.cluster, "{skipped}");
            }
        };
        let mut freshness: Option<Event> = None;
        match update {
            Update::Put(pod) => put(pod),
            Update::Removed(pod) => {
                // The last state of a deleted pod can tell that its container died.
                if pod.deleted {
                    put(pod);
                }
                state.view.remove(namespace, &pod.name);
            }
            Update::Listed { objects, unreadable } => {
                objects.iter().for_each(put);
                let names = objects.iter().map(|pod| &pod.name).chain(unreadable);
                state.view.retain(namespace, &names.map(String::as_str).collect());
            }
            Update::Fresh(at) => {
                *source = Source { following: true, confirmed: *at };
                let all = state.sources.values().all(|source| source.following);
                freshness = (all && state.freshness != Some(Event::Synced)).then_some(Event::Synced);
            }
            Update::Failed(error) => {
                source.following = false;
                freshness = self.went_stale(state, error);
            }
        }
        self.settle(state, freshness);
    }

    /// One `Stale` for an outage, and one more each time the server's answer changes.
    fn went_stale(&self, state: &State, error: &Error) -> Option<Event> {
        let told = matches!(&state.freshness, Some(Event::Stale(old)) if old.status() == error.status());
        tracing::debug!(cluster = &*self.cluster, %error, "an attempt failed");
        (!told).then(|| Event::Stale(error.clone()))
    }

    /// Ends the grace periods that are over, and returns the time until the next one ends.
    pub(super) fn tick(&self, now: Timestamp) -> Option<Duration> {
        let age = self.confirmed().elapsed();
        metrics::gauge!("ractor_kube_view_age_seconds", "cluster" => self.cluster.clone()).set(age);
        let state = &mut *self.state.lock();
        if state.view.next_expiry()? <= now {
            state.view.expire(now);
            self.settle(state, None);
        }
        state.view.next_expiry()?.duration_since(now).try_into().ok()
    }

    fn settle(&self, state: &mut State, freshness: Option<Event>) {
        let events = state.view.settle();
        if let Some(event) = &freshness {
            state.view.set_stale(*event != Event::Synced);
        }
        let before = self.topology.send_replace(state.view.topology().clone());
        for event in events.into_iter().chain(freshness) {
            if let Some(member) = event.member().and_then(|member| before.member(member.id())) {
                self.members(member.status()).decrement(1);
            }
            self.publish(state, &event);
            if matches!(&event, Event::Left(member, LeftReason::Expired) if self.is_me(member)) {
                self.evict_locked(state, "its pod's grace period is over");
            }
        }
    }

    fn is_me(&self, member: &Member) -> bool {
        self.me.as_deref() == Some(member.id())
    }

    fn members(&self, status: Status) -> metrics::Gauge {
        metrics::gauge!("ractor_kube_members", "cluster" => self.cluster.clone(), "status" => status.name())
    }

    fn publish(&self, state: &mut State, event: &Event) {
        let cluster = || self.cluster.clone();
        match event {
            Event::Joined(member) => {
                self.members(member.status()).increment(1);
                metrics::counter!("ractor_kube_joins_total", "cluster" => cluster()).increment(1);
            }
            Event::Changed(member) => self.members(member.status()).increment(1),
            Event::Left(member, reason) => {
                state.unreachable.remove(member.id());
                metrics::counter!("ractor_kube_leaves_total", "cluster" => cluster(), "reason" => reason.name())
                    .increment(1);
            }
            _ => {}
        }
        log(&self.cluster, event, state.freshness.is_some());
        if matches!(event, Event::Synced | Event::Stale(_)) {
            state.freshness = Some(event.clone());
        }
        if let Some(subscribers) = &mut state.subscribers {
            subscribers.retain_mut(|subscriber| subscriber.send(event));
        }
    }

    #[cfg(feature = "cluster")]
    pub fn set_reachable(&self, id: &str, reachable: bool) {
        let state = &mut *self.state.lock();
        let Some(member) = state.view.topology().member(id).cloned() else { return };
        if reachable && state.unreachable.remove(id) {
            self.publish(state, &Event::Reachable(member));
        } else if !reachable && state.unreachable.insert(id.to_owned()) {
            self.publish(state, &Event::Unreachable(member));
        }
    }

    pub fn evict(&self, why: &str) {
        self.evict_locked(&mut self.state.lock(), why);
    }

    fn evict_locked(&self, state: &mut State, why: &str) {
        if !self.life.evicted.is_cancelled() {
            tracing::error!(cluster = &*self.cluster, "this member is evicted: {why}");
            self.life.evicted.cancel();
            self.publish(state, &Event::Evicted);
        }
    }

    /// Ends every stream. The last view stays readable, marked stale.
    pub fn close(&self) {
        let mut state = self.state.lock();
        if state.subscribers.take().is_some() {
            state.view.topology().members().for_each(|member| self.members(member.status()).decrement(1));
            state.view.set_stale(true);
            self.topology.send_replace(state.view.topology().clone());
        }
    }
}

/// The first list is logged at debug level, as it can hold thousands of members.
fn log(cluster: &str, event: &Event, after_first_list: bool) {
    match event {
        Event::Joined(member) if after_first_list => tracing::info!(cluster, %member, "member joined"),
        Event::Left(member, reason) => tracing::info!(cluster, %member, %reason, "member left"),
        Event::Synced => tracing::info!(cluster, "the view is in sync"),
        Event::Stale(error) => tracing::warn!(cluster, %error, "the view is stale"),
        Event::Unreachable(member) => tracing::warn!(cluster, %member, "member is unreachable"),
        Event::Reachable(member) => tracing::info!(cluster, %member, "member is reachable again"),
        _ => tracing::debug!(cluster, "{event}"),
    }
}
