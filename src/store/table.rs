//! The rules of a store, on rows in memory. The store in memory and the simulation both use this table.

// The simulation uses only a part of the table.
#![cfg_attr(not(feature = "local"), allow(dead_code))]

mod messages;

use std::{collections::BTreeMap, sync::Arc, time::SystemTime};

use bytes::Bytes;

use self::messages::Messages;
use super::{
    Claim, Content, EMPTY_LIFETIME, Effects, Key, KeyAnswer, KeyQuery, NewState, Row, Scan, Scanned,
    StoreError, Write, error::MESSAGE_GONE,
};
use crate::time::time_after;

#[derive(Clone, Default)]
pub(crate) struct Table {
    rows: BTreeMap<Key, Entry>,
    pub(super) messages: Messages,
    /// Each idempotency key's value and expiry.
    keys: BTreeMap<Key, (Bytes, SystemTime)>,
}

#[derive(Clone, Default)]
struct Entry {
    token: u64,
    fence: u64,
    sequence: u64,
    content: Option<Content>,
    summary: Option<Arc<str>>,
    receipts: Bytes,
    expires_at: Option<SystemTime>,
}

impl Entry {
    fn has_expired(&self, now: SystemTime) -> bool {
        self.expires_at.is_some_and(|time| time <= now)
    }

    fn empty(&mut self, now: SystemTime) {
        self.content = None;
        self.summary = None;
        self.expires_at = Some(now + EMPTY_LIFETIME);
    }
}

impl Table {
    pub fn claim(&mut self, claim: &Claim, now: SystemTime) -> bool {
        let Claim { token, fence, .. } = *claim;
        let entry: &mut Entry =
            self.rows.entry(claim.name.key).or_insert(Entry { token, fence, ..Entry::default() });
        if entry.token > token && claim.replaces != Some(entry.token) {
            return false;
        }
        if entry.token != token {
            entry.token = token;
            entry.fence = fence;
        }
        if entry.content.is_none() || entry.has_expired(now) {
            entry.empty(now);
        }
        true
    }

    pub fn read(&self, key: &Key) -> Option<Row> {
        let Entry { token, fence, sequence, content, receipts, expires_at, .. } = self.rows.get(key)?.clone();
        Some(Row { token, fence, sequence, content, receipts, expires_at })
    }

    pub fn write(&mut self, writes: &[Write], now: SystemTime) -> Result<Vec<bool>, StoreError> {
        let mut moves =
            writes.iter().filter_map(|write| self.effects_of(write)).flat_map(|effects| &effects.moves);
        if !moves.all(|change| self.messages.finds(change)) {
            return Err(StoreError::rejected(MESSAGE_GONE));
        }
        Ok(writes.iter().map(|write| self.write_one(write, now)).collect())
    }

    /// `None` if the write is refused, or is a repeat.
    fn effects_of<'a>(&self, write: &'a Write) -> Option<&'a Effects> {
        let entry: &Entry = self.rows.get(&write.key)?;
        write
            .effects
            .as_deref()
            .filter(|_| entry.fence == write.fence && entry.sequence + 1 == write.sequence)
    }

    fn write_one(&mut self, write: &Write, now: SystemTime) -> bool {
        if let Some(effects) = self.effects_of(write) {
            self.messages.apply(write.key, effects);
            let records =
                effects.keys.iter().map(|it| (it.key, (it.value.clone(), time_after(now, it.lifetime))));
            self.keys.extend(records);
        }
        let Some(entry) = self.rows.get_mut(&write.key) else { return false };
        if entry.fence != write.fence || !(entry.sequence..=entry.sequence + 1).contains(&write.sequence) {
            return false;
        }
        entry.sequence = write.sequence;
        entry.receipts.clone_from(&write.receipts);
        match write.state.clone() {
            Some(NewState { content, summary, lifetime }) => {
                entry.content = content;
                entry.summary = summary;
                entry.expires_at = lifetime.map(|lifetime| time_after(now, lifetime));
            }
            None if entry.content.is_none() => entry.empty(now),
            None => {}
        }
        true
    }

    pub fn scan(&mut self, scan: &Scan, now: SystemTime) -> Scanned {
        let (key, fence) = scan.header;
        let header: Option<&mut Entry> = self.rows.get_mut(&key).filter(|entry| entry.fence == fence);
        let sequence: Option<u64> = header.as_ref().map(|entry| entry.sequence);
        header.into_iter().for_each(|entry| entry.sequence += u64::from(scan.beats));
        Scanned { sequence, ..self.messages.scan(scan, now) }
    }

    pub fn read_key(&self, query: &KeyQuery, now: SystemTime) -> KeyAnswer {
        KeyAnswer {
            value: self
                .keys
                .get(&query.key)
                .filter(|(_, expiry)| now < *expiry)
                .map(|(value, _)| value.clone()),
            group: self.keys.range(query.group()).take(query.limit).map(|(key, _)| *key).collect(),
        }
    }

    pub fn remove_expired(&mut self, limit: usize, now: SystemTime) -> usize {
        let is_removable = |_: &Key, entry: &mut Entry| entry.content.is_none() && entry.has_expired(now);
        let removed: usize = self.rows.extract_if(.., is_removable).take(limit).count();
        let expired = self.rows.values_mut().filter(|entry| entry.has_expired(now));
        let emptied: usize = expired.take(limit - removed).map(|entry| entry.empty(now)).count();
        let keys: usize = self.keys.extract_if(.., |_, (_, expiry)| *expiry <= now).take(limit).count();
        keys.max(removed + emptied)
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn key_count(&self) -> usize {
        self.keys.len()
    }

    pub fn summary(&self, key: &Key) -> Option<Arc<str>> {
        self.rows.get(key)?.summary.clone()
    }
}
