//! The topics that peers subscribe to, and how many messages this member has published for each subscription.
//!
//! A peer's subscriptions are kept while its link is down, so that the messages that the peer misses are counted.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    census::Tally,
    frame::{Frame, TOPIC_LIMIT, Verb},
};
use crate::mesh::Link;

#[derive(Default)]
pub(super) struct Audience {
    peers: BTreeMap<String, Peer>,
    /// The short hashes of the topics that this member has published to. There can be no more than 65,536.
    published: BTreeSet<u16>,
}

struct Peer {
    /// The peer's latest link, which takes no frames once it is cut.
    link: Arc<Link>,
    topics: BTreeMap<Box<str>, Cursor>,
    has_listed: bool,
    /// The peer's link was full when a message was published. The peer gets no messages until it has been told the
    /// counts.
    is_behind: bool,
    /// Set once the peer's link has ended. True if the link ended with a farewell, which comes after every message
    /// that the peer had published.
    ending: Option<bool>,
}

struct Cursor {
    subscription: u64,
    count: u64,
    /// Messages may have been published before the count began.
    is_late: bool,
}

impl Audience {
    pub fn linked(&mut self, link: &Arc<Link>) {
        let peer = self.peers.entry(link.peer.clone()).or_insert_with(|| Peer {
            link: link.clone(),
            topics: BTreeMap::new(),
            has_listed: false,
            is_behind: false,
            ending: None,
        });
        peer.link = link.clone();
        peer.ending = None;
        self.catch_up(link);
    }

    /// Sends a peer the count of each of its subscriptions, from which the peer sees how many messages it has
    /// missed.
    pub fn catch_up(&mut self, link: &Arc<Link>) {
        let Some(peer) = self.peers.get_mut(&link.peer).filter(|peer| Arc::ptr_eq(&peer.link, link)) else {
            return;
        };
        peer.is_behind = false;
        peer.topics.iter().for_each(|(topic, cursor)| cursor.frame(topic).send(link));
    }

    pub fn unlinked(&mut self, peer: &str, farewell: bool) {
        self.peers.get_mut(peer).into_iter().for_each(|peer| peer.ending = Some(farewell));
    }

    /// Forgets the peers that have no link and have left. Returns each such peer, with whether it has said
    /// farewell.
    pub fn prune(&mut self, has_left: impl Fn(&str) -> bool) -> Vec<(String, bool)> {
        let gone = self.peers.extract_if(.., |id, peer| peer.ending.is_some() && has_left(id));
        gone.map(|(id, peer)| (id, peer.ending == Some(true))).collect()
    }

    /// Adds each peer to the tallies of the topics that it subscribes to.
    pub fn add_to(&self, tallies: &mut BTreeMap<String, Tally>) {
        for (id, peer) in &self.peers {
            peer.topics.keys().for_each(|topic| tallies.entry(topic.to_string()).or_default().add_peer(id));
        }
    }

    pub fn has_listed(&self, peer: &str) -> bool {
        self.peers.get(peer).is_some_and(|peer| peer.has_listed)
    }

    /// Handles a frame in which a peer reports its subscriptions.
    pub fn receive(&mut self, link: &Link, &Frame { verb, subscription, topic, .. }: &Frame<'_>) {
        let peer = self.peers.get_mut(&link.peer).filter(|_| !link.is_replaced());
        let Some(Peer { topics, has_listed, .. }) = peer else { return };
        let is_known = topics.get(topic).is_some_and(|cursor| cursor.subscription == subscription);
        match verb {
            // Allow twice the limit: on a new link, a full set of topics can arrive before we learn that the peer's
            // old subscriptions have ended.
            Verb::Subscribe if !is_known && topics.len() < 2 * TOPIC_LIMIT => {
                let cursor =
                    Cursor { subscription, count: 0, is_late: self.published.contains(&short_hash(topic)) };
                cursor.frame(topic).send(link);
                topics.insert(topic.into(), cursor);
            }
            Verb::Unsubscribe if is_known => _ = topics.remove(topic),
            Verb::Listed => *has_listed = true,
            _ => {}
        }
    }

    /// Sends a message to each peer that subscribes. Returns the links that were newly found to be full.
    pub fn publish(&mut self, topic: &str, message: &[u8]) -> Vec<Arc<Link>> {
        let mut full: Vec<Arc<Link>> = Vec::new();
        self.published.insert(short_hash(topic));
        for peer in self.peers.values_mut() {
            let Some(cursor) = peer.topics.get_mut(topic) else { continue };
            cursor.count += 1;
            if !peer.is_behind && peer.link.is_congested() {
                peer.is_behind = true;
                full.push(peer.link.clone());
            }
            if !peer.is_behind {
                Frame { verb: Verb::Publish, message, ..cursor.frame(topic) }.send(&peer.link);
            }
        }
        full
    }
}

impl Cursor {
    fn frame<'a>(&self, topic: &'a str) -> Frame<'a> {
        let verb = if self.is_late { Verb::Since } else { Verb::Publish };
        Frame { count: self.count, ..Frame::new(verb, self.subscription, topic) }
    }
}

fn short_hash(topic: &str) -> u16 {
    xxhash_rust::xxh3::xxh3_64(topic.as_bytes()) as u16
}
