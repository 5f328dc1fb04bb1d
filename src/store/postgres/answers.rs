//! Reads PostgreSQL's answers. Each function gives `None` for an answer that does not fit the library's tables.

use std::time::SystemTime;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use tokio_postgres::{Row as SqlRow, SimpleQueryRow, types::FromSql};

use crate::{
    message::MessageId,
    store::{Content, Dated, Key, KeyAnswer, Message, Page, Place, Progress, Row, Scanned, Sighting, Stage},
    time::from_micros,
};

fn get<'a, T: FromSql<'a>>(row: &'a SqlRow, column: usize) -> Option<T> {
    row.try_get(column).ok()
}

/// Also `None` for a null.
pub(super) fn number(row: &SqlRow, column: usize) -> Option<u64> {
    get(row, column).map(i64::cast_unsigned)
}

fn time(row: &SqlRow, column: usize) -> Option<SystemTime> {
    number(row, column).map(from_micros)
}

fn bytes(row: &SqlRow, column: usize) -> Option<Bytes> {
    get::<Vec<u8>>(row, column).map(Bytes::from)
}

/// The entry that a row's place names. Places count from 1.
fn at_place<T>(entries: &mut [T], place: u64) -> Option<&mut T> {
    entries.get_mut(place.checked_sub(1)? as usize)
}

/// Says for each of `count` rows whether it took effect. `missed` is an array of places. A negative place is that of a
/// repeat, which has taken effect.
pub(super) fn applied(missed: &str, count: usize) -> Option<Vec<bool>> {
    let mut applied: Vec<bool> = vec![true; count];
    for place in missed.split(['{', ',', '}']).filter(|place| !place.is_empty() && !place.starts_with('-')) {
        *at_place(&mut applied, place.parse().ok()?)? = false;
    }
    Some(applied)
}

pub(super) fn rows(found: &[SqlRow], count: usize) -> Option<Dated<Vec<Option<Row>>>> {
    let mut rows: Vec<Option<Row>> = vec![None; count];
    for row in found {
        let Some(token) = number(row, 2) else { continue };
        let version: u32 = number(row, 5).unwrap_or_default() as u32;
        *at_place(&mut rows, number(row, 0)?)? = Some(Row {
            token,
            fence: number(row, 3)?,
            sequence: number(row, 4)?,
            content: get::<Option<Vec<u8>>>(row, 6)?.map(|state| Content { version, state: state.into() }),
            receipts: get::<Option<Vec<u8>>>(row, 7)?.unwrap_or_default().into(),
            expires_at: time(row, 8),
        });
    }
    Some(Dated { now: time(found.first()?, 1)?, value: rows })
}

/// A missing address or body is read as empty.
pub(super) fn message(row: &SqlRow) -> Option<Message> {
    Some(Message {
        place: Place {
            receiver: Key(get::<&[u8]>(row, 1)?.try_into().ok()?),
            due: time(row, 2)?,
            id: MessageId(u128::from_be_bytes(get::<&[u8]>(row, 3)?.try_into().ok()?)),
        },
        progress: Progress {
            stage: Stage::from_number(get(row, 0)?),
            not_before: time(row, 4)?,
            attempts: number(row, 5)? as u32,
            error: get(row, 6)?,
        },
        reminder: get(row, 7)?,
        address: bytes(row, 8).unwrap_or_default(),
        body: bytes(row, 9).unwrap_or_default(),
    })
}

pub(super) fn pages(found: &[SqlRow], count: usize, limit: usize) -> Option<Dated<Vec<Page>>> {
    // Each message, and whether its body was sent.
    let mut groups: Vec<Vec<(Message, bool)>> = vec![Vec::new(); count];
    for row in found.iter().filter(|row| number(row, 0).is_some()) {
        at_place(&mut groups, number(row, 10)?)?.push((message(row)?, get::<&[u8]>(row, 9).is_some()));
    }
    let page = |mut group: Vec<(Message, bool)>| {
        group.sort_by_key(|(message, _)| message.place);
        let has_more: bool = group.len() == limit || group.iter().any(|(_, is_whole)| !is_whole);
        Page {
            messages: group
                .into_iter()
                .map_while(|(message, is_whole)| is_whole.then_some(message))
                .collect(),
            has_more,
        }
    };
    Some(Dated { now: time(found.first()?, 11)?, value: groups.into_iter().map(page).collect() })
}

pub(super) fn keys(found: &[SqlRow], count: usize) -> Option<Vec<KeyAnswer>> {
    let mut answers: Vec<KeyAnswer> = vec![KeyAnswer::default(); count];
    for row in found {
        let group = get::<Vec<&[u8]>>(row, 2)?.into_iter().map(|key| key.try_into().ok().map(Key));
        let value: Option<Bytes> = get::<Option<Vec<u8>>>(row, 1)?.map(Bytes::from);
        *at_place(&mut answers, number(row, 0)?)? = KeyAnswer { value, group: group.collect::<Option<_>>()? };
    }
    (found.len() == count).then_some(answers)
}

pub(super) fn scanned(found: &[SimpleQueryRow]) -> Option<Dated<Scanned>> {
    let text = SimpleQueryRow::try_get::<usize>;
    let number = |row: &SimpleQueryRow, column: usize| text(row, column).ok()??.parse::<u64>().ok();
    let bytes = |row: &SimpleQueryRow, column: usize| {
        BASE64_STANDARD.decode(text(row, column).ok()??.replace('\n', "")).ok()
    };
    let sighting = |row: &SimpleQueryRow| {
        Some(Sighting {
            receiver: Key(bytes(row, 1)?.try_into().ok()?),
            address: bytes(row, 2)?.into(),
            due: from_micros(number(row, 3)?),
            not_before: from_micros(number(row, 4)?),
        })
    };
    let part = |name: &str| {
        found.iter().filter(|row| row.get(0) == Some(name)).map(sighting).collect::<Option<Vec<_>>>()
    };
    let store: &SimpleQueryRow = found.first()?;
    let value = Scanned {
        sequence: number(store, 2),
        next_timer: number(store, 3).map(from_micros),
        timers: part("timer")?,
        heads: part("head")?,
    };
    Some(Dated { now: from_micros(number(store, 1)?), value })
}
