//! The topics that this member subscribes to, and the last count that it has received from each publisher.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::{Context, Poll},
};

use bytes::Bytes;
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Missed,
    census::Tally,
    frame::{Frame, TOPIC_LIMIT, Verb},
    inbox::{Inbox, UNKNOWN},
};
use crate::mesh::Link;

#[derive(Default)]
pub(super) struct Interests {
    topics: BTreeMap<String, Interest>,
    last_id: u64,
}

/// This member's subscription to one topic. Peers know of only this subscription, however many subscribers it has
/// here.
struct Interest {
    id: u64,
    subscribers: BTreeMap<u64, Arc<Subscriber>>,
    /// The last count from each peer that has confirmed the subscription.
    heard: BTreeMap<String, u64>,
    confirmed: Arc<Notify>,
}

pub(super) struct Subscriber {
    id: u64,
    /// The inbox, and whether more messages can still come.
    inbox: Mutex<(Inbox, bool)>,
    reader: AtomicWaker,
    /// Notified when one more peer has confirmed the subscription.
    pub confirmed: Arc<Notify>,
    /// The subscriber has been promised every message that is published from now on.
    pub has_begun: AtomicBool,
}

impl Subscriber {
    pub fn poll(&self, context: &Context<'_>) -> Poll<Option<Result<Bytes, Missed>>> {
        self.reader.register(context.waker());
        let (inbox, is_open) = &mut *self.inbox.lock();
        match inbox.pop() {
            None if *is_open => Poll::Pending,
            next => Poll::Ready(next),
        }
    }

    fn change(&self, change: impl FnOnce(&mut (Inbox, bool))) {
        change(&mut self.inbox.lock());
        self.reader.wake();
    }
}

impl Interests {
    /// Adds a subscriber. `None` if there are too many topics. If the topic is new, the peers on `links` are told.
    pub fn add(&mut self, topic: &str, capacity: usize, links: &[Arc<Link>]) -> Option<Arc<Subscriber>> {
        if self.topics.len() >= TOPIC_LIMIT && !self.topics.contains_key(topic) {
            return None;
        }
        self.last_id += 1;
        let id = self.last_id;
        let interest = self.topics.entry(topic.into()).or_insert_with(|| {
            links.iter().for_each(|link| Frame::new(Verb::Subscribe, id, topic).send(link));
            Interest { id, subscribers: BTreeMap::new(), heard: BTreeMap::new(), confirmed: Arc::default() }
        });
        let inbox = Mutex::new((Inbox::new(capacity), true));
        let confirmed = interest.confirmed.clone();
        let subscriber = Arc::new(Subscriber {
            id,
            inbox,
            reader: AtomicWaker::new(),
            confirmed,
            has_begun: AtomicBool::new(false),
        });
        interest.subscribers.insert(id, subscriber.clone());
        Some(subscriber)
    }

    /// Removes a subscriber. If it was the topic's last subscriber, the peers on `links` are told.
    pub fn remove(&mut self, topic: &str, subscriber: &Subscriber, links: &[Arc<Link>]) {
        let Some(interest) = self.topics.get_mut(topic) else { return };
        interest.subscribers.remove(&subscriber.id);
        if interest.subscribers.is_empty() {
            links.iter().for_each(|link| Frame::new(Verb::Unsubscribe, interest.id, topic).send(link));
            self.topics.remove(topic);
        }
    }

    /// The totals of each topic's subscribers.
    pub fn tallies(&self) -> BTreeMap<String, Tally> {
        self.topics.iter().map(|(topic, interest)| (topic.clone(), interest.tally())).collect()
    }

    pub fn is_confirmed(&self, topic: &str, peer: &str) -> bool {
        self.topics.get(topic).is_none_or(|interest| interest.heard.contains_key(peer))
    }

    /// Sends every subscription of this member over a new link.
    pub fn list(&self, link: &Link) {
        for (topic, interest) in &self.topics {
            Frame::new(Verb::Subscribe, interest.id, topic).send(link);
        }
        Frame::new(Verb::Listed, 0, "").send(link);
    }

    /// Delivers a message that this member has published to the subscribers on this member.
    pub fn deliver(&self, topic: &str, message: &[u8]) {
        self.topics.get(topic).inspect(|interest| interest.deliver(0, message));
    }

    /// Handles a peer's frame, which has a message or only a count.
    pub fn receive(&mut self, link: &Link, frame: &Frame<'_>) {
        // A frame from a replaced link would be out of order, and the counts on the new link report it as missed.
        if link.is_replaced() {
            return;
        }
        let Some(interest) =
            self.topics.get_mut(frame.topic).filter(|interest| interest.id == frame.subscription)
        else {
            // The subscription has ended, but our `Unsubscribe` may have been lost with a link.
            if frame.message.is_empty() {
                Frame::new(Verb::Unsubscribe, frame.subscription, frame.topic).send(link);
            }
            return;
        };
        let before = match interest.heard.get_mut(&link.peer) {
            Some(heard) => std::mem::replace(heard, frame.count),
            None => {
                interest.heard.insert(link.peer.clone(), frame.count);
                interest.confirmed.notify_waiters();
                if frame.verb == Verb::Since {
                    interest.doubt();
                }
                0
            }
        };
        let lost = frame.count.saturating_sub(before).saturating_sub(u64::from(!frame.message.is_empty()));
        interest.deliver(lost, frame.message);
    }

    /// Forgets a peer that has left. Without a farewell, the peer's last messages may be missing, so subscribers
    /// get a gap of unknown size.
    pub fn forget(&mut self, peer: &str, said_farewell: bool) {
        for interest in self.topics.values_mut() {
            interest.heard.remove(peer);
            if !said_farewell {
                interest.doubt();
            }
        }
    }

    /// Ends every subscription. Each subscriber can still read the messages that are waiting.
    pub fn close(&mut self) {
        for interest in std::mem::take(&mut self.topics).into_values() {
            interest
                .subscribers
                .values()
                .for_each(|subscriber| subscriber.change(|(_, is_open)| *is_open = false));
        }
    }
}

impl Interest {
    fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        for subscriber in self.subscribers.values() {
            let (inbox, _) = &*subscriber.inbox.lock();
            tally.subscribers += 1;
            tally.backlog += inbox.backlog();
            tally.missed = tally.missed.saturating_add(inbox.missed());
        }
        tally
    }

    fn doubt(&self) {
        let begun = self.subscribers.values().filter(|subscriber| subscriber.has_begun.load(SeqCst));
        begun.for_each(|subscriber| subscriber.change(|(inbox, _)| inbox.lose(UNKNOWN)));
    }

    /// An encoded message is never empty, so an empty `message` means that there is no message.
    fn deliver(&self, lost: u64, message: &[u8]) {
        // A copy, because the original keeps the link's whole buffer alive.
        let message = (!message.is_empty()).then(|| Bytes::copy_from_slice(message));
        for subscriber in self.subscribers.values() {
            subscriber.change(|(inbox, _)| {
                inbox.lose(lost);
                message.iter().for_each(|message| inbox.push(message.clone()));
            });
        }
    }
}
