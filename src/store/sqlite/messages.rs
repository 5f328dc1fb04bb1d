//! The statements for stored messages.

use std::time::SystemTime;

use rusqlite::{Connection, Error, OptionalExtension, Result, Row, ffi, params};

use super::{column, time_in};
use crate::{
    message::MessageId,
    store::{
        Effects, Inspection, Key, Message, Move, Page, Place, Progress, READ_LIMIT, Scan, Scanned, Sighting,
        Stage, error::MESSAGE_GONE,
    },
};

const INSERT: &str = "
INSERT INTO ractor_kube_messages (stage, receiver, due, id, not_before, attempts, error, reminder, address, body)
VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)";

const REMOVE: &str = "DELETE FROM ractor_kube_messages WHERE (stage, receiver, due, id) = (?1, ?2, ?3, ?4)";

const MOVE: &str = "
UPDATE ractor_kube_messages SET stage = ?5, not_before = ?6, attempts = ?7, error = ?8
WHERE (stage, receiver, due, id) = (?1, ?2, ?3, ?4)";

const CANCEL: &str = "DELETE FROM ractor_kube_messages WHERE receiver = ?1 AND reminder = ?2";
const CANCEL_ALL: &str = "DELETE FROM ractor_kube_messages WHERE receiver = ?1 AND reminder IS NOT NULL";

const READ: &str = "
SELECT stage, receiver, due, id, not_before, attempts, error, reminder, address, body FROM ractor_kube_messages
WHERE stage = 1 AND receiver = ?1 ORDER BY due, id";

const FAILING: &str = "
SELECT stage, receiver, due, id, not_before, attempts, error, reminder, address, x'' FROM ractor_kube_messages
WHERE error IS NOT NULL AND (receiver, due, id) > (?1, ?2, ?3) ORDER BY receiver, due, id LIMIT ?4";

const COUNT: &str =
    "SELECT count(*) FROM (SELECT 1 FROM ractor_kube_messages WHERE stage = ?1 LIMIT 1000000)";

const HEAD: &str = "
SELECT receiver, address, due, not_before FROM ractor_kube_messages
WHERE stage = 1 AND receiver BETWEEN ?1 AND ?2 ORDER BY receiver, due, id LIMIT 1";

const NEXT_TIMER: &str = "
SELECT min(not_before) FROM ractor_kube_messages INDEXED BY ractor_kube_messages_timers WHERE stage = 0 AND not_before > ?1";

const PROMOTE: &str = "
UPDATE ractor_kube_messages SET stage = 1 WHERE rowid IN (
    SELECT rowid FROM ractor_kube_messages INDEXED BY ractor_kube_messages_timers
    WHERE stage = 0 AND not_before <= ?1 ORDER BY not_before LIMIT ?2
) RETURNING receiver, address, due, not_before";

fn read_message(row: &Row<'_>) -> Result<Message> {
    Ok(Message {
        place: Place {
            receiver: Key(row.get(1)?),
            due: time_in(row.get(2)?),
            id: MessageId(u128::from_be_bytes(row.get(3)?)),
        },
        progress: Progress {
            stage: Stage::from_number(row.get(0)?),
            not_before: time_in(row.get(4)?),
            attempts: row.get(5)?,
            error: row.get(6)?,
        },
        reminder: row.get(7)?,
        address: row.get::<_, Vec<u8>>(8)?.into(),
        body: row.get::<_, Vec<u8>>(9)?.into(),
    })
}

fn read_sighting(row: &Row<'_>) -> Result<Sighting> {
    Ok(Sighting {
        receiver: Key(row.get(0)?),
        address: row.get::<_, Vec<u8>>(1)?.into(),
        due: time_in(row.get(2)?),
        not_before: time_in(row.get(3)?),
    })
}

