//! The topics that have subscribers on this member or on its peers, for people to read.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

/// How many topics are listed.
const MOST_TOPICS: usize = 100;
/// How many of a topic's peers are named.
const MOST_PEERS: usize = 10;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct TopicCensus {
    /// How many topics there are, listed or not.
    topic_count: usize,
    /// The topics with the longest backlog come first, and then the topics with the most missed messages.
    topics: Vec<NamedTally>,
}

#[derive(Clone, Debug, Serialize)]
struct NamedTally {
    name: String,
    #[serde(flatten)]
    tally: Tally,
}

/// The totals for one topic.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Tally {
    /// The subscribers on this member, whose inboxes the next two fields sum up.
    pub subscribers: usize,
    pub backlog: usize,
    /// Gaps of unknown size are left out.
    pub missed: u64,
    /// How many peers subscribe.
    peers: usize,
    peer_ids: Vec<String>,
}

impl Tally {
    pub fn add_peer(&mut self, id: &str) {
        self.peers += 1;
        if self.peer_ids.len() < MOST_PEERS {
            self.peer_ids.push(id.into());
        }
    }
}

impl TopicCensus {
    pub(super) fn new(tallies: BTreeMap<String, Tally>) -> Self {
        let topic_count: usize = tallies.len();
        let mut topics: Vec<NamedTally> =
            tallies.into_iter().map(|(name, tally)| NamedTally { name, tally }).collect();
        topics.sort_by_key(|topic| Reverse((topic.tally.backlog, topic.tally.missed)));
        topics.truncate(MOST_TOPICS);
        Self { topic_count, topics }
    }
}
