//! The rules of a store, on rows in memory. The store in memory and the simulation both use this table.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Claim, Content, EXPIRY_MARGIN, Key, Row, Write};
use crate::time::later;

#[derive(Clone, Default)]
pub(crate) struct Table(BTreeMap<Key, Entry>);

#[derive(Clone)]
struct Entry {
    token: u64,
    fence: u64,
    sequence: u64,
    content: Option<Content>,
    summary: Option<Arc<str>>,
    expires_at: Option<Instant>,
}

impl Table {
    pub fn claim(&mut self, claim: &Claim, now: Instant) -> bool {
        let Claim { token, fence, .. } = *claim;
        let empty = Entry { token, fence, sequence: 0, content: None, summary: None, expires_at: None };
        let entry: &mut Entry = self.0.entry(claim.name.key).or_insert(empty);
        if entry.token > token && claim.replaces != Some(entry.token) {
            return false;
        }
        if entry.token != token {
            entry.token = token;
            entry.fence = fence;
        }
        if entry.content.is_none() || entry.expires_at.is_some_and(|time| time <= now) {
            entry.content = None;
            entry.summary = None;
            entry.expires_at = Some(later(now, claim.empty_lifetime));
        }
        true
    }

    pub fn read(&self, key: &Key, now: Instant) -> Option<Row> {
        let Entry { token, fence, sequence, content, expires_at, .. } = self.0.get(key)?.clone();
        let expires_in: Option<Duration> = expires_at.map(|time| time.saturating_duration_since(now));
        Some(Row { token, fence, sequence, content, expires_in })
    }

    pub fn write(&mut self, write: &Write, now: Instant) -> bool {
        let Some(entry) = self.0.get_mut(&write.key) else { return false };
        if entry.fence != write.fence || !(entry.sequence..=entry.sequence + 1).contains(&write.sequence) {
            return false;
        }
        entry.sequence = write.sequence;
        entry.content.clone_from(&write.content);
        entry.summary.clone_from(&write.summary);
        entry.expires_at = write.lifetime.map(|lifetime| now + lifetime);
        true
    }

    pub fn remove_expired(&mut self, limit: usize, now: Instant) -> usize {
        let is_removable = |entry: &Entry| {
            let margin: Duration = if entry.content.is_some() { EXPIRY_MARGIN } else { Duration::ZERO };
            entry.expires_at.is_some_and(|time| time + margin <= now)
        };
        self.0.extract_if(.., |_, entry| is_removable(entry)).take(limit).count()
    }

    #[cfg(feature = "local")]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[cfg(feature = "local")]
    pub fn summary(&self, key: &Key) -> Option<Arc<str>> {
        self.0.get(key)?.summary.clone()
    }
}
