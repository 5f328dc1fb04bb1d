//! Where the codec meets serde_json: JSON texts inside a value, and what JSON makes of numbers and keys.

use std::{any::type_name, iter};

use serde::{
    Serialize,
    de::{IgnoredAny, Visitor, value::MapDeserializer},
};
use serde_json::de::StrRead;

use super::{
    Error,
    depth::{Depth, Level},
    format::{self, Input, Token},
};

/// The name by which a `RawValue` makes itself known to a format. serde_json has no public constant for it.
pub(super) const RAW_VALUE: &str = "$serde_json::private::RawValue";
/// The same for a `Number`, when serde_json's feature `arbitrary_precision` is on.
const NUMBER: &str = "$serde_json::private::Number";

/// Whether a struct of this name is only serde_json's way to hand over a JSON text.
#[inline]
pub(super) fn is_text_struct(name: &str) -> bool {
    name == RAW_VALUE || name == NUMBER
}

/// Whether `T` is `serde_json::Value`. A `TypeId` cannot tell, because `T` may borrow.
pub(super) fn is_value<T>() -> bool {
    type_name::<T>() == type_name::<serde_json::Value>()
}

/// Lets serde_json read all of `text`.
pub(super) fn parse<'de, T>(
    text: &'de str,
    read: impl FnOnce(&mut serde_json::Deserializer<StrRead<'de>>) -> serde_json::Result<T>,
) -> Result<T, Error> {
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let value: T = read(&mut deserializer).map_err(Error::invalid)?;
    deserializer.end().map_err(Error::invalid)?;
    Ok(value)
}

/// Gives a JSON text to the visitor of a `RawValue`.
pub(super) fn visit_raw_value<'de, V: Visitor<'de>>(text: String, visitor: V) -> Result<V::Value, Error> {
    visitor.visit_map(MapDeserializer::new(iter::once((RAW_VALUE, text))))
}

/// Presents an integer beyond 64 bits as serde_json does: as a float, or as its digits if the application has
/// turned on `arbitrary_precision`.
pub(super) fn visit_wide<'de, V: Visitor<'de>>(digits: String, visitor: V) -> Result<V::Value, Error> {
    match wide_as_float(&digits)? {
        Some(value) => visitor.visit_f64(value),
        None => visitor.visit_map(MapDeserializer::new(iter::once((NUMBER, digits)))),
    }
}

/// `None` if the application has turned on `arbitrary_precision`.
fn wide_as_float(digits: &str) -> Result<Option<f64>, Error> {
    let has_arbitrary_precision: bool = serde_json::to_value(u128::MAX).is_ok();
    if has_arbitrary_precision {
        Ok(None)
    } else {
        serde_json::from_str(digits).map(Some).map_err(Error::invalid)
    }
}

/// The `f64` that JSON reads where `value` was written. For `0.1_f32` that is 0.1, not 0.10000000149.
///
/// It is `None` if that `f64` does not convert back to `value`.
pub(super) fn widen(value: f32) -> Option<f64> {
    let wide: f64 = serde_json::from_str(&serde_json::to_string(&value).ok()?).ok()?;
    ((wide as f32).to_bits() == value.to_bits()).then_some(wide)
}

/// The text that JSON makes of a key that is a number or a boolean.
pub(super) fn key_text(key: Token<'_>) -> Option<String> {
    match key {
        Token::Bool(key) => Some(key.to_string()),
        Token::Unsigned(key) => Some(key.to_string()),
        Token::Negative(key) => Some(key.to_string()),
        Token::WideUnsigned(key) => Some(key.to_string()),
        Token::WideNegative(key) => Some(key.to_string()),
        Token::F32(key) if key.is_finite() => serde_json::to_string(&key).ok(),
        Token::F64(key) if key.is_finite() => serde_json::to_string(&key).ok(),
        _ => None,
    }
}

/// Consumes the next value, and returns the text that serde_json writes for that value.
pub(super) fn transcode(input: &mut Input<'_>, depth: &mut Depth) -> Result<String, Error> {
    let mut transcoder = Transcoder { input, depth, out: String::new() };
    transcoder.value()?;
    Ok(transcoder.out)
}

struct Transcoder<'a, 'de> {
    input: &'a mut Input<'de>,
    depth: &'a mut Depth,
    out: String,
}

impl Transcoder<'_, '_> {
    fn value(&mut self) -> Result<(), Error> {
        while self.input.eat(&format::SOME) {}
        match self.input.token()? {
            Token::Null | Token::Some => self.push(&()),
            Token::Bool(value) => self.push(&value),
            Token::Unsigned(value) => self.push(&value),
            Token::Negative(value) => self.push(&value),
            Token::WideUnsigned(value) => self.push(&value),
            Token::WideNegative(value) => self.push(&value),
            Token::F32(value) => self.push(&value),
            Token::F64(value) => self.push(&value),
            Token::Text(value) => self.push(value),
            Token::Bytes(value) => self.push(value),
            Token::Json(text) => {
                serde_json::from_str::<IgnoredAny>(text).map_err(Error::invalid)?;
                self.out.push_str(text);
                Ok(())
            }
            Token::Array => self.collection(['[', ']'], Self::value),
            Token::Map => self.collection(['{', '}'], Self::entry),
            Token::Variant => {
                self.depth.enter(Level::Variant)?;
                self.out.push('{');
                self.entry()?;
                self.out.push('}');
                self.depth.leave(Level::Variant);
                Ok(())
            }
        }
    }

    fn collection(
        &mut self,
        [open, close]: [char; 2],
        part: fn(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.depth.enter(Level::Collection)?;
        self.out.push(open);
        let mut separator: &str = "";
        while !self.input.eat(&[format::END]) {
            self.out.push_str(separator);
            separator = ",";
            part(self)?;
        }
        self.out.push(close);
        self.depth.leave(Level::Collection);
        Ok(())
    }

    fn entry(&mut self) -> Result<(), Error> {
        match self.input.token()? {
            Token::Text(key) => self.push(key)?,
            key => {
                self.push(&key_text(key).ok_or_else(|| Error::invalid("a map's key has no form in JSON"))?)?
            }
        }
        self.out.push(':');
        self.value()
    }

    fn push<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.out.push_str(&serde_json::to_string(value).map_err(Error::invalid)?);
        Ok(())
    }
}
