//! The statements for entities and for idempotency keys.

use std::time::SystemTime;

use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Result, params};

use super::{column, messages, time_in};
use crate::{
    store::{
        Claim, Content, EMPTY_LIFETIME, Key, KeyAnswer, KeyQuery, KeyRecord, NewState, Row, Scan, Write,
    },
    time::time_after,
};

const CLAIM: &str = "
INSERT INTO ractor_kube_entities (key, kind, identity, token, fence, expires_at) VALUES (?1, ?2, ?3, ?4, ?5, ?8)
ON CONFLICT (key) DO UPDATE SET
    token = ?4,
    fence = iif(token = ?4, fence, ?5),
    version = iif(expires_at <= ?7, NULL, version),
    state = iif(expires_at <= ?7, NULL, state),
    summary = iif(expires_at <= ?7, NULL, summary),
    expires_at = iif(state IS NULL OR expires_at <= ?7, ?8, expires_at)
WHERE token <= ?4 OR token = ?6";

const READ: &str = "SELECT token, fence, sequence, version, state, receipts, expires_at FROM ractor_kube_entities WHERE key = ?1";
const SEQUENCE: &str = "SELECT sequence FROM ractor_kube_entities WHERE key = ?1 AND fence = ?2";
const BEAT: &str = "UPDATE ractor_kube_entities SET sequence = sequence + 1 WHERE key = ?1 AND fence = ?2";

const WRITE: &str = "
UPDATE ractor_kube_entities
SET sequence = ?2, receipts = ?3, version = ?4, state = ?5, summary = ?6, written_at = ?7, expires_at = ?8 WHERE key = ?1";

const WRITE_WITHOUT_STATE: &str = "
UPDATE ractor_kube_entities SET sequence = ?2, receipts = ?3, expires_at = iif(state IS NULL, ?4, expires_at) WHERE key = ?1";

const KEEP_KEY: &str = "INSERT OR REPLACE INTO ractor_kube_keys (key, expires_at, value) VALUES (?1, ?2, ?3)";
const READ_KEY: &str = "SELECT value FROM ractor_kube_keys WHERE key = ?1 AND expires_at > ?2";
const LIST_KEYS: &str = "SELECT key FROM ractor_kube_keys WHERE key BETWEEN ?1 AND ?2 LIMIT ?3";

const REMOVE_ROWS: &str = "
DELETE FROM ractor_kube_entities
WHERE rowid IN (SELECT rowid FROM ractor_kube_entities WHERE expires_at <= ?1 AND state IS NULL LIMIT ?2)";

const EMPTY_ROWS: &str = "
UPDATE ractor_kube_entities SET version = NULL, state = NULL, summary = NULL, expires_at = ?3
WHERE rowid IN (SELECT rowid FROM ractor_kube_entities WHERE expires_at <= ?1 LIMIT ?2)";

const REMOVE_KEYS: &str = "DELETE FROM ractor_kube_keys WHERE rowid IN (SELECT rowid FROM ractor_kube_keys WHERE expires_at <= ?1 LIMIT ?2)";

pub(super) fn claim(
    sql: &Connection,
    Claim { name, token, fence, replaces }: &Claim,
    now: SystemTime,
) -> Result<bool> {
    let changed: usize = sql.prepare_cached(CLAIM)?.execute(params![
        name.key.0,
        name.kind,
        name.identity,
        token.cast_signed(),
        fence.cast_signed(),
        replaces.map(u64::cast_signed),
        column(now),
        column(now + EMPTY_LIFETIME)
    ])?;
    Ok(changed == 1)
}

