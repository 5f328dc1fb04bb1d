//! Bounds how far a value nests, because serde recurses once for each level.
//!
//! The writer and the reader count the same things, so a value that was encoded is not too deep to decode.

use super::Error;

/// A type with many fields can use a lot of stack for each level in a debug build. A task has 2 MiB.
const STACK_LIMIT: usize = 1 << 20;
/// Up to this many levels, the use of the stack is not checked.
const SHALLOW: u16 = 16;

/// What a level of nesting is. Each kind has its own limit.
#[derive(Clone, Copy, Debug)]
pub(super) enum Level {
    /// A sequence, a tuple, a map or a struct.
    Collection,
    /// A variant of an enum that has content.
    Variant,
    /// A `Some` or a newtype. Most take no byte, so the length of the input does not bound them.
    Wrapper,
}

impl Level {
    fn limit(self) -> u16 {
        match self {
            Self::Collection | Self::Variant => 128,
            Self::Wrapper => 512,
        }
    }

    #[cold]
    fn exceeded(self) -> Error {
        let levels: &str = match self {
            Self::Collection => "structs, maps and sequences",
            Self::Variant => "enums",
            Self::Wrapper => "options and newtypes",
        };
        Error::invalid(format_args!("depth limit exceeded: over {} levels of {levels}", self.limit()))
    }
}

/// The levels that are open.
#[derive(Debug)]
pub(super) struct Depth {
    open: [u16; 3],
    stack_base: usize,
}

impl Depth {
    #[inline]
    pub fn new() -> Self {
        Self { open: [0; 3], stack_base: stack_address() }
    }

    #[inline]
    pub fn enter(&mut self, level: Level) -> Result<(), Error> {
        let open: u16 = self.open[level as usize];
        if open >= SHALLOW {
            self.check(level)?;
        }
        self.open[level as usize] = open + 1;
        Ok(())
    }

    #[inline]
    pub fn leave(&mut self, level: Level) {
        self.open[level as usize] -= 1;
    }

    #[inline]
    pub fn collections(&self) -> u16 {
        self.open[Level::Collection as usize]
    }

    #[cold]
    fn check(&self, level: Level) -> Result<(), Error> {
        if self.open[level as usize] >= level.limit() {
            return Err(level.exceeded());
        }
        if stack_address().abs_diff(self.stack_base) > STACK_LIMIT {
            return Err(Error::invalid("depth limit exceeded: the value's levels need over 1 MiB of stack"));
        }
        Ok(())
    }
}

#[inline]
fn stack_address() -> usize {
    let local: u8 = 0;
    std::ptr::from_ref(&local).addr()
}
