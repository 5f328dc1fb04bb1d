//! The serializer.

use serde::{Serialize, Serializer, ser};

use super::{
    Error,
    depth::{Depth, Level},
    format::{self, Input, push_head},
    json,
};

pub(super) fn write<T: Serialize + ?Sized>(value: &T, limit: usize) -> Result<Vec<u8>, Error> {
    let mut writer = Writer { out: Vec::with_capacity(128), limit, too_large: false, depth: Depth::new() };
    let result: Result<(), Error> = value.serialize(&mut writer);
    // A `Serialize` may have turned `TooLarge` into an error of its own.
    if writer.too_large || (result.is_ok() && writer.out.len() > limit) {
        return Err(Error::TooLarge);
    }
    result.map(|()| writer.out)
}

struct Writer {
    out: Vec<u8>,
    limit: usize,
    too_large: bool,
    depth: Depth,
}

impl Writer {
    /// Fails if the result, which is sure to have at least `length` bytes, is over the limit.
    #[inline]
    fn check_length(&mut self, length: usize) -> Result<(), Error> {
        if length > self.limit {
            self.too_large = true;
            return Err(Error::TooLarge);
        }
        Ok(())
    }

    #[inline]
    fn byte(&mut self, byte: u8) -> Result<(), Error> {
        self.out.push(byte);
        Ok(())
    }

    #[inline]
    fn prefixed(&mut self, prefix: &[u8], bytes: &[u8]) -> Result<(), Error> {
        self.out.extend_from_slice(prefix);
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn sized(&mut self, major: u8, bytes: &[u8]) -> Result<(), Error> {
        self.check_length(self.out.len() + bytes.len())?;
        push_head(&mut self.out, major, bytes.len() as u64);
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn wrapped<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        self.depth.enter(Level::Wrapper)?;
        value.serialize(&mut *self)?;
        self.depth.leave(Level::Wrapper);
        Ok(())
    }

    #[inline]
    fn open_variant(&mut self, name: &str) -> Result<(), Error> {
        self.depth.enter(Level::Variant)?;
        self.out.push(format::VARIANT);
        self.sized(format::TEXT, name.as_bytes())
    }

    #[inline]
    fn open(&mut self, head: u8, shape: Shape) -> Result<Collection<'_>, Error> {
        self.depth.enter(Level::Collection)?;
        let start: usize = self.out.len();
        self.out.push(head);
        Ok(Collection { writer: self, start, shape })
    }

    /// Rewrites the array that begins at `start` as bytes, if it has elements and each is an integer in the
    /// form of a `u8`. Returns whether it did.
    fn pack_bytes(&mut self, start: usize) -> bool {
        let (elements, rest): (&[[u8; 2]], &[u8]) = self.out[start + 1..].as_chunks();
        if elements.is_empty() || !rest.is_empty() || elements.iter().any(|[head, _]| *head != format::BYTE) {
            return false;
        }
        let bytes: Vec<u8> = elements.iter().map(|[_, byte]| *byte).collect();
        self.out.truncate(start);
        push_head(&mut self.out, format::BYTES, bytes.len() as u64);
        self.out.extend_from_slice(&bytes);
        true
    }

    /// Writes the one field through which serde_json hands over the text of a `RawValue` or a `Number`.
    fn json_text<T: Serialize + ?Sized>(&mut self, key: &str, text: &T) -> Result<(), Error> {
        let start: usize = self.out.len();
        text.serialize(&mut *self)?;
        if !json::is_text_struct(key) || Input::new(&self.out[start..]).text()?.is_none() {
            return Err(Error::invalid("an internally tagged variant cannot hold a bare JSON text"));
        }
        self.out[start] = self.out[start] - format::TEXT + format::BYTES;
        self.out.splice(start..start, format::JSON);
        Ok(())
    }
}

/// Defines the methods for integers that have no form of their own.
macro_rules! widen {
    ($wide:ident: $($method:ident($integer:ty)),*) => {$(
        #[inline]
        fn $method(self, value: $integer) -> Result<(), Error> {
            self.$wide(value.into())
        }
    )*};
}

impl<'a> Serializer for &'a mut Writer {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Collection<'a>;
    type SerializeTuple = Collection<'a>;
    type SerializeTupleStruct = Collection<'a>;
    type SerializeTupleVariant = Collection<'a>;
    type SerializeMap = Collection<'a>;
    type SerializeStruct = Collection<'a>;
    type SerializeStructVariant = Collection<'a>;

    widen!(serialize_u64: serialize_u16(u16), serialize_u32(u32));
    widen!(serialize_i64: serialize_i8(i8), serialize_i16(i16), serialize_i32(i32));

    #[inline]
    fn serialize_bool(self, value: bool) -> Result<(), Error> {
        self.byte(if value { format::TRUE } else { format::FALSE })
    }

    /// A `u8` always takes two bytes, so that [`Writer::pack_bytes`] can recognize an array of them.
    #[inline]
    fn serialize_u8(self, value: u8) -> Result<(), Error> {
        self.out.extend_from_slice(&[format::BYTE, value]);
        Ok(())
    }

    #[inline]
    fn serialize_u64(self, value: u64) -> Result<(), Error> {
        push_head(&mut self.out, format::UNSIGNED, value);
        Ok(())
    }

    #[inline]
    fn serialize_i64(self, value: i64) -> Result<(), Error> {
        match u64::try_from(value) {
            Ok(value) => push_head(&mut self.out, format::UNSIGNED, value),
            Err(_) => push_head(&mut self.out, format::NEGATIVE, (!value).cast_unsigned()),
        }
        Ok(())
    }