pub(super) fn read(sql: &Connection, key: &Key) -> Result<Option<Row>> {
    let read_row = |row: &rusqlite::Row<'_>| {
        let number = |column: usize| row.get::<_, i64>(column).map(i64::cast_unsigned);
        let version: Option<u32> = row.get(3)?;
        let state: Option<Vec<u8>> = row.get(4)?;
        Ok(Row {
            token: number(0)?,
            fence: number(1)?,
            sequence: number(2)?,
            content: state.map(|state| Content { version: version.unwrap_or_default(), state: state.into() }),
            receipts: row.get::<_, Option<Vec<u8>>>(5)?.unwrap_or_default().into(),
            expires_at: row.get::<_, Option<i64>>(6)?.map(time_in),
        })
    };
    sql.prepare_cached(READ)?.query_row([key.0], read_row).optional()
}

/// `None` unless the row has this fence.
fn sequence_of(sql: &Connection, key: Key, fence: u64) -> Result<Option<u64>> {
    let read = |row: &rusqlite::Row<'_>| row.get(0).map(i64::cast_unsigned);
    sql.prepare_cached(SEQUENCE)?.query_row(params![key.0, fence.cast_signed()], read).optional()
}

pub(super) fn write(sql: &Connection, write: &Write, now: SystemTime) -> Result<bool> {
    let Write { key, fence, sequence, state, receipts, effects } = write;
    let found: Option<u64> = sequence_of(sql, *key, *fence)?;
    let is_first: bool = found.is_some_and(|found| found + 1 == *sequence);
    if !is_first && found != Some(*sequence) {
        return Ok(false);
    }
    let sequence: i64 = sequence.cast_signed();
    match state {
        Some(NewState { content, summary, lifetime }) => sql.prepare_cached(WRITE)?.execute(params![
            key.0,
            sequence,
            &receipts[..],
            content.as_ref().map(|content| content.version),
            content.as_ref().map(|content| &content.state[..]),
            summary,
            column(now),
            lifetime.map(|lifetime| column(time_after(now, lifetime)))
        ])?,
        None => {
            let empty_until: i64 = column(now + EMPTY_LIFETIME);
            sql.prepare_cached(WRITE_WITHOUT_STATE)?.execute(params![
                key.0,
                sequence,
                &receipts[..],
                empty_until
            ])?
        }
    };
    if let Some(effects) = effects.as_deref().filter(|_| is_first) {
        messages::apply(sql, *key, effects)?;
        for KeyRecord { key, value, lifetime } in &effects.keys {
            sql.prepare_cached(KEEP_KEY)?.execute(params![
                key.0,
                column(time_after(now, *lifetime)),
                &value[..]
            ])?;
        }
    }
    Ok(true)
}

/// Returns the sequence of the library's own row before the beat.
pub(super) fn beat(
    sql: &Connection,
    &Scan { header: (key, fence), beats, .. }: &Scan,
) -> Result<Option<u64>> {
    let sequence: Option<u64> = sequence_of(sql, key, fence)?;
    if beats {
        sql.prepare_cached(BEAT)?.execute(params![key.0, fence.cast_signed()])?;
    }
    Ok(sequence)
}

pub(super) fn read_key(sql: &Connection, query: &KeyQuery, now: SystemTime) -> Result<KeyAnswer> {
    let read = |row: &rusqlite::Row<'_>| row.get::<_, Vec<u8>>(0).map(Bytes::from);
    let value: Option<Bytes> =
        sql.prepare_cached(READ_KEY)?.query_row(params![query.key.0, column(now)], read).optional()?;
    let (first, last) = query.group().into_inner();
    let mut list = sql.prepare_cached(LIST_KEYS)?;
    let group = list.query_map(params![first.0, last.0, query.limit as i64], |row| row.get(0).map(Key))?;
    Ok(KeyAnswer { value, group: group.collect::<Result<_>>()? })
}

pub(super) fn remove_expired(sql: &Connection, limit: usize, now: SystemTime) -> Result<usize> {
    let removed: usize = sql.execute(REMOVE_ROWS, params![column(now), limit as i64])?;
    let emptied: usize = sql
        .execute(EMPTY_ROWS, params![column(now), (limit - removed) as i64, column(now + EMPTY_LIFETIME)])?;
    Ok(sql.execute(REMOVE_KEYS, params![column(now), limit as i64])?.max(removed + emptied))
}
