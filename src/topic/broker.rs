//! Publishes and subscribes for one member, and takes its peers' frames.

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{
    sync::Notify,
    task::{coop::consume_budget, yield_now},
    time::{Instant, sleep_until},
};

use super::{
    Subscription, Topic, TopicCensus,
    audience::Audience,
    frame::{Frame, NAME_LIMIT, TOPIC_LIMIT, Verb},
    interests::{Interests, Subscriber},
};
use crate::{
    CallError,
    CallErrorKind::{self, *},
    Event, Member, Status, codec,
    host::{EarlierTurns, MemberContext, SubscriptionGuard},
    mesh::{Link, LinkEvent, Service, wire},
    message::protocol::MESSAGE_LIMIT,
    text::Escaped,
    time::after,
};

/// How long to wait for a peer to confirm our subscription, or to list the peer's own subscriptions.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long a durable actor's message waits for the store, which is the default timeout of a call.
const STORE_WAIT: Duration = Duration::from_secs(10);
/// After publishing a message of this size, a task lets the links write.
const LARGE: usize = 16 << 10;

pub(crate) struct Broker {
    member: Arc<MemberContext>,
    audience: Mutex<Audience>,
    interests: Mutex<Interests>,
    listed: Notify,
    /// Set once the peers that this member found at its start have listed their topics, or `PATIENCE` has run out.
    knows_audience: AtomicBool,
}

impl Broker {
    pub fn start(member: Arc<MemberContext>) -> Arc<Self> {
        let broker = Arc::new(Self {
            member,
            audience: Mutex::default(),
            interests: Mutex::default(),
            listed: Notify::new(),
            knows_audience: AtomicBool::new(false),
        });
        let closing = broker.clone();
        broker.member.shutdown.tasks.spawn(async move {
            let shutdown = &closing.member.shutdown;
            let mut events = closing.member.topology.events();
            let follow = async {
                while let Some(event) = events.recv().await {
                    if matches!(event, Event::Left(..)) {
                        closing.prune();
                    }
                }
            };
            shutdown.evicted.run_until_cancelled(shutdown.stopped.run_until_cancelled(follow)).await;
            closing.interests.lock().close();
        });
        broker
    }

