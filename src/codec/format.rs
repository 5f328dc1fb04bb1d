//! The bytes, which are a subset of CBOR (RFC 8949). Users' databases hold them, so no meaning may change.

use super::Error;

// The top three bits of a head give its major type. The head's argument is a number or a length.
pub(super) const UNSIGNED: u8 = 0x00;
pub(super) const NEGATIVE: u8 = 0x20;
pub(super) const BYTES: u8 = 0x40;
pub(super) const TEXT: u8 = 0x60;

/// The head of an unsigned integer of one byte.
pub(super) const BYTE: u8 = 0x18;
pub(super) const ARRAY: u8 = 0x9f;
/// A map of exactly one entry, which needs no [`END`].
pub(super) const VARIANT: u8 = 0xa1;
pub(super) const MAP: u8 = 0xbf;
pub(super) const FALSE: u8 = 0xf4;
pub(super) const TRUE: u8 = 0xf5;
pub(super) const NONE: u8 = 0xf6;
pub(super) const UNIT: u8 = 0xf7;
pub(super) const F32: u8 = 0xfa;
pub(super) const F64: u8 = 0xfb;
pub(super) const END: u8 = 0xff;

/// CBOR's tags for big numbers, each with the head of 16 bytes.
pub(super) const WIDE_UNSIGNED: [u8; 2] = [0xc2, 0x50];
pub(super) const WIDE_NEGATIVE: [u8; 2] = [0xc3, 0x50];
/// Tag 262. Bytes follow, which hold the text of one JSON value.
pub(super) const JSON: [u8; 3] = [0xd9, 0x01, 0x06];
const JSON_NULL: &[u8] = b"\xd9\x01\x06\x44null";
/// Tag 61000, the marker of a `Some` whose content would otherwise be taken for `None`.
pub(super) const SOME: [u8; 3] = [0xd9, 0xee, 0x48];

/// Whether the encoded value at the start of `bytes` is `null` in JSON.
#[inline]
pub(super) fn is_null(bytes: &[u8]) -> bool {
    matches!(bytes.first(), Some(&(NONE | UNIT))) || bytes.starts_with(&SOME) || bytes.starts_with(JSON_NULL)
}

/// Appends the shortest head that holds `argument`.
#[inline]
pub(super) fn push_head(out: &mut Vec<u8>, major: u8, argument: u64) {
    if argument < 24 {
        out.push(major | argument as u8);
    } else if let Ok(argument) = u8::try_from(argument) {
        out.extend_from_slice(&[major | 24, argument]);
    } else if let Ok(argument) = u16::try_from(argument) {
        out.push(major | 25);
        out.extend_from_slice(&argument.to_be_bytes());
    } else if let Ok(argument) = u32::try_from(argument) {
        out.push(major | 26);
        out.extend_from_slice(&argument.to_be_bytes());
    } else {
        out.push(major | 27);
        out.extend_from_slice(&argument.to_be_bytes());
    }
}

