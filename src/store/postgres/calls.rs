//! Turns the library's requests into calls of the functions in `schema.sql`.

use std::time::Duration;

use super::literal::Call;
use crate::{
    store::{Claim, Content, Effects, Key, KeyRecord, Message, Move, NewState, Place, Progress, Scan, Write},
    time::to_micros,
};

/// In place of a lifetime, this number says that a write keeps the row's state.
const KEEPS_STATE: i64 = -1;

fn millis(duration: Duration) -> i64 {
    duration.as_millis() as i64
}

fn signed(number: u64) -> Option<i64> {
    Some(number.cast_signed())
}

pub(super) fn claim(claims: &[Claim]) -> String {
    Call::new("ractor_kube_claim_1")
        .bytes(claims.iter().map(|claim| Some(claim.name.key.0)))
        .bytes(claims.iter().map(|claim| Some(&claim.name.kind)))
        .bytes(claims.iter().map(|claim| Some(&claim.name.identity)))
        .numbers(claims.iter().map(|claim| signed(claim.token)))
        .numbers(claims.iter().map(|claim| signed(claim.fence)))
        .numbers(claims.iter().map(|claim| signed(claim.replaces?)))
        .finish()
}

pub(super) fn write(writes: &[Write]) -> String {
    let states = || writes.iter().map(|write| write.state.as_ref());
    let contents = || states().map(|state: Option<&NewState>| state?.content.as_ref());
    let call: Call = Call::new("ractor_kube_write_1")
        .bytes(writes.iter().map(|write| Some(write.key.0)))
        .numbers(writes.iter().map(|write| signed(write.fence)))
        .numbers(writes.iter().map(|write| signed(write.sequence)))
        .numbers(contents().map(|content: Option<&Content>| Some(content?.version.into())))
        .bytes(contents().map(|content| Some(&content?.state)))
        .bytes(states().map(|state| state?.summary.as_deref()))
        .numbers(states().map(|state| state.map_or(Some(KEEPS_STATE), |state| state.lifetime.map(millis))))
        .bytes(writes.iter().map(|write| Some(&write.receipts)));
    with_effects(call, writes).finish()
}

/// Calls only the functions that have something to do.
fn with_effects(mut call: Call, writes: &[Write]) -> Call {
    let (owners, moves): (_, Vec<&Move>) = gather(writes, |_, effects| &effects.moves);
    if !owners.is_empty() {
        call = with_moves(call.pass_to("ractor_kube_handle_1").numbers(owners.into_iter()), &moves);
    }
    let (owners, cancelled): (_, Vec<(Key, Option<&String>)>) = gather(writes, |key, effects| {
        let names = effects.cancelled.iter().map(Some).chain(effects.cancels_all.then_some(None));
        names.map(move |name| (key, name))
    });
    if !owners.is_empty() {
        call = call
            .pass_to("ractor_kube_cancel_1")
            .numbers(owners.into_iter())
            .bytes(cancelled.iter().map(|(key, _)| Some(key.0)))
            .bytes(cancelled.iter().map(|(_, name)| *name));
    }
    let (owners, messages): (_, Vec<&Message>) = gather(writes, |_, effects| &effects.messages);
    if !owners.is_empty() {
        call = with_places(
            call.pass_to("ractor_kube_send_1").numbers(owners.into_iter()),
            messages.iter().map(|it| it.place),
        );
        call = with_progress(call, messages.iter().map(|message| Some(&message.progress)))
            .bytes(messages.iter().map(|message| message.reminder.as_ref()))
            .bytes(messages.iter().map(|message| Some(&message.address)))
            .bytes(messages.iter().map(|message| Some(&message.body)));
    }
    let (owners, keys): (_, Vec<&KeyRecord>) = gather(writes, |_, effects| &effects.keys);
    if !owners.is_empty() {
        call = call
            .pass_to("ractor_kube_keep_1")
            .numbers(owners.into_iter())
            .bytes(keys.iter().map(|record| Some(record.key.0)))
            .bytes(keys.iter().map(|record| Some(&record.value)))
            .numbers(keys.iter().map(|record| Some(millis(record.lifetime))));
    }
    call
}

/// One sort of effect from all writes, and for each effect the place of its write. Places count from 1.
fn gather<'a, I: IntoIterator>(
    writes: &'a [Write],
    part: impl Fn(Key, &'a Effects) -> I,
) -> (Vec<Option<i64>>, Vec<I::Item>) {
    let parts = writes
        .iter()
        .zip(1..)
        .filter_map(|(write, place)| Some((place, part(write.key, write.effects.as_deref()?))));
    parts.flat_map(|(place, items)| items.into_iter().map(move |item| (Some(place), item))).unzip()
}

/// These moves belong to no write, so none of them is skipped.
pub(super) fn move_messages(moves: &[Move]) -> String {
    let call: Call =
        Call::new("ractor_kube_move_1").numbers([].into_iter()).numbers(moves.iter().map(|_| Some(1)));
    with_moves(call, &Vec::from_iter(moves)).finish()
}

fn with_moves(call: Call, moves: &[&Move]) -> Call {
    let call: Call = with_places(call, moves.iter().map(|change| change.place))
        .numbers(moves.iter().map(|change| Some(change.from as i64)));
    with_progress(call, moves.iter().map(|change| change.to.as_ref()))
}

fn with_places(call: Call, places: impl Iterator<Item = Place> + Clone) -> Call {
    call.bytes(places.clone().map(|place| Some(place.receiver.0)))
        .numbers(places.clone().map(|place| signed(to_micros(place.due))))
        .bytes(places.map(|place| Some(place.id.0.to_be_bytes())))
}

fn with_progress<'a>(call: Call, all: impl Iterator<Item = Option<&'a Progress>> + Clone) -> Call {
    call.numbers(all.clone().map(|progress| Some(progress?.stage as i64)))
        .numbers(all.clone().map(|progress| signed(to_micros(progress?.not_before))))
        .numbers(all.clone().map(|progress| Some(progress?.attempts.into())))
        .bytes(all.map(|progress| progress?.error.as_ref()))
}

/// Two statements. The second takes the locks, after the large result of the first has left the server.
pub(super) fn scan(Scan { header: (key, fence), beats, sweep, limit }: &Scan) -> String {
    let call = |function: &'static str, names_fence: bool| {
        Call::new(function)
            .bytes([Some(key.0)].into_iter())
            .numbers(names_fence.then_some(signed(*fence)).into_iter())
    };
    let limit = || [Some(*limit as i64)].into_iter();
    let ends = sweep.iter().flat_map(|sweep| [Some(sweep.start().0), Some(sweep.end().0)]);
    call("ractor_kube_scan_1", true).bytes(ends).numbers(limit()).finish()
        + &call("ractor_kube_promote_1", *beats).numbers(limit()).finish()
}
