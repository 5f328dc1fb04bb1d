//! The deserializer. It gives a visitor what serde_json would give it, except where JSON loses something.

mod byte;
mod parts;

use std::any::type_name;

use serde::{
    Deserialize, Deserializer,
    de::{Error as _, IgnoredAny, IntoDeserializer, Unexpected, Visitor},
};

use self::{
    byte::visit_bytes_as_seq,
    parts::{Elements, Entries, Variant},
};
use super::{
    Error,
    depth::{Depth, Level},
    format::{self, Input, Token},
    json,
    outline::Read,
    view::{Markers, Seen, Site, View},
};

/// Bytes of this length are too long to be mistaken for an identifier or an address.
const LONG_BYTES: usize = 1024;

/// Reads one value, which must take up all of `bytes`.
#[inline]
pub(super) fn read<'de, T: Deserialize<'de>>(
    bytes: &'de [u8],
    view: View<'_, 'de>,
    seen: &mut Seen<'de>,
) -> Result<T, Error> {
    let mut reader =
        Reader { input: Input::new(bytes), depth: Depth::new(), view, seen, key: None, inner_none: None };
    let value: T = T::deserialize(&mut reader)?;
    if !reader.input.rest().is_empty() {
        return Err(format::malformed("more bytes follow the value"));
    }
    Ok(value)
}

struct Reader<'a, 'de> {
    input: Input<'de>,
    depth: Depth,
    view: View<'a, 'de>,
    seen: &'a mut Seen<'de>,
    /// The input from the start of the latest key of a map.
    key: Option<Input<'de>>,
    /// The [position](Self::position) of the `None` in the latest `Some(None)` that an `Option` has read.
    inner_none: Option<usize>,
}

