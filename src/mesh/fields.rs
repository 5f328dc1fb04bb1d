//! The optional fields of a frame. A later release adds a field here, and earlier releases still read the frame.
//!
//! A field is its number, the length of its value, and the value. A zero byte ends the fields. A reader skips
//! a field that it does not know, unless the field's number says that the field must be understood.

use bytes::{Buf, BufMut};

/// Ends the fields. A frame with no fields has only this byte.
pub(crate) const END: u8 = 0;
/// Set in the number of a field that changes the meaning of its frame, and so may not be skipped.
pub(crate) const MUST_UNDERSTAND: u8 = 128;

/// Why a frame cannot be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unreadable {
    Malformed,
    /// The frame asks for something that only a later release can do.
    Unsupported,
}

/// Appends a field. `write_value` appends the field's value.
pub(crate) fn put(bytes: &mut Vec<u8>, number: u8, write_value: impl FnOnce(&mut Vec<u8>)) {
    bytes.put_u8(number);
    let length_at: usize = bytes.len();
    bytes.put_u32(0);
    let value_at: usize = bytes.len();
    write_value(bytes);
    let length = (bytes.len() - value_at) as u32;
    bytes[length_at..value_at].copy_from_slice(&length.to_be_bytes());
}

/// Takes the next field's number and value off the front, or `None` at the end of the fields.
pub(crate) fn take<'a>(bytes: &mut &'a [u8]) -> Result<Option<(u8, &'a [u8])>, Unreadable> {
    let number: u8 = bytes.try_get_u8().map_err(|_| Unreadable::Malformed)?;
    if number == END {
        return Ok(None);
    }
    let length = bytes.try_get_u32().map_err(|_| Unreadable::Malformed)? as usize;
    let value: &[u8] = bytes.split_off(..length).ok_or(Unreadable::Malformed)?;
    Ok(Some((number, value)))
}

/// Whether a reader that does not know the field `number` may go on without the field.
pub(crate) fn skip(number: u8) -> Result<(), Unreadable> {
    if number & MUST_UNDERSTAND == 0 { Ok(()) } else { Err(Unreadable::Unsupported) }
}

/// Takes all the fields off the front, for a frame in which this release knows no field.
pub(crate) fn skip_all(bytes: &mut &[u8]) -> Result<(), Unreadable> {
    while let Some((number, _)) = take(bytes)? {
        skip(number)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_field_is_skipped_unless_it_must_be_understood() {
        let frame = |number: u8| {
            let mut bytes = Vec::new();
            put(&mut bytes, number, |value| value.put_slice(b"ab"));
            [&bytes[..], &[END], b"rest"].concat()
        };
        let optional = frame(127);
        assert_eq!(optional, b"\x7f\0\0\0\x02ab\0rest");
        let mut rest = &optional[..];
        assert_eq!((skip_all(&mut rest), rest), (Ok(()), &b"rest"[..]));
        assert_eq!(skip_all(&mut &frame(128)[..]), Err(Unreadable::Unsupported));
        assert!((0..8).all(|cut| skip_all(&mut &optional[..cut]) == Err(Unreadable::Malformed)));
    }
}
