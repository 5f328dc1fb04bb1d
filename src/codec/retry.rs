//! Reads a value again, more as JSON would present it, if the type does not take the exact value.
//!
//! Nearly every value is read once. Two things need another reading:
//! - The type has changed, in a way that JSON allows. For example, the integer keys of a map are now texts.
//! - The type expects JSON's loss. A field with `deserialize_with = "deserialize_some"` is written as
//!   `Some(None)`, but adds the outer `Some` by itself when it is read, and so refuses the marker of that `Some`.
//!
//! A marker is dropped only if the type raises fewer errors without it. So a `Some(None)` in one field survives,
//! although another field refuses its own marker.

use serde::Deserialize;

use super::{
    Error,
    error::Raised,
    read,
    view::{Markers, SITE_LIMIT, Seen, Site, View},
};

/// Up to this many markers are decided one by one. Beyond that, markers are decided in groups.
const SINGLE_LIMIT: usize = 32;

pub(super) fn read_in_best_view<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    let view = View { like_json: false, whole_bytes: true, markers: Markers::All };
    let mut seen = Seen::default();
    let (result, raised) = Raised::during(|| read::read(bytes, view, &mut seen));
    let is_settled: bool = match &result {
        Ok(_) => raised.count == 0 || !seen.has_doubtful_part(),
        Err(_) => !seen.unlike_json && !seen.has_doubtful_part(),
    };
    if is_settled {
        return result;
    }
    drop(result);
    compare_views(bytes)
}

#[cold]
fn compare_views<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    let exact: Reading<'de, T> = read_with_best_markers(bytes, false)?;
    if exact.result.is_err() && exact.seen.unlike_json {
        return read_with_best_markers(bytes, true)?.result.or(exact.result);
    }
    exact.result
}

fn read_with_best_markers<'de, T: Deserialize<'de>>(
    bytes: &'de [u8],
    like_json: bool,
) -> Result<Reading<'de, T>, Error> {
    let with_all: Reading<'de, T> =
        Reading::new(bytes, View { like_json, whole_bytes: false, markers: Markers::All })?;
    let may_have_refused_a_marker: bool =
        with_all.seen.marker && (with_all.result.is_err() || with_all.raised.null);
    if may_have_refused_a_marker { drop_refused_markers(bytes, like_json, with_all) } else { Ok(with_all) }
}

/// Drops every marker, and then puts back the markers of each site that the type takes without another error.
fn drop_refused_markers<'de, T: Deserialize<'de>>(
    bytes: &'de [u8],
    like_json: bool,
    with_all: Reading<'de, T>,
) -> Result<Reading<'de, T>, Error> {
    let read = |kept: &[Site<'de>], grouped: bool| -> Result<Reading<'de, T>, Error> {
        Reading::new(bytes, View { like_json, whole_bytes: false, markers: Markers::Only { kept, grouped } })
    };
    let mut best: Reading<'de, T> = read(&[], false)?;
    if best.errors() >= with_all.errors() {
        return Ok(if with_all.result.is_ok() { with_all } else { best });
    }
    let grouped: bool = best.seen.dropped.len() > SINGLE_LIMIT;
    if grouped {
        best = read(&[], true)?;
    }
    let mut kept: Vec<Site<'de>> = Vec::new();
    let mut tried: Vec<Site<'de>> = Vec::new();
    while let Some(&site) = best.seen.dropped.iter().find(|site| !tried.contains(site)) {
        if tried.len() == SITE_LIMIT || best.seen.dropped.len() > SITE_LIMIT {
            let cause =
                format_args!("a `Some` around a null was refused, and over {SITE_LIMIT} fields hold one");
            return Err(Error::invalid(cause));
        }
        tried.push(site);
        kept.push(site);
        let trial: Reading<'de, T> = read(&kept, grouped)?;
        if trial.errors() <= best.errors() {
            best = trial;
        } else {
            kept.pop();
        }
    }
    Ok(best)
}

/// The outcome of reading a value in one view.
struct Reading<'de, T> {
    result: Result<T, Error>,
    raised: Raised,
    seen: Seen<'de>,
}

impl<'de, T: Deserialize<'de>> Reading<'de, T> {
    /// An error here, unlike an error in `result`, means that no view can give the right value.
    fn new(bytes: &'de [u8], view: View<'_, 'de>) -> Result<Self, Error> {
        let mut seen = Seen::default();
        let (result, raised) = Raised::during(|| read::read(bytes, view, &mut seen));
        // A type that has recovered from one of these errors holds another variant, or `None`, in place of the value.
        if seen.wide && raised.wide {
            return Err(unreadable("a 128-bit integer"));
        }
        if seen.json_text && raised.raw_value {
            return Err(unreadable("a `RawValue`"));
        }
        Ok(Self { result, raised, seen })
    }

    /// How badly the view suits the type. A failure counts for more than any number of recoveries.
    fn errors(&self) -> u64 {
        if self.result.is_ok() { self.raised.count.into() } else { u64::MAX }
    }
}

#[cold]
fn unreadable(value: &str) -> Error {
    Error::invalid(format_args!("serde cannot read {value} inside `tag`, `untagged` or `flatten`"))
}
