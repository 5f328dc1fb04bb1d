//! The topology actor applies each message to the view, publishes a snapshot, and then sends the events.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::{OwnedMutexGuard, mpsc, watch},
    time::{Instant, sleep},
};

use super::{Snapshot, TopologyHandle, handle::Message, subscriber::Subscriber, telemetry::Telemetry};
use crate::{
    AddressFamily, Event, LeftReason,
    kubernetes::{Api, Update},
    membership::{Pod, View},
    runtime::Shutdown,
    time::after,
};

const TICK: Duration = Duration::from_secs(1);

// Without its `cluster` feature, ractor implements this for all types.
#[cfg(feature = "cluster")]
impl ractor::Message for Event {}

/// The actor's state. The inbox is part of this state, and is not ractor's mailbox, so that a restart loses no
/// message.
pub(crate) struct TopologyActor {
    me: Option<String>,
    api: Arc<Api>,
    shutdown: Shutdown,
    telemetry: Telemetry,
    inbox: mpsc::UnboundedReceiver<Message>,
    view: View,
    sources: BTreeMap<Arc<str>, Source>,
    subscribers: Vec<Box<dyn Subscriber>>,
    /// The next snapshot to publish.
    draft: Snapshot,
    published: watch::Sender<Snapshot>,
}

/// The state of one namespace's watch.
struct Source {
    following: bool,
    /// The view has every change from before this instant.
    confirmed: Instant,
    version: u64,
}

impl TopologyActor {
    pub fn new(
        me: Option<String>,
        namespaces: &[String],
        family: Option<AddressFamily>,
        api: Arc<Api>,
        shutdown: Shutdown,
    ) -> (Self, TopologyHandle) {
        let now = Instant::now();
        let (sender, inbox) = mpsc::unbounded_channel();
        let (published, snapshots) = watch::channel(Snapshot::empty());
        let source =
            |name: &String| (name.as_str().into(), Source { following: false, confirmed: now, version: 0 });
        let draft = snapshots.borrow().clone();
        let actor = Self {
            me,
            telemetry: Telemetry::new(api.cluster.clone()),
            api,
            shutdown,
            inbox,
            view: View::new(family),
            sources: namespaces.iter().map(source).collect(),
            subscribers: Vec::new(),
            draft,
            published,
        };
        (actor, TopologyHandle { inbox: sender, snapshots, refresh: watch::Sender::new(0) })
    }

    pub async fn run(mut this: OwnedMutexGuard<Self>) {
        let evicted = this.shutdown.evicted.clone();
        let mut evicted = pin!(evicted.cancelled());
        let mut tick = pin!(sleep(Duration::ZERO));
        loop {
            let this = &mut *this;
            tokio::select! {
                biased;
                () = &mut evicted, if !this.draft.evicted => this.publish(None),
                () = &mut tick => tick.as_mut().reset(after(this.tick())),
                message = this.inbox.recv() => match message {
                    Some(message) => this.handle(message),
                    None => return,
                },
            }
        }
    }

    /// Ends every subscriber's stream. Call this once the actor has stopped. The last view stays readable, and is
    /// marked as stale.
    pub fn close(&mut self) {
        self.inbox.close();
        while let Ok(message) = self.inbox.try_recv() {
            self.handle(message);
        }
        self.view.set_stale(true);
        self.publish(None);
        self.telemetry.show_members(&crate::Topology::new());
        self.subscribers.clear();
    }

    fn handle(&mut self, message: Message) {
        match message {
            Message::Apply(namespace, update, done) => {
                let freshness = self.apply(&namespace, &update);
                self.publish(freshness);
                let _ = done.send(());
            }
            Message::Subscribe(mut subscriber, missed) => {
                self.subscribers.retain(|subscriber| subscriber.is_open());
                if missed.all(|event| subscriber.send(event)) {
                    self.subscribers.push(subscriber);
                }
            }
            #[cfg(feature = "cluster")]
            Message::Reachable(id, reachable) => {
                let Some(member) = self.view.topology().member(&id).cloned() else { return };
                if self.draft.unreachable.contains(&id) == reachable {
                    let event = if reachable { Event::Reachable } else { Event::Unreachable };
                    self.publish(Some(event(member)));
                }
            }
        }
    }