impl<'de> Reader<'_, 'de> {
    /// Identifies a place in the input, by the number of bytes that are left.
    #[inline]
    fn position(&self) -> usize {
        self.input.rest().len()
    }

    /// Notes how the type reads the part that comes next.
    #[inline]
    fn note(&mut self, read: Read) {
        let position: usize = self.position();
        if let Some(outline) = &mut self.seen.outline {
            outline.add(position, read);
        }
    }

    #[inline]
    fn at_key(&self) -> bool {
        self.key.is_some_and(|key| key.rest().len() == self.position())
    }

    #[inline]
    fn nested<T>(
        &mut self,
        level: Level,
        read: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.depth.enter(level)?;
        let result: Result<T, Error> = read(self);
        self.depth.leave(level);
        result
    }

    /// Reads the parts of an array or a map, and then its end.
    #[inline]
    fn collection<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        self.depth.enter(Level::Collection)?;
        let result: Result<T, Error> = read(self);
        self.depth.leave(Level::Collection);
        if !self.input.eat(&[format::END]) && result.is_ok() {
            return Err(if self.position() == 0 { format::cut_short() } else { too_many_parts() });
        }
        result
    }

    /// Returns whether to present a `Some` for the marker that was just consumed. If not, consumes its null.
    /// `option` names the type that reads the marker, if that type is known.
    fn keeps_marker(&mut self, option: Option<&'static str>) -> Result<bool, Error> {
        self.seen.marker = true;
        let Markers::Only { kept, grouped } = self.view.markers else { return Ok(true) };
        let mut null: Input<'de> = self.input;
        let markers_left: usize = std::iter::from_fn(|| null.eat(&format::SOME).then_some(())).count();
        let (Token::Null | Token::Json("null")) = null.token()? else {
            return Err(format::malformed("the marker of a `Some` is not followed by a null"));
        };
        let site: Site<'de> = match option {
            _ if !grouped => Site::Single { position: self.position() },
            Some(option) => Site::Typed { option, next: self.input.rest()[0] },
            None => {
                let key: &str = self.key.and_then(|mut key| key.text().ok()?).unwrap_or_default();
                Site::Field { key, depth: self.depth.collections(), markers_left }
            }
        };
        if kept.contains(&site) {
            return Ok(true);
        }
        self.seen.note_dropped(site);
        self.input = null;
        Ok(false)
    }

    /// Fails at the `None` of a `Some(None)`. It is called for types that take a null but never write `None`.
    /// Such a type has one `Option` fewer around it than the writer had, so the marker was not meant for it.
    fn refuse_inner_none(&self) -> Result<(), Error> {
        if self.inner_none == Some(self.position()) {
            return Err(Error::invalid_type(Unexpected::Unit, &"the content of a `Some`"));
        }
        Ok(())
    }

    /// Returns whether to present the value as JSON would, and notes that there was a choice.
    fn like_json(&mut self) -> bool {
        self.seen.unlike_json = true;
        self.view.like_json
    }

    /// Returns whether to present bytes in one piece to a type that takes any value. Short bytes could then be
    /// taken for a UUID or the like, and UTF-8 for a text, so those are always presented as a sequence.
    fn keeps_whole(&mut self, bytes: &[u8]) -> bool {
        let keeps: bool =
            self.view.whole_bytes && bytes.len() >= LONG_BYTES && str::from_utf8(bytes).is_err();
        self.seen.whole_bytes |= keeps;
        keeps
    }

    fn visit<V: Visitor<'de>>(&mut self, token: Token<'de>, visitor: V) -> Result<V::Value, Error> {
        match token {
            Token::Array => self.collection(|reader| visitor.visit_seq(Elements(reader))),
            Token::Map => self.collection(|reader| visitor.visit_map(Entries::up_to_end(reader))),
            Token::Variant => self.nested(Level::Variant, |reader| Entries::visit_one(reader, visitor)),
            // A `Value` makes the same of a marker whether it is kept or not.
            Token::Some if json::is_value::<V::Value>() || self.keeps_marker(None)? => {
                self.nested(Level::Wrapper, |reader| visitor.visit_some(reader))
            }
            _ => self.visit_leaf(token, visitor),
        }
    }

    /// This is apart from [`Self::visit`] to keep the frames of the recursion small.
    fn visit_leaf<V: Visitor<'de>>(&mut self, token: Token<'de>, visitor: V) -> Result<V::Value, Error> {
        match token {
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Unsigned(value) => visitor.visit_u64(value),
            Token::Negative(value) => visitor.visit_i64(value),
            Token::WideUnsigned(value) => match u64::try_from(value) {
                Ok(value) => visitor.visit_u64(value),
                Err(_) if self.like_json() => json::visit_wide(value.to_string(), visitor),
                Err(_) => visitor.visit_u128(value),
            },
            Token::WideNegative(value) => match i64::try_from(value) {
                Ok(value) => visitor.visit_i64(value),
                Err(_) if self.like_json() => json::visit_wide(value.to_string(), visitor),
                Err(_) => visitor.visit_i128(value),
            },
            Token::F32(value) => match json::widen(value) {
                Some(value) => visitor.visit_f64(value),
                None => visitor.visit_f32(value),
            },
            Token::F64(value) => visitor.visit_f64(value),
            Token::Text(text) => visitor.visit_borrowed_str(text),
            Token::Bytes(bytes) => visit_bytes_as_seq(bytes, &mut self.depth, visitor),
            Token::Json(text) => json::parse(text, |json| json.deserialize_any(visitor)),
            // A null, or a marker that was dropped.
            _ => visitor.visit_unit(),
        }
    }

    /// Presents a key to a type that takes any value.
    fn visit_key<V: Visitor<'de>>(&mut self, key: Token<'de>, visitor: V) -> Result<V::Value, Error> {
        if let Some(text) = json::key_text(key)
            && self.like_json()
        {
            return visitor.visit_string(text);
        }
        match key {
            // A struct would take a `u64` for the index of one of its fields.
            Token::Unsigned(key) if let Ok(key) = i64::try_from(key) => visitor.visit_i64(key),
            Token::WideUnsigned(key) if let Ok(key) = i64::try_from(key) => visitor.visit_i64(key),
            _ => self.visit(key, visitor),
        }
    }

    /// Consumes what a number or a boolean is read from. A key that is a text counts as a JSON text.
    fn scalar(&mut self) -> Result<Token<'de>, Error> {
        let at_key: bool = self.at_key();
        Ok(match self.input.token()? {
            Token::Text(text) if at_key && text.trim() == text => Token::Json(text),
            token => token,
        })
    }

    /// Reads a text where the input has something else.
    fn convert_to_text<V: Visitor<'de>>(&mut self, visitor: V) -> Result<V::Value, Error> {
        let at_key: bool = self.at_key();
        match self.input.token()? {
            Token::Json(text) => json::parse(text, |json| json.deserialize_str(visitor)),
            key if at_key && let Some(text) = json::key_text(key) => visitor.visit_string(text),
            other => Err(Error::invalid_type(unexpected(other), &visitor)),
        }
    }

    /// Reads an enum from anything but a text or a variant.
    fn convert_to_enum<V: Visitor<'de>>(
        &mut self,
        token: Token<'de>,
        at_key: bool,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match token {
            Token::Map if !self.input.at_end_of_collection() => {
                self.collection(|reader| visitor.visit_enum(Variant(reader)))
            }
            Token::Json(text) => json::parse(text, |json| json.deserialize_enum("", variants, visitor)),
            key if at_key && let Some(name) = json::key_text(key) => {
                visitor.visit_enum(name.into_deserializer())
            }
            other => Err(Error::invalid_type(unexpected(other), &visitor)),
        }
    }
}