pub(super) fn apply_move(sql: &Connection, Move { place, from, to }: &Move) -> Result<bool> {
    let key = params![*from as u8, place.receiver.0, column(place.due), place.id.0.to_be_bytes()];
    let changed: usize = match to {
        None => sql.prepare_cached(REMOVE)?.execute(key)?,
        Some(Progress { stage, not_before, attempts, error }) => sql
            .prepare_cached(MOVE)?
            .execute(&*[key, params![*stage as u8, column(*not_before), attempts, error]].concat())?,
    };
    Ok(changed == 1)
}

/// `owner` is the key of the row that is written.
pub(super) fn apply(sql: &Connection, owner: Key, effects: &Effects) -> Result<()> {
    for change in &effects.moves {
        if !apply_move(sql, change)? {
            return Err(Error::SqliteFailure(
                ffi::Error::new(ffi::SQLITE_CONSTRAINT),
                Some(MESSAGE_GONE.into()),
            ));
        }
    }
    if effects.cancels_all {
        sql.prepare_cached(CANCEL_ALL)?.execute([owner.0])?;
    }
    for name in &effects.cancelled {
        sql.prepare_cached(CANCEL)?.execute(params![owner.0, name])?;
    }
    for Message { place, address, reminder, body, progress } in &effects.messages {
        sql.prepare_cached(INSERT)?.execute(params![
            progress.stage as u8,
            place.receiver.0,
            column(place.due),
            place.id.0.to_be_bytes(),
            column(progress.not_before),
            progress.attempts,
            progress.error,
            reminder,
            &address[..],
            &body[..]
        ])?;
    }
    Ok(())
}

pub(super) fn read(sql: &Connection, receivers: &[Key], limit: usize) -> Result<Vec<Page>> {
    let mut statement = sql.prepare_cached(READ)?;
    let mut bytes: usize = 0;
    let read_page = |receiver: &Key| {
        let mut page = Page::default();
        let mut rows = statement.query([receiver.0])?;
        while let Some(row) = rows.next()? {
            page.has_more = page.messages.len() == limit || bytes >= READ_LIMIT;
            if page.has_more {
                break;
            }
            let message: &Message = page.messages.push_mut(read_message(row)?);
            bytes += message.body.len() + message.address.len();
        }
        Ok(page)
    };
    receivers.iter().map(read_page).collect()
}

pub(super) fn scan(sql: &Connection, Scan { sweep, limit, .. }: &Scan, now: SystemTime) -> Result<Scanned> {
    let mut heads: Vec<Sighting> = Vec::new();
    if let Some(sweep) = sweep {
        let mut statement = sql.prepare_cached(HEAD)?;
        let mut first: Vec<u8> = sweep.start().0.into();
        while heads.len() < *limit
            && let Some(head) =
                statement.query_row(params![first, sweep.end().0], read_sighting).optional()?
        {
            // With a further byte, a key sorts just above itself.
            first = [&head.receiver.0[..], &[0]].concat();
            heads.push(head);
        }
    }
    let next_timer: Option<i64> =
        sql.prepare_cached(NEXT_TIMER)?.query_row([column(now)], |row| row.get(0))?;
    let mut timers: Vec<Sighting> = sql
        .prepare_cached(PROMOTE)?
        .query_map([column(now), *limit as i64], read_sighting)?
        .collect::<Result<_>>()?;
    timers.sort_by_key(|timer| timer.not_before);
    Ok(Scanned { sequence: None, timers, next_timer: next_timer.map(time_in), heads })
}

pub(super) fn inspect(sql: &Connection, after: Option<Place>, limit: usize) -> Result<Inspection> {
    let count = |stage: Stage| sql.query_row(COUNT, [stage as u8], |row| row.get(0)).map(i64::cast_unsigned);
    let (receiver, due, id) =
        after.map_or(([0; 32], -1, [0; 16]), |it| (it.receiver.0, column(it.due), it.id.0.to_be_bytes()));
    let mut statement = sql.prepare(FAILING)?;
    let failing = statement
        .query_map(params![receiver, due, id, limit as i64], read_message)?
        .collect::<Result<_>>()?;
    Ok(Inspection { ready: count(Stage::Ready)?, parked: count(Stage::Parked)?, failing })
}
