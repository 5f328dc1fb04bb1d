//! The states and the waits of one kind's actors, whatever their role, for people to read.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{Mailbox, Summary, Wait};
use crate::message::Role;

/// How many of a kind's waits are listed.
const LONGEST: usize = 10;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StateCensus {
    /// How many identities are in each state. A state that no identity has is left out.
    states: BTreeMap<&'static str, usize>,
    /// The casts that are not due yet.
    pub delayed: usize,
    longest_waits: Vec<ListedWait>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct ListedWait {
    #[serde(skip_serializing_if = "Option::is_none")]
    identity: Option<String>,
    state: &'static str,
    waits_for: &'static str,
    seconds: f64,
}

impl StateCensus {
    /// Looks at each mailbox once, and also shows what it finds to `visit`.
    pub fn of(mailboxes: &[Arc<Mailbox>], mut visit: impl FnMut(&Mailbox, &Summary)) -> Self {
        let mut census = Self::default();
        let mut waits: Vec<(Wait, &Mailbox)> = Vec::new();
        for mailbox in mailboxes {
            let summary: Summary = mailbox.summary();
            visit(mailbox, &summary);
            *census.states.entry(summary.state.name()).or_default() += 1;
            census.delayed += summary.delayed;
            // The listed wait of an actor that keeps failing spans all its attempts.
            let longest = |present: Wait| mailbox.context.member.long_waits.of(mailbox).unwrap_or(present);
            waits.extend(summary.wait.map(|wait| (longest(wait), &**mailbox)));
        }
        waits.sort_unstable_by_key(|(wait, _)| wait.since);
        let list = |(wait, mailbox): (Wait, &Mailbox)| ListedWait {
            identity: (mailbox.context.role == Role::Entity).then(|| mailbox.identity.to_string()),
            state: wait.state.name(),
            waits_for: wait.state.waits_for(),
            seconds: wait.since.elapsed().as_millis() as f64 / 1000.0,
        };
        census.longest_waits = waits.into_iter().take(LONGEST).map(list).collect();
        census
    }
}
