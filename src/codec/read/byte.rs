//! Presents bytes as a sequence of integers, which is what they are in JSON.

use serde::{
    Deserializer,
    de::{DeserializeSeed, Error as _, SeqAccess, Unexpected, Visitor},
    forward_to_deserialize_any,
};

use super::{Depth, Error, Level, json, too_many_parts};

pub(super) fn visit_bytes_as_seq<'de, V: Visitor<'de>>(
    bytes: &[u8],
    depth: &mut Depth,
    visitor: V,
) -> Result<V::Value, Error> {
    let mut elements = Bytes { bytes: bytes.iter(), depth };
    let value: V::Value = visitor.visit_seq(&mut elements)?;
    if elements.bytes.len() > 0 {
        return Err(too_many_parts());
    }
    Ok(value)
}

struct Bytes<'a> {
    bytes: std::slice::Iter<'a, u8>,
    depth: &'a mut Depth,
}

impl<'de> SeqAccess<'de> for Bytes<'_> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        let Some(&value) = self.bytes.next() else { return Ok(None) };
        seed.deserialize(Byte { value, depth: self.depth }).map(Some)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        Some(self.bytes.len())
    }
}

/// One element. It may have been written from inside an option or a newtype, as in `vec![Some(1_u8)]`.
struct Byte<'a> {
    value: u8,
    depth: &'a mut Depth,
}

impl Byte<'_> {
    fn wrapped<T>(self, read: impl FnOnce(Byte<'_>) -> Result<T, Error>) -> Result<T, Error> {
        self.depth.enter(Level::Wrapper)?;
        let result: Result<T, Error> = read(Byte { value: self.value, depth: self.depth });
        self.depth.leave(Level::Wrapper);
        result
    }
}

impl<'de> Deserializer<'de> for Byte<'_> {
    type Error = Error;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u64(self.value.into())
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u128(self.value.into())
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_i128(self.value.into())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.wrapped(|byte| visitor.visit_some(byte))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name == json::RAW_VALUE {
            return json::visit_raw_value(self.value.to_string(), visitor);
        }
        self.wrapped(|byte| visitor.visit_newtype_struct(byte))
    }

    /// An enum would take the integer for the index of one of its variants.
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        Err(Error::invalid_type(Unexpected::Unsigned(self.value.into()), &visitor))
    }

    forward_to_deserialize_any! {
        bool u8 u16 u32 u64 i8 i16 i32 i64 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map struct enum ignored_any
    }
}
