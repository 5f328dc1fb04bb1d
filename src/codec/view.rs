//! How the reader presents the parts of a value that JSON would have lost. [`retry`](super::retry) chooses.

/// The most sites that are remembered. Each site can cost one more reading of the value.
pub(super) const SITE_LIMIT: usize = 128;

/// A group of markers of `Some` that are kept or dropped together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Site<'de> {
    /// One marker.
    Single { position: usize },
    /// All markers that one type of `Option` reads, and that are followed by the same byte.
    Typed { option: &'static str, next: u8 },
    /// All markers that go into serde's buffer under the same key, at the same depth. The type that will read
    /// them is unknown.
    Field { key: &'de str, depth: u16, markers_left: usize },
}

/// Which markers are presented as `Some`. The other markers are presented as a plain null, as JSON would.
#[derive(Clone, Copy, Debug)]
pub(super) enum Markers<'a, 'de> {
    All,
    /// Unless `grouped` is set, each marker is a site of its own.
    Only {
        kept: &'a [Site<'de>],
        grouped: bool,
    },
}

/// The choices for one reading of a value.
#[derive(Clone, Copy, Debug)]
pub(super) struct View<'a, 'de> {
    /// Whether keys are presented as texts, bytes as a sequence, and integers beyond 64 bits as serde_json
    /// presents them, where the type leaves the choice to the format.
    pub like_json: bool,
    /// Whether long bytes go into serde's buffer in one piece. As a sequence they take 32 times their size there.
    pub whole_bytes: bool,
    pub markers: Markers<'a, 'de>,
}

/// What one reading came across.
#[derive(Debug, Default)]
pub(super) struct Seen<'de> {
    /// Whether [`View::like_json`] made a difference.
    pub unlike_json: bool,
    /// Whether [`View::whole_bytes`] made a difference.
    pub whole_bytes: bool,
    pub marker: bool,
    /// Whether a 128-bit integer was given to a type that takes any value, as serde's buffer does.
    pub wide: bool,
    /// The same for a JSON text.
    pub json_text: bool,
    /// The sites whose markers were dropped, up to one more than [`SITE_LIMIT`].
    pub dropped: Vec<Site<'de>>,
    /// Filled only if it is set before the reading.
    pub outline: Option<super::outline::Outline>,
}

impl<'de> Seen<'de> {
    /// Whether the value has a part that a type may have replaced by something else, after an error.
    #[inline]
    pub fn has_doubtful_part(&self) -> bool {
        self.whole_bytes || self.marker || self.wide || self.json_text
    }

    pub fn note_dropped(&mut self, site: Site<'de>) {
        if self.dropped.len() <= SITE_LIMIT && !self.dropped.contains(&site) {
            self.dropped.push(site);
        }
    }
}
