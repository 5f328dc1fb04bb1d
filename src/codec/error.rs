//! The codec's error, and a count of the errors that a type raises while it is read.

use std::{cell::Cell, fmt};

use serde::{
    de::{self, Expected, Unexpected},
    ser,
};

/// A cause may quote a value, so a longer cause loses its middle.
const CAUSE_LIMIT: usize = 240;

/// Why a value could not be encoded or decoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Error {
    /// The encoded value would be longer than the limit.
    TooLarge,
    /// Any other cause. The text is short, and has no control characters.
    Invalid(String),
}

impl Error {
    #[cold]
    pub(super) fn invalid(cause: impl fmt::Display) -> Self {
        let mut cause: String = cause.to_string();
        if cause.len() > CAUSE_LIMIT {
            let start: usize = cause.floor_char_boundary(CAUSE_LIMIT / 2);
            let end: usize = cause.ceil_char_boundary(cause.len() - CAUSE_LIMIT / 2);
            cause = format!("{}...{}", &cause[..start], &cause[end..]);
        }
        if cause.contains(char::is_control) {
            cause = cause.replace(char::is_control, "\u{fffd}");
        }
        Self::Invalid(cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLarge => f.write_str("the encoded value is too large"),
            Self::Invalid(cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for Error {}

impl ser::Error for Error {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::invalid(cause)
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        let cause: String = cause.to_string();
        let mut raised: Raised = RAISED.get();
        raised.count = raised.count.saturating_add(1);
        // These are serde's words when a type asks its buffer for what the buffer cannot hold.
        match cause.as_str() {
            "u128 is not supported" | "i128 is not supported" => raised.wide = true,
            "invalid type: newtype struct, expected any valid JSON value" => raised.raw_value = true,
            _ => {}
        }
        RAISED.set(raised);
        Self::invalid(cause)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        if !matches!(found, Unexpected::Unit | Unexpected::Option) {
            return Self::custom(format_args!("invalid type: {found}, expected {expected}"));
        }
        // An untagged unit variant is right to refuse `Some(None)`, which belongs to a later variant.
        if !expected.to_string().starts_with("unit variant") {
            RAISED.set(Raised { null: true, ..RAISED.get() });
        }
        Self::custom(format_args!("invalid type: null, expected {expected}"))
    }
}

/// The errors that a type raised while it was read, including the errors that it recovered from.
///
/// An untagged enum recovers by trying its next variant, and a flattened `Option` by becoming `None`. Both read
/// from serde's own buffer, so the creation of an error is the only sign that the codec gets.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Raised {
    pub count: u32,
    /// Whether a null, or a `Some` around a null, was refused.
    pub null: bool,
    /// Whether a 128-bit integer was asked of serde's buffer, which cannot hold such an integer.
    pub wide: bool,
    /// The same for a `RawValue`.
    pub raw_value: bool,
}

thread_local! {
    /// serde creates errors through functions that take no state, so the count has to be kept here.
    static RAISED: Cell<Raised> = const { Cell::new(Raised { count: 0, null: false, wide: false, raw_value: false }) };
}

impl Raised {
    /// Runs `read`, and returns its result with the errors that were raised in it.
    #[inline]
    pub fn during<T>(read: impl FnOnce() -> T) -> (T, Self) {
        let outer: Self = RAISED.take();
        let result: T = read();
        (result, RAISED.replace(outer))
    }
}