/// Defines the methods for numbers and booleans. `$token => $visit` are the cases that are special to the type.
macro_rules! scalars {
    ($visitor:ident; $($method:ident { $($token:pat $(if $guard:expr)? => $visit:expr),* })*) => {$(
        fn $method<V: Visitor<'de>>(self, $visitor: V) -> Result<V::Value, Error> {
            match self.scalar()? {
                $($token $(if $guard)? => $visit,)*
                Token::Json(text) => json::parse(text, |json| json.$method($visitor)),
                token => self.visit(token, $visitor),
            }
        }
    )*};
}

/// Defines the methods for integers of up to 64 bits, with a short path for the common case.
macro_rules! integers {
    ($($method:ident)*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            if let Some(value) = self.input.unsigned()? {
                return visitor.visit_u64(value);
            }
            match self.scalar()? {
                Token::Json(text) => json::parse(text, |json| json.$method(visitor)),
                token => self.visit(token, visitor),
            }
        }
    )*};
}

/// Defines methods that do the same as the method `$target`.
macro_rules! forward {
    ($target:ident: $($method:ident($($argument:ty),*))*) => {$(
        #[inline]
        fn $method<V: Visitor<'de>>(self, $(_: $argument,)* visitor: V) -> Result<V::Value, Error> {
            self.$target(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Reader<'_, 'de> {
    type Error = Error;

    integers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    integers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);

    scalars! { visitor;
        deserialize_bool {
            Token::Bool(value) => visitor.visit_bool(value)
        }
        deserialize_u128 {
            Token::Unsigned(value) => visitor.visit_u128(value.into()),
            Token::WideUnsigned(value) => visitor.visit_u128(value)
        }
        deserialize_i128 {
            Token::Unsigned(value) => visitor.visit_i128(value.into()),
            Token::Negative(value) => visitor.visit_i128(value.into()),
            Token::WideUnsigned(value) if value <= i128::MAX.cast_unsigned() => visitor.visit_i128(value.cast_signed()),
            Token::WideNegative(value) => visitor.visit_i128(value)
        }
        deserialize_f32 {
            Token::F32(value) => visitor.visit_f32(value),
            Token::WideUnsigned(value) if u64::try_from(value).is_err() => visitor.visit_f64(value as f64),
            Token::WideNegative(value) if i64::try_from(value).is_err() => visitor.visit_f64(value as f64)
        }
        deserialize_f64 {
            Token::F64(value) => visitor.visit_f64(value),
            Token::WideUnsigned(value) if u64::try_from(value).is_err() => visitor.visit_f64(value as f64),
            Token::WideNegative(value) if i64::try_from(value).is_err() => visitor.visit_f64(value as f64)
        }
    }

    forward!(deserialize_str: deserialize_char() deserialize_string());
    forward!(deserialize_bytes: deserialize_byte_buf());
    forward!(deserialize_unit: deserialize_unit_struct(&'static str));
    forward!(deserialize_seq: deserialize_tuple(usize) deserialize_tuple_struct(&'static str, usize));

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.note(Read::Struct);
        self.deserialize_map(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.note(Read::Buffered);
        if self.inner_none.is_some() && json::is_value::<V::Value>() {
            self.refuse_inner_none()?;
        }
        let at_key: bool = self.at_key();
        let token: Token<'de> = self.input.token()?;
        self.seen.wide |= matches!(token, Token::WideUnsigned(_) | Token::WideNegative(_));
        self.seen.json_text |= matches!(token, Token::Json(_));
        match token {
            Token::Bytes(bytes) if self.keeps_whole(bytes) => visitor.visit_borrowed_bytes(bytes),
            _ if at_key => self.visit_key(token, visitor),
            _ => self.visit(token, visitor),
        }
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.input.eat(&[format::ARRAY]) {
            return self.collection(|reader| visitor.visit_seq(Elements(reader)));
        }
        self.deserialize_any(visitor)
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.input.eat(&[format::MAP]) {
            return self.collection(|reader| visitor.visit_map(Entries::up_to_end(reader)));
        }
        self.deserialize_any(visitor)
    }

    #[inline]
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.input.text()? {
            Some(text) => visitor.visit_borrowed_str(text),
            None => self.convert_to_text(visitor),
        }
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.input.text()? {
            Some(text) => visitor.visit_borrowed_str(text),
            // The keys of a flattened map are read as identifiers.
            None if self.at_key() => self.deserialize_any(visitor),
            None => self.convert_to_text(visitor),
        }
    }

    fn deserialize_bytes<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let at_key: bool = self.at_key();
        match self.input.token()? {
            Token::Bytes(bytes) if !self.like_json() => visitor.visit_borrowed_bytes(bytes),
            Token::Text(text) => visitor.visit_borrowed_bytes(text.as_bytes()),
            Token::Json(text) => json::parse(text, |json| json.deserialize_bytes(visitor)),
            key if at_key && let Some(text) = json::key_text(key) => visitor.visit_bytes(text.as_bytes()),
            token => self.visit(token, visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if format::is_null(self.input.rest()) {
            let is_marker: bool = matches!(self.input.token()?, Token::Some);
            if !is_marker || !self.keeps_marker(Some(type_name::<V>()))? {
                return visitor.visit_none();
            }
            self.inner_none = self.input.rest().starts_with(&[format::NONE]).then(|| self.position());
        }
        self.nested(Level::Wrapper, |reader| visitor.visit_some(reader))
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.refuse_inner_none()?;
        while self.input.eat(&format::SOME) {}
        self.deserialize_any(visitor)
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        if name != json::RAW_VALUE {
            return self.nested(Level::Wrapper, |reader| visitor.visit_newtype_struct(reader));
        }
        self.refuse_inner_none()?;
        json::visit_raw_value(json::transcode(&mut self.input, &mut self.depth)?, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let at_key: bool = self.at_key();
        let mut ahead: Input<'de> = self.input;
        if self.seen.outline.is_some() && ahead.text()?.is_some_and(|name| !variants.contains(&name)) {
            self.note(Read::OtherVariant);
        }
        match self.input.token()? {
            Token::Text(name) => visitor.visit_enum(serde::de::value::BorrowedStrDeserializer::new(name)),
            Token::Variant => self.nested(Level::Variant, |reader| visitor.visit_enum(Variant(reader))),
            other => self.convert_to_enum(other, at_key, variants, visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.note(Read::Skipped);
        while self.input.eat(&format::SOME) {}
        if let token @ (Token::Array | Token::Map | Token::Variant) = self.input.token()? {
            self.visit(token, IgnoredAny)?;
        }
        visitor.visit_unit()
    }
}

#[cold]
fn too_many_parts() -> Error {
    Error::custom("invalid length: the value has more elements than its type")
}

fn unexpected(token: Token<'_>) -> Unexpected<'_> {
    match token {
        Token::Null | Token::Some => Unexpected::Unit,
        Token::Bool(value) => Unexpected::Bool(value),
        Token::Unsigned(value) => Unexpected::Unsigned(value),
        Token::Negative(value) => Unexpected::Signed(value),
        Token::WideUnsigned(_) | Token::WideNegative(_) => Unexpected::Other("128-bit integer"),
        Token::F32(value) => Unexpected::Float(value.into()),
        Token::F64(value) => Unexpected::Float(value),
        Token::Text(text) | Token::Json(text) => Unexpected::Str(text),
        Token::Bytes(_) | Token::Array => Unexpected::Seq,
        Token::Map | Token::Variant => Unexpected::Map,
    }
}
