//! The steps of a load: claim the row, and then read the row in a request of its own.
//!
//! A read in the same statement as the claim could miss the write that the claim has waited for.
//!
//! A row can have a higher token than ours for two reasons. Either our activation is out of date, or the row comes from
//! a cluster whose tokens were ahead. The second is certain if this member still has the right to run the activation
//! *after* it has seen that token. Only then does the claim replace the token.

use std::{sync::Arc, time::SystemTime};

use bytes::Bytes;

use super::pipeline::Position;
use crate::store::{Claim, Content, EMPTY_LIFETIME, Name, Row};

pub(crate) struct Load {
    claim: Claim,
}

/// What the store has said to one claim, and to the read after the claim.
pub(crate) struct Answer {
    pub is_applied: bool,
    pub row: Option<Row>,
}

pub(crate) struct Loaded {
    pub position: Position,
    pub content: Option<Content>,
    pub receipts: Bytes,
}

pub(crate) enum Step {
    Loaded(Loaded),
    /// Another request had locked the row. Send the claim again in a moment.
    Retry,
    /// The row has this higher token. Call [`Load::replace`] once the activation's right is confirmed.
    Confirm(u64),
}

impl Load {
    pub fn new(name: Arc<Name>, token: u64, fence: u64) -> Self {
        Self { claim: Claim { name, token, fence, replaces: None } }
    }

    pub fn claim(&self) -> Claim {
        self.claim.clone()
    }

    pub fn judge(&self, Answer { is_applied, row }: Answer) -> Step {
        let Claim { name, token, replaces, .. } = &self.claim;
        match row {
            Some(Row { token: found, fence, sequence, content, receipts, expires_at })
                if is_applied && found == *token =>
            {
                let kept_until: Option<SystemTime> =
                    expires_at.map(|time| kept_until(content.as_ref(), time));
                let position = Position { key: name.key, token: found, fence, sequence, kept_until };
                Step::Loaded(Loaded { position, content, receipts })
            }
            Some(row) if row.token > *token && *replaces != Some(row.token) => Step::Confirm(row.token),
            _ => Step::Retry,
        }
    }

    pub fn replace(&mut self, token: u64) {
        self.claim.replaces = Some(token);
    }
}

/// Until when an activation may rely on a row that expires at `expiry`. A write to an empty row that has been removed would
/// fail, so the activation leaves a margin there.
pub(super) fn kept_until(content: Option<&Content>, expiry: SystemTime) -> SystemTime {
    if content.is_some() { expiry } else { expiry - EMPTY_LIFETIME / 2 }
}
