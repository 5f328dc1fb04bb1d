//! The steps of a load: claim the row, and then read the row in a request of its own.
//!
//! A read in the same statement as the claim could miss the write that the claim has waited for.
//!
//! A row can have a higher token than ours for two reasons. Either our activation is out of date, or the row comes from
//! a cluster whose tokens were ahead. The second is certain if this member still has the right to run the activation
//! *after* it has seen that token. Only then does the claim replace the token.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::pipeline::Position;
use crate::store::{Claim, Content, Name, Row};

/// How long the store keeps an empty row whose activation has crashed.
pub(crate) const EMPTY_LIFETIME: Duration = Duration::from_secs(3600);

pub(crate) struct Load {
    claim: Claim,
}

/// What the store has said to one claim, and to the read after the claim.
pub(crate) struct Answer {
    pub is_applied: bool,
    pub row: Option<Row>,
    /// When the read was sent.
    pub read_at: Instant,
}

pub(crate) enum Step {
    Loaded(Position, Option<Content>),
    /// Another request had locked the row. Send the claim again in a moment.
    Retry,
    /// The row has this higher token. Call [`Load::replace`] once the activation's right is confirmed.
    Confirm(u64),
}

impl Load {
    pub fn new(name: Arc<Name>, token: u64, fence: u64) -> Self {
        Self { claim: Claim { name, token, fence, replaces: None, empty_lifetime: EMPTY_LIFETIME } }
    }

    pub fn claim(&self) -> Claim {
        self.claim.clone()
    }

    pub fn judge(&self, Answer { is_applied, row, read_at }: Answer) -> Step {
        let Claim { name, token, replaces, .. } = &self.claim;
        match row {
            Some(Row { token: found, fence, sequence, content, expires_in })
                if is_applied && found == *token =>
            {
                let kept_until: Option<Instant> =
                    expires_in.map(|time| kept_until(content.as_ref(), time, read_at));
                Step::Loaded(Position { key: name.key, token: found, fence, sequence, kept_until }, content)
            }
            Some(row) if row.token > *token && *replaces != Some(row.token) => Step::Confirm(row.token),
            _ => Step::Retry,
        }
    }

    pub fn replace(&mut self, token: u64) {
        self.claim.replaces = Some(token);
    }
}

/// Until when an activation may rely on a row that expires `lifetime` after `since`. The store removes an empty row
/// with no margin, so the activation leaves a margin itself.
pub(crate) fn kept_until(content: Option<&Content>, lifetime: Duration, since: Instant) -> Instant {
    since + if content.is_some() { lifetime } else { lifetime / 2 }
}
