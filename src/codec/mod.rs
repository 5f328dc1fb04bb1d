//! Turns values into bytes and back, for messages and for stored state. `docs/encoding.md` specifies the bytes.
//!
//! A value has the shape that it has in JSON, so a type may change in every way that JSON allows. The bytes
//! also hold what JSON loses: a `Some` around a null, the type of a map's keys, and every number exactly.
//!
//! This folder imports nothing from the rest of the crate, so that the fuzz target can include it by its path.

mod canonical;
mod depth;
mod error;
mod format;
mod json;
mod outline;
mod read;
mod retry;
mod unknown;
mod view;
mod write;

use serde::{Deserialize, Serialize};

use self::format::{Input, Token};
pub(crate) use self::{
    canonical::canonical,
    error::Error,
    retry::outline,
    unknown::{Outliner, UnknownFields},
};

/// Encodes a value of any size.
pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Error> {
    encode_within(value, usize::MAX)
}

/// Encodes a value, or stops with [`Error::TooLarge`] once the result is sure to be longer than `limit`.
pub(crate) fn encode_within<T: Serialize + ?Sized>(value: &T, limit: usize) -> Result<Vec<u8>, Error> {
    write::write(value, limit)
}

/// Decodes one value, which must take up all of `bytes`.
pub(crate) fn decode<'de, T: Deserialize<'de>>(bytes: &'de [u8]) -> Result<T, Error> {
    retry::read_in_best_view(bytes)
}

/// Splits an encoded variant of an enum into its name and its encoded content.
pub(crate) fn split_variant(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let mut input = Input::new(bytes);
    match (input.token().ok()?, input.token().ok()?) {
        (Token::Variant, Token::Text(name)) => Some((name, input.rest())),
        _ => None,
    }
}

#[cfg(test)]
mod tests;