/// A whole value without parts, or the start of a value with parts.
#[derive(Clone, Copy, Debug)]
pub(super) enum Token<'de> {
    Null,
    Bool(bool),
    Unsigned(u64),
    Negative(i64),
    WideUnsigned(u128),
    WideNegative(i128),
    F32(f32),
    F64(f64),
    Text(&'de str),
    Bytes(&'de [u8]),
    Json(&'de str),
    /// A null or another marker follows.
    Some,
    /// Values follow, up to an [`END`].
    Array,
    /// Keys and values follow in turn, up to an [`END`].
    Map,
    /// One key and one value follow.
    Variant,
}

/// The bytes that have not been read yet. Nothing here allocates, except for an error.
#[derive(Clone, Copy, Debug)]
pub(super) struct Input<'de>(&'de [u8]);

impl<'de> Input<'de> {
    #[inline]
    pub fn new(bytes: &'de [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn rest(&self) -> &'de [u8] {
        self.0
    }

    #[inline]
    pub fn at_end_of_collection(&self) -> bool {
        self.0.first() == Some(&END)
    }

    /// Consumes `prefix` if the input starts with it.
    #[inline]
    pub fn eat(&mut self, prefix: &[u8]) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    /// Consumes a text if a text is next. Names of fields are so common that they get this shorter path.
    #[inline(always)]
    pub fn text(&mut self) -> Result<Option<&'de str>, Error> {
        let [head @ 0x60..=0x7b, rest @ ..] = self.0 else { return Ok(None) };
        self.0 = rest;
        utf8(self.sized(*head)?).map(Some)
    }

    /// Consumes an unsigned integer if such an integer is next.
    #[inline(always)]
    pub fn unsigned(&mut self) -> Result<Option<u64>, Error> {
        let [head @ 0x00..=0x1b, rest @ ..] = self.0 else { return Ok(None) };
        self.0 = rest;
        self.argument(*head).map(Some)
    }

    pub fn token(&mut self) -> Result<Token<'de>, Error> {
        let [head] = self.fixed()?;
        Ok(match head {
            0x00..=0x1b => Token::Unsigned(self.argument(head)?),
            0x20..=0x3b => Token::Negative(!i64::try_from(self.argument(head)?).map_err(|_| too_negative())?),
            0x40..=0x5b => Token::Bytes(self.sized(head)?),
            0x60..=0x7b => Token::Text(utf8(self.sized(head)?)?),
            ARRAY => Token::Array,
            VARIANT => Token::Variant,
            MAP => Token::Map,
            FALSE => Token::Bool(false),
            TRUE => Token::Bool(true),
            NONE | UNIT => Token::Null,
            F32 => Token::F32(f32::from_be_bytes(self.fixed()?)),
            F64 => Token::F64(f64::from_be_bytes(self.fixed()?)),
            _ => self.tagged(head)?,
        })
    }

    fn tagged(&mut self, head: u8) -> Result<Token<'de>, Error> {
        if self.eat_tag(head, &SOME) {
            if !is_null(self.0) {
                return Err(malformed("the marker of a `Some` is not followed by a null"));
            }
            Ok(Token::Some)
        } else if self.eat_tag(head, &WIDE_UNSIGNED) {
            Ok(Token::WideUnsigned(u128::from_be_bytes(self.fixed()?)))
        } else if self.eat_tag(head, &WIDE_NEGATIVE) {
            let complement: u128 = u128::from_be_bytes(self.fixed()?);
            Ok(Token::WideNegative(!i128::try_from(complement).map_err(|_| too_negative())?))
        } else if self.eat_tag(head, &JSON) {
            let [head @ 0x40..=0x5b] = self.fixed()? else {
                return Err(malformed("the tag of a JSON text is not followed by bytes"));
            };
            Ok(Token::Json(utf8(self.sized(head)?)?))
        } else {
            Err(malformed(&format!("no value starts with the byte {head:#04x}")))
        }
    }

    /// Consumes the rest of `tag`, if `head` and the input together start with it.
    fn eat_tag(&mut self, head: u8, tag: &[u8]) -> bool {
        head == tag[0] && self.eat(&tag[1..])
    }

    #[inline(always)]
    fn argument(&mut self, head: u8) -> Result<u64, Error> {
        Ok(match head & 0x1f {
            small @ ..24 => small.into(),
            24 => u8::from_be_bytes(self.fixed()?).into(),
            25 => u16::from_be_bytes(self.fixed()?).into(),
            26 => u32::from_be_bytes(self.fixed()?).into(),
            _ => u64::from_be_bytes(self.fixed()?),
        })
    }

    /// Consumes as many bytes as the argument of `head` says.
    #[inline(always)]
    fn sized(&mut self, head: u8) -> Result<&'de [u8], Error> {
        let length: usize = self.argument(head)?.try_into().unwrap_or(usize::MAX);
        self.0.split_off(..length).ok_or_else(cut_short)
    }

    #[inline]
    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*bytes)
    }
}

#[inline]
fn utf8(bytes: &[u8]) -> Result<&str, Error> {
    str::from_utf8(bytes).map_err(|_| malformed("a text is not UTF-8"))
}

#[cold]
pub(super) fn cut_short() -> Error {
    malformed("the bytes end in the middle of a value")
}

#[cold]
fn too_negative() -> Error {
    malformed("a negative integer is out of range")
}

#[cold]
pub(super) fn malformed(cause: &str) -> Error {
    Error::invalid(format_args!("malformed encoding: {cause}"))
}