    /// `broker` is `None` for a member with no mesh.
    pub fn publish<'a, T: Serialize>(
        broker: Option<&'a Arc<Self>>,
        topic: &'a Topic<T>,
        message: &T,
    ) -> impl Future<Output = Result<(), CallError>> + Send + use<'a, T> {
        let topic: &str = topic.name();
        let encoded = codec::encode_within(message, MESSAGE_LIMIT);
        let failed =
            move |(kind, cause): (CallErrorKind, &dyn Display)| error("publish to", topic, kind, cause);
        async move {
            let broker = Self::check(broker, topic).map_err(|(kind, cause)| failed((kind, &cause)))?;
            let message = encoded.map_err(|error| match error {
                codec::Error::TooLarge => failed((TooLarge, &"the message has over 4 MiB")),
                cause => failed((Undecodable, &format_args!("cannot encode the message: {cause}"))),
            })?;
            if let Some(turns) = EarlierTurns::of_current_actor() {
                turns.until_stored(after(STORE_WAIT)).await.map_err(|why| failed((NotDelivered, &why)))?;
            }
            if !broker.knows_audience.load(Relaxed) {
                broker.await_peers(&broker.listed, |peer| broker.audience.lock().has_listed(peer)).await;
                broker.knows_audience.store(true, Relaxed);
            }
            broker.send(topic, &message);
            // A task that publishes in a loop would otherwise fill the queues before anyone could read.
            if message.len() >= LARGE {
                yield_now().await
            } else {
                consume_budget().await
            }
            Ok(())
        }
    }

    fn send(self: &Arc<Self>, topic: &str, message: &[u8]) {
        self.interests.lock().deliver(topic, message);
        let full = self.audience.lock().publish(topic, message);
        for link in full {
            let broker = self.clone();
            self.member.shutdown.spawn(async move {
                link.until_uncongested().await;
                broker.audience.lock().catch_up(&link);
            });
        }
    }

    pub async fn subscribe<T>(
        broker: Option<&Arc<Self>>,
        topic: &Topic<T>,
    ) -> Result<Subscription<T>, CallError> {
        let name = topic.name();
        let failed = |kind: CallErrorKind, cause: &dyn Display| error("subscribe to", name, kind, cause);
        let (broker, subscriber) = {
            // Locked before the check, so that no subscription is added after a leave has ended them all.
            let interests = broker.map(|broker| broker.interests.lock());
            let broker = Self::check(broker, name).map_err(|(kind, cause)| failed(kind, &cause))?;
            (broker, interests.and_then(|mut it| it.add(name, topic.capacity, &broker.member.links.all())))
        };
        let too_many =
            || failed(Overloaded, &format_args!("this member subscribes to {TOPIC_LIMIT} topics already"));
        let subscriber = subscriber.ok_or_else(too_many)?;
        let subscription = Subscription::new(
            broker.clone(),
            name,
            subscriber.clone(),
            SubscriptionGuard::of_current_actor(),
        );
        broker
            .await_peers(&subscriber.confirmed, |peer| broker.interests.lock().is_confirmed(name, peer))
            .await;
        subscriber.has_begun.store(true, SeqCst);
        Ok(subscription)
    }

    pub fn census(&self) -> TopicCensus {
        let mut tallies = self.interests.lock().tallies();
        self.audience.lock().add_to(&mut tallies);
        TopicCensus::new(tallies)
    }

    pub(super) fn unsubscribe(&self, topic: &str, subscriber: &Subscriber) {
        self.interests.lock().remove(topic, subscriber, &self.member.links.all());
    }

    fn check<'a>(
        broker: Option<&'a Arc<Self>>,
        topic: &str,
    ) -> Result<&'a Arc<Self>, (CallErrorKind, &'static str)> {
        let broker = broker.ok_or((NotDelivered, "this member has no mesh; call `Builder::mesh`"))?;
        let shutdown = &broker.member.shutdown;
        if shutdown.evicted.is_cancelled() || shutdown.stopped.is_cancelled() {
            return Err((NotDelivered, "this member has left the cluster"));
        }
        (topic.len() <= NAME_LIMIT).then_some(broker).ok_or((TooLarge, "its name has over 1,024 bytes"))
    }

    fn prune(&self) {
        let topology = self.member.topology.current();
        let gone = self.audience.lock().prune(|peer| topology.member(peer).is_none());
        gone.iter().for_each(|(peer, said_farewell)| self.interests.lock().forget(peer, *said_farewell));
    }

    /// Waits until each peer `is_done`, for `PATIENCE` at the most. A peer that is out of reach is not waited for.
    async fn await_peers(&self, changed: &Notify, is_done: impl Fn(&str) -> bool) {
        let MemberContext { me, topology, links, cluster_changed, .. } = &*self.member;
        let deadline: Instant = after(PATIENCE);
        // Until when to wait for a peer. `None` if the peer is not awaited.
        let awaited_until = |peer: &Member| {
            let has_topics = peer.key().is_some() && peer.status() != Status::Down && peer.id() != me;
            let unlinked_since: Option<Instant> = links.get(peer.id()).err();
            (has_topics && !is_done(peer.id()))
                .then(|| unlinked_since.map_or(deadline, |since| since + PATIENCE))
        };
        loop {
            let changed = changed.notified();
            let cluster_changed = cluster_changed.notified();
            let view = topology.current();
            // A member that has left the view can still publish until its link ends.
            let awaits_leaver: bool =
                links.all().iter().any(|link| view.member(&link.peer).is_none() && !is_done(&link.peer));
            let until: Option<Instant> =
                if awaits_leaver { Some(deadline) } else { view.members().filter_map(awaited_until).max() };
            let Some(until) = until.map(|until| until.min(deadline)).filter(|until| Instant::now() < *until)
            else {
                return;
            };
            tokio::select! {
                biased;
                () = changed => {}
                () = cluster_changed => {}
                () = sleep_until(until) => {}
            }
        }
    }
}

fn error(verb: &str, topic: &str, kind: CallErrorKind, cause: &dyn Display) -> CallError {
    CallError {
        kind,
        delivered: false,
        message: format!("cannot {verb} the topic \"{}\": {cause}", Escaped(topic)),
        actor_kind: None,
        identity: None,
    }
}

impl Service for Broker {
    fn tags(&self) -> &'static [u8] {
        &[wire::TOPIC]
    }

    fn receive(&self, link: &Arc<Link>, _: u8, body: Bytes) {
        // A frame that cannot be read is of a later version.
        let Some(frame) = Frame::decode(&body) else { return };
        match frame.verb {
            Verb::Publish | Verb::Since => self.interests.lock().receive(link, &frame),
            _ => self.audience.lock().receive(link, &frame),
        }
        if frame.verb == Verb::Listed {
            self.listed.notify_waiters();
        }
    }

    fn notify(&self, event: &LinkEvent) {
        if let LinkEvent::Unlinked { peer, farewell } = event {
            self.audience.lock().unlinked(peer, *farewell);
            self.prune();
        }
        if let LinkEvent::Linked(link) = event {
            self.audience.lock().linked(link);
            self.interests.lock().list(link);
        }
    }
}
