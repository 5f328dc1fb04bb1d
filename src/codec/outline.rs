//! Records how a type reads a value, so that `unknown.rs` can tell which parts the type does not know.

use std::collections::HashSet;

/// How a type has read one part of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Read {
    /// As a struct with fixed fields.
    Struct,
    /// Not at all, as with a field that a struct lacks.
    Skipped,
    /// As an enum that lacks this variant, and has `#[serde(other)]`.
    OtherVariant,
    /// Into a buffer, as with `tag`, `untagged` and `flatten`. What the type has made of the part cannot be seen.
    Buffered,
}

/// Each part is given by its *position*, which is the number of bytes from the part's start to the value's end.
#[derive(Debug, Default)]
pub(crate) struct Outline(HashSet<(usize, Read)>);

impl Outline {
    #[cold]
    pub(super) fn add(&mut self, position: usize, read: Read) {
        self.0.insert((position, read));
    }

    pub(super) fn has(&self, position: usize, read: Read) -> bool {
        self.0.contains(&(position, read))
    }
}