    fn serialize_u128(self, value: u128) -> Result<(), Error> {
        self.prefixed(&format::WIDE_UNSIGNED, &value.to_be_bytes())
    }

    fn serialize_i128(self, value: i128) -> Result<(), Error> {
        match u128::try_from(value) {
            Ok(value) => self.serialize_u128(value),
            Err(_) => self.prefixed(&format::WIDE_NEGATIVE, &(!value).to_be_bytes()),
        }
    }

    #[inline]
    fn serialize_f32(self, value: f32) -> Result<(), Error> {
        self.prefixed(&[format::F32], &value.to_be_bytes())
    }

    #[inline]
    fn serialize_f64(self, value: f64) -> Result<(), Error> {
        self.prefixed(&[format::F64], &value.to_be_bytes())
    }

    fn serialize_char(self, value: char) -> Result<(), Error> {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<(), Error> {
        self.sized(format::TEXT, value.as_bytes())
    }

    #[inline]
    fn serialize_bytes(self, value: &[u8]) -> Result<(), Error> {
        self.sized(format::BYTES, value)
    }

    #[inline]
    fn serialize_none(self) -> Result<(), Error> {
        self.byte(format::NONE)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result<(), Error> {
        let start: usize = self.out.len();
        self.wrapped(value)?;
        if format::is_null(&self.out[start..]) {
            self.out.splice(start..start, format::SOME);
        }
        Ok(())
    }

    #[inline]
    fn serialize_unit(self) -> Result<(), Error> {
        self.byte(format::UNIT)
    }

    #[inline]
    fn serialize_unit_struct(self, _: &'static str) -> Result<(), Error> {
        self.byte(format::UNIT)
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result<(), Error> {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> Result<(), Error> {
        self.wrapped(value)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Result<(), Error> {
        self.open_variant(variant)?;
        value.serialize(&mut *self)?;
        self.depth.leave(Level::Variant);
        Ok(())
    }

    #[inline]
    fn serialize_seq(self, _: Option<usize>) -> Result<Collection<'a>, Error> {
        self.open(format::ARRAY, Shape::Plain)
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Collection<'a>, Error> {
        self.open(format::ARRAY, Shape::Plain)
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Collection<'a>, Error> {
        self.open(format::ARRAY, Shape::Plain)
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Collection<'a>, Error> {
        self.open_variant(variant)?;
        self.open(format::ARRAY, Shape::InVariant)
    }

    #[inline]
    fn serialize_map(self, _: Option<usize>) -> Result<Collection<'a>, Error> {
        self.open(format::MAP, Shape::Plain)
    }

    #[inline]
    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Collection<'a>, Error> {
        if json::is_text_struct(name) {
            return Ok(Collection { start: self.out.len(), writer: self, shape: Shape::JsonText });
        }
        self.open(format::MAP, Shape::Plain)
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Collection<'a>, Error> {
        self.open_variant(variant)?;
        self.open(format::MAP, Shape::InVariant)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Plain,
    /// The content of a variant. The variant ends with it.
    InVariant,
    /// Not a collection, but a JSON text that serde_json presents as a struct.
    JsonText,
}

/// An array or a map that is being written.
struct Collection<'a> {
    writer: &'a mut Writer,
    /// Where its head is.
    start: usize,
    shape: Shape,
}

impl Collection<'_> {
    #[inline]
    fn part<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), Error> {
        value.serialize(&mut *self.writer)?;
        // An array of `u8` shrinks to half its length when it ends.
        self.writer.check_length(self.writer.out.len() / 2)
    }

    #[inline]
    fn field<T: Serialize + ?Sized>(&mut self, key: &str, value: &T) -> Result<(), Error> {
        if self.shape == Shape::JsonText {
            return self.writer.json_text(key, value);
        }
        self.writer.sized(format::TEXT, key.as_bytes())?;
        value.serialize(&mut *self.writer)
    }

    #[inline]
    fn close(self) -> Result<(), Error> {
        let Self { writer, start, shape } = self;
        if shape == Shape::JsonText {
            return Ok(());
        }
        let is_packed: bool = writer.out[start] == format::ARRAY && writer.pack_bytes(start);
        if !is_packed {
            writer.out.push(format::END);
        }
        writer.depth.leave(Level::Collection);
        if shape == Shape::InVariant {
            writer.depth.leave(Level::Variant);
        }
        Ok(())
    }
}

/// Implements one of serde's traits for collections. Each of its methods is given with the helper that it calls.
macro_rules! collection {
    ($name:ident: $($method:ident($($key:ident)?) => $helper:ident),*) => {
        impl ser::$name for Collection<'_> {
            type Ok = ();
            type Error = Error;

            $(
                #[inline]
                fn $method<T: Serialize + ?Sized>(&mut self, $($key: &'static str,)? value: &T) -> Result<(), Error> {
                    self.$helper($($key,)? value)
                }
            )*

            #[inline]
            fn end(self) -> Result<(), Error> {
                self.close()
            }
        }
    };
}

collection!(SerializeSeq: serialize_element() => part);
collection!(SerializeTuple: serialize_element() => part);
collection!(SerializeTupleStruct: serialize_field() => part);
collection!(SerializeTupleVariant: serialize_field() => part);
collection!(SerializeMap: serialize_key() => part, serialize_value() => part);
collection!(SerializeStruct: serialize_field(key) => field);
collection!(SerializeStructVariant: serialize_field(key) => field);
