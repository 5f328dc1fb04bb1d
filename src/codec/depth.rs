//! Limits the nesting that rmp-serde does not count: enums, options and newtypes.
//!
//! serde has no hook for this, so each of its traits is passed through a wrapper that carries the counts.

use std::fmt;

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess, VariantAccess, Visitor,
};

/// How many more levels may be entered.
#[derive(Clone, Copy)]
struct Room {
    enums: u16,
    /// Options and newtypes. They take no byte, so a type can recurse through them on any input.
    wrappers: u16,
}

pub(super) struct Limited<T>(T, Room);

impl<T> Limited<T> {
    pub fn new(inner: T, depth: u16) -> Self {
        // A real type has a few wrappers for each level that the encoding shows.
        Self(inner, Room { enums: depth, wrappers: 4 * depth })
    }
}

fn enter<E: Error>(levels: u16) -> Result<u16, E> {
    levels.checked_sub(1).ok_or_else(|| E::custom("depth limit exceeded"))
}

macro_rules! pass_visitor {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.0.$method($($name,)* Limited(visitor, self.1))
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Limited<D> {
    type Error = D::Error;

    pass_visitor! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_f32() deserialize_f64()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_option() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_identifier() deserialize_ignored_any()
        deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

macro_rules! pass_value {
    ($($method:ident($($name:ident: $type:ty)?))*) => {$(
        fn $method<E: Error>(self $(, $name: $type)?) -> Result<V::Value, E> {
            self.0.$method($($name)?)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Limited<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    pass_value! {
        visit_none() visit_unit() visit_bool(it: bool) visit_char(it: char) visit_f32(it: f32) visit_f64(it: f64)
        visit_i8(it: i8) visit_i16(it: i16) visit_i32(it: i32) visit_i64(it: i64) visit_i128(it: i128)
        visit_u8(it: u8) visit_u16(it: u16) visit_u32(it: u32) visit_u64(it: u64) visit_u128(it: u128)
        visit_str(it: &str) visit_borrowed_str(it: &'de str) visit_string(it: String)
        visit_bytes(it: &[u8]) visit_borrowed_bytes(it: &'de [u8]) visit_byte_buf(it: Vec<u8>)
    }

    fn visit_some<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(Limited(inner, Room { wrappers: enter(self.1.wrappers)?, ..self.1 }))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<V::Value, D::Error> {
        self.0.visit_newtype_struct(Limited(inner, Room { wrappers: enter(self.1.wrappers)?, ..self.1 }))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.0.visit_enum(Limited(inner, Room { enums: enter(self.1.enums)?, ..self.1 }))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(Limited(inner, self.1))
    }

    fn visit_map<A: MapAccess<'de>>(self, inner: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(Limited(inner, self.1))
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Limited<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, inner: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Limited(inner, self.1))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Limited<A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_element_seed(Limited(seed, self.1))
    }

    fn size_hint(&self) -> Option<usize> {
        self.0.size_hint()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Limited<A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.0.next_key_seed(Limited(seed, self.1))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.0.next_value_seed(Limited(seed, self.1))
    }

    fn size_hint(&self) -> Option<usize> {
        self.0.size_hint()
    }
}

impl<'de, A: EnumAccess<'de>> EnumAccess<'de> for Limited<A> {
    type Error = A::Error;
    type Variant = Limited<A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self::Variant), A::Error> {
        self.0.variant_seed(Limited(seed, self.1)).map(|(name, variant)| (name, Limited(variant, self.1)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Limited<A> {
    type Error = A::Error;

    pass_visitor! { tuple_variant(length: usize) struct_variant(fields: &'static [&'static str]) }

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(Limited(seed, self.1))
    }
}
