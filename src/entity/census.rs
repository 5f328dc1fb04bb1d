//! What a member's entities are doing, for people to read.

use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

use serde::Serialize;

use super::Catalog;
use crate::{
    host::{StateCensus, Summary},
    membership::KindLoad,
};

/// How many of a kind's queues are listed.
const LONGEST: usize = 10;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Census {
    kind: &'static str,
    active: usize,
    /// The messages that wait, in all of the kind's queues.
    queued: usize,
    longest_queues: Vec<Backlog>,
    #[serde(flatten)]
    states: StateCensus,
}

#[derive(Clone, Debug, Serialize)]
struct Backlog {
    identity: String,
    messages: usize,
    bytes: usize,
}

impl Census {
    pub fn load(&self) -> KindLoad {
        KindLoad { active: self.active, queued: self.queued }
    }
}

impl Catalog {
    pub fn census(&self) -> Census {
        let mut active: usize = 0;
        let mut waiting: Vec<(usize, usize, Arc<str>)> = Vec::new();
        let states = StateCensus::of(&self.mailboxes(), |mailbox, summary| {
            let Summary { takes_messages, messages, bytes, .. } = *summary;
            active += usize::from(takes_messages);
            waiting.extend((messages > 0).then(|| (messages, bytes, mailbox.identity.clone())));
        });
        let queued = waiting.iter().map(|(messages, ..)| messages).sum();
        waiting.sort_unstable_by_key(|(messages, bytes, _)| Reverse((*messages, *bytes)));
        let backlog = |(messages, bytes, identity): (_, _, Arc<str>)| Backlog {
            identity: identity.to_string(),
            messages,
            bytes,
        };
        let longest_queues = waiting.into_iter().take(LONGEST).map(backlog).collect();
        Census { kind: self.context.settings.name, active, queued, longest_queues, states }
    }

    /// The first `limit` active identities that sort after `after`.
    pub fn identities(&self, after: Option<&str>, limit: usize) -> Vec<String> {
        let mut first: BinaryHeap<Arc<str>> = BinaryHeap::new();
        for mailbox in self.mailboxes() {
            if Some(&*mailbox.identity) > after && mailbox.summary().takes_messages {
                first.push(mailbox.identity.clone());
            }
            if first.len() > limit {
                first.pop();
            }
        }
        first.into_sorted_vec().iter().map(ToString::to_string).collect()
    }
}
