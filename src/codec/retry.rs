//! Reads a value again, more as JSON would present it, if the type does not take the exact value.
//!
//! Nearly every value is read once. Two things need another reading:
//! - The type has changed, in a way that JSON allows. For example, the integer keys of a map are now texts.
//! - The type expects JSON's loss. A field with `deserialize_with = "deserialize_some"` is written as
//!   `Some(None)`, but adds the outer `Some` by itself when it is read, and so refuses the marker of that `Some`.
//!
//! A marker is dropped only if the type raises fewer errors without it. So a `Some(None)` in one field survives,
//! although another field refuses its own marker.

use serde::{Deserialize, de::DeserializeOwned};

use super::{
    Error,
    error::Raised,
    outline::Outline,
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

/// Reads the value in a view, and drops the value. The value's type is hidden, so the search for the best view is
/// compiled only once.
type TryView<'a, 'de> = &'a dyn Fn(View<'_, 'de>, &mut Seen<'de>) -> Result<(), Error>;

#[cold]
fn compare_views<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    let best: Choice<'de> = best_view(&|view, seen| read::read::<T>(bytes, view, seen).map(drop))?;
    Raised::during(|| read::read(bytes, best.view(), &mut Seen::default())).0
}

/// Reads a value, and says how its type has read each part.
#[cold]
pub(crate) fn outline<T: DeserializeOwned>(bytes: &[u8]) -> Result<Outline, Error> {
    let best: Choice<'_> = best_view(&|view, seen| read::read::<T>(bytes, view, seen).map(drop))?;
    let mut seen = Seen { outline: Some(Outline::default()), ..Seen::default() };
    Raised::during(|| read::read::<T>(bytes, best.view(), &mut seen)).0?;
    Ok(seen.outline.unwrap_or_default())
}

/// If no view suits the type, the result is the view whose error is the most telling.
fn best_view<'de>(try_view: TryView<'_, 'de>) -> Result<Choice<'de>, Error> {
    let exact: Reading<'de> = read_with_best_markers(try_view, false)?;
    if !exact.is_ok && exact.seen.unlike_json {
        let like_json: Reading<'de> = read_with_best_markers(try_view, true)?;
        if like_json.is_ok {
            return Ok(like_json.choice);
        }
    }
    Ok(exact.choice)
}

fn read_with_best_markers<'de>(try_view: TryView<'_, 'de>, like_json: bool) -> Result<Reading<'de>, Error> {
    let with_all: Reading<'de> = Reading::new(try_view, Choice { like_json, kept: None, grouped: false })?;
    let may_have_refused_a_marker: bool = with_all.seen.marker && (!with_all.is_ok || with_all.raised.null);
    if may_have_refused_a_marker { drop_refused_markers(try_view, like_json, with_all) } else { Ok(with_all) }
}

/// Drops every marker, and then puts back the markers of each site that the type takes without another error.
fn drop_refused_markers<'de>(
    try_view: TryView<'_, 'de>,
    like_json: bool,
    with_all: Reading<'de>,
) -> Result<Reading<'de>, Error> {
    let read = |kept: &[Site<'de>], grouped: bool| {
        Reading::new(try_view, Choice { like_json, kept: Some(kept.into()), grouped })
    };
    let mut best: Reading<'de> = read(&[], false)?;
    if best.errors() >= with_all.errors() {
        return Ok(if with_all.is_ok { with_all } else { best });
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
        let trial: Reading<'de> = read(&kept, grouped)?;
        if trial.errors() <= best.errors() {
            best = trial;
        } else {
            kept.pop();
        }
    }
    Ok(best)
}

/// A view that owns its list of sites.
struct Choice<'de> {
    like_json: bool,
    /// `None` if all markers are kept.
    kept: Option<Vec<Site<'de>>>,
    grouped: bool,
}

impl<'de> Choice<'de> {
    fn view(&self) -> View<'_, 'de> {
        let markers =
            self.kept.as_deref().map_or(Markers::All, |kept| Markers::Only { kept, grouped: self.grouped });
        View { like_json: self.like_json, whole_bytes: false, markers }
    }
}

/// The outcome of reading a value in one view.
struct Reading<'de> {
    choice: Choice<'de>,
    is_ok: bool,
    raised: Raised,
    seen: Seen<'de>,
}

impl<'de> Reading<'de> {
    /// An error means that no view can give the right value.
    fn new(try_view: TryView<'_, 'de>, choice: Choice<'de>) -> Result<Self, Error> {
        let mut seen = Seen::default();
        let (result, raised) = Raised::during(|| try_view(choice.view(), &mut seen));
        // A type that has recovered from one of these errors holds another variant, or `None`, in place of the value.
        if seen.wide && raised.wide {
            return Err(unreadable("a 128-bit integer"));
        }
        if seen.json_text && raised.raw_value {
            return Err(unreadable("a `RawValue`"));
        }
        Ok(Self { choice, is_ok: result.is_ok(), raised, seen })
    }

    /// How badly the view suits the type. A failure counts for more than any number of recoveries.
    fn errors(&self) -> u64 {
        if self.is_ok { self.raised.count.into() } else { u64::MAX }
    }
}

#[cold]
fn unreadable(value: &str) -> Error {
    Error::invalid(format_args!("serde cannot read {value} inside `tag`, `untagged` or `flatten`"))
}
