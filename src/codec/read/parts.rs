//! Hands the parts of an array, a map or a variant to a visitor.

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, EnumAccess, MapAccess, SeqAccess, VariantAccess, Visitor},
};

use super::{Error, Reader, too_many_parts};

/// The elements of an array.
pub(super) struct Elements<'r, 'a, 'de>(pub &'r mut Reader<'a, 'de>);

impl<'de> SeqAccess<'de> for Elements<'_, '_, 'de> {
    type Error = Error;

    #[inline]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        if self.0.input.at_end_of_collection() {
            return Ok(None);
        }
        seed.deserialize(&mut *self.0).map(Some)
    }
}

/// Which entries a map has left.
#[derive(Clone, Copy, PartialEq)]
enum Left {
    UpToEnd,
    One,
    Nothing,
}

/// The entries of a map, or a variant as a map of one entry.
pub(super) struct Entries<'r, 'a, 'de> {
    reader: &'r mut Reader<'a, 'de>,
    left: Left,
}

impl<'r, 'a, 'de> Entries<'r, 'a, 'de> {
    #[inline]
    pub fn up_to_end(reader: &'r mut Reader<'a, 'de>) -> Self {
        Self { reader, left: Left::UpToEnd }
    }

    pub fn visit_one<V: Visitor<'de>>(
        reader: &'r mut Reader<'a, 'de>,
        visitor: V,
    ) -> Result<V::Value, Error> {
        let mut entries = Self { reader, left: Left::One };
        let result: Result<V::Value, Error> = visitor.visit_map(&mut entries);
        if result.is_ok() && entries.left == Left::One {
            return Err(too_many_parts());
        }
        result
    }
}

impl<'de> MapAccess<'de> for Entries<'_, '_, 'de> {
    type Error = Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        match self.left {
            Left::UpToEnd if self.reader.input.at_end_of_collection() => return Ok(None),
            Left::UpToEnd => {}
            Left::One => self.left = Left::Nothing,
            Left::Nothing => return Ok(None),
        }
        self.reader.key = Some(self.reader.input);
        seed.deserialize(&mut *self.reader).map(Some)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(&mut *self.reader)
    }
}

/// The name and the content of a variant.
pub(super) struct Variant<'r, 'a, 'de>(pub &'r mut Reader<'a, 'de>);

impl<'de> EnumAccess<'de> for Variant<'_, '_, 'de> {
    type Error = Error;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), Error> {
        self.0.key = Some(self.0.input);
        Ok((seed.deserialize(&mut *self.0)?, self))
    }
}

impl<'de> VariantAccess<'de> for Variant<'_, '_, 'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<(), Error> {
        <()>::deserialize(self.0)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.0)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Error> {
        self.0.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.0.deserialize_struct("", fields, visitor)
    }
}