    /// Applies an update to the view. Returns a `Synced` or a `Stale` if subscribers need to be sent that event.
    fn apply(&mut self, namespace: &Arc<str>, update: &Update<Pod>) -> Option<Event> {
        let source = self.sources.get_mut(namespace)?;
        let now = self.api.now();
        let mut put = |pod: &Pod| {
            if let Some(skipped) = self.view.put(namespace, pod, now) {
                tracing::warn!(cluster = &*self.api.cluster, "{skipped}");
            }
        };
        if let Update::Put(Pod { version, .. })
        | Update::Removed(Pod { version, .. })
        | Update::Listed { version, .. } = update
        {
            source.version = version.parse().unwrap_or(0);
        }
        match update {
            Update::Put(pod) => put(pod),
            Update::Removed(pod) => {
                // The last state of a deleted pod can tell that its container died.
                if pod.deleted {
                    put(pod);
                }
                self.view.remove(namespace, &pod.name);
            }
            Update::Listed { objects, unreadable, .. } => {
                self.draft.lists += 1;
                objects.iter().for_each(put);
                let names = objects.iter().map(|pod| &pod.name).chain(unreadable);
                self.view.retain(namespace, &names.map(String::as_str).collect());
            }
            Update::Fresh(at) => {
                source.following = true;
                source.confirmed = *at;
                let all = self.sources.values().all(|source| source.following);
                return (all && self.draft.freshness != Some(Event::Synced)).then_some(Event::Synced);
            }
            Update::Failed(error) => {
                source.following = false;
                tracing::debug!(cluster = &*self.api.cluster, %error, "an attempt failed");
                // Send one `Stale` for an outage, and another each time the server's HTTP status changes.
                let told = matches!(&self.draft.freshness, Some(Event::Stale(old)) if old.status() == error.status());
                return (!told).then(|| Event::Stale(error.clone()));
            }
        }
        None
    }

    /// Removes the members whose grace period is over, and returns the time until the next tick.
    fn tick(&mut self) -> Duration {
        let ages = self.sources.values().map(|source| source.confirmed.elapsed());
        self.telemetry.view_age(ages.max().unwrap_or_default());
        let now = self.api.now();
        if self.view.next_expiry().is_some_and(|end| end <= now) {
            self.view.expire(now);
            self.publish(None);
        }
        let expiry = self.view.next_expiry().and_then(|end| end.duration_since(now).try_into().ok());
        expiry.map_or(TICK, |wait: Duration| wait.min(TICK))
    }

    /// Publishes the changes of the view, followed by `extra`.
    fn publish(&mut self, extra: Option<Event>) {
        let mut events = self.view.settle();
        events.extend(extra);
        let expired = |event: &Event| match event {
            Event::Left(member, LeftReason::Expired) => self.me.as_deref() == Some(member.id()),
            _ => false,
        };
        if events.iter().any(expired) {
            self.shutdown.evict(&self.api.cluster, "its pod's grace period is over");
        }
        events
            .extend((self.shutdown.evicted.is_cancelled() && !self.draft.evicted).then_some(Event::Evicted));
        events.iter().for_each(|event| self.record(event));

        let first = self.draft.later.clone();
        if !events.is_empty() {
            self.telemetry.show_members(self.view.topology());
            self.draft.later.append(events);
        }
        self.draft.topology = self.view.topology().clone();
        self.draft.findings = self.view.findings().clone();
        self.draft.profiles = self.view.profiles().clone();
        self.draft.versions = self.sources.values().map(|source| source.version).collect();
        self.published.send_replace(self.draft.clone());
        first.all(|event| {
            self.subscribers.retain_mut(|subscriber| subscriber.send(event));
            true
        });
    }

    /// Counts and logs an event, and stores the part of its effect that a later subscriber has to be told.
    fn record(&mut self, event: &Event) {
        self.telemetry.count(event);
        self.telemetry.log(event, self.draft.freshness.is_some());
        let unreachable = &mut self.draft.unreachable;
        match event {
            Event::Unreachable(member) => {
                Arc::make_mut(unreachable).insert(member.id().into());
            }
            Event::Reachable(member) | Event::Left(member, _) => {
                Arc::make_mut(unreachable).remove(member.id());
            }
            Event::Synced | Event::Stale(_) => {
                self.view.set_stale(*event != Event::Synced);
                self.draft.freshness = Some(event.clone());
            }
            Event::Evicted => self.draft.evicted = true,
            Event::Joined(_) | Event::Changed(_) => {}
        }
    }
}
