//! The encoding of values: MessagePack with the names of fields and variants, so that a reader can skip
//! or default a field.

mod depth;

use std::io::{self, Write};

use rmp_serde::{Deserializer, Serializer, config::BytesMode};
use serde::{Serialize, de::DeserializeOwned};

use self::depth::Limited;

/// Deep enough for real messages, and shallow enough for a task's stack.
const DEPTH_LIMIT: u16 = 128;
/// How much of the stack an encoding may use. A task has 2 MiB.
const STACK_LIMIT: usize = 1 << 20;

/// Why a value cannot be encoded or decoded.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Error {
    #[error("it is too large")]
    TooLarge,
    #[error("{0}")]
    Invalid(String),
}

pub(crate) fn encode<T: Serialize>(value: &T) -> Result<Vec<u8>, Error> {
    write(value, Vec::with_capacity(128), BytesMode::Normal).map_err(Error::Invalid)
}

/// Like [`encode`], but a value that takes more than `limit` bytes is [`Error::TooLarge`].
pub(crate) fn encode_within<T: Serialize>(value: &T, limit: usize) -> Result<Vec<u8>, Error> {
    let mut bytes = encode(value)?;
    if bytes.len() > limit && bytes.len() / 2 <= limit {
        bytes = write(value, Vec::new(), BytesMode::ForceIterables).map_err(Error::Invalid)?;
    }
    if bytes.len() > limit { Err(Error::TooLarge) } else { Ok(bytes) }
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let mut deserializer = Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(DEPTH_LIMIT.into());
    T::deserialize(Limited::new(&mut deserializer, DEPTH_LIMIT))
        .map_err(|error| Error::Invalid(error.to_string()))
}

/// The name and the encoded value of an enum's variant, which is a map with one key.
pub(crate) fn split_variant(mut bytes: &[u8]) -> Option<(&str, &[u8])> {
    rmp::decode::read_map_len(&mut bytes).ok().filter(|keys| *keys == 1)?;
    rmp::decode::read_str_from_slice(bytes).ok()
}

fn write<T: Serialize, W: Write>(value: &T, into: W, bytes: BytesMode) -> Result<W, String> {
    let mut writer = StackGuard { into, base: stack_address(), exceeded: false };
    match value.serialize(&mut Serializer::new(&mut writer).with_struct_map().with_bytes(bytes)) {
        Ok(()) => Ok(writer.into),
        Err(_) if writer.exceeded => Err("depth limit exceeded".into()),
        Err(error) => Err(error.to_string()),
    }
}

/// Fails a write that comes from too deep in the stack, because serde recurses as far as a value nests.
struct StackGuard<W> {
    into: W,
    base: usize,
    exceeded: bool,
}

fn stack_address() -> usize {
    let local: u8 = 0;
    std::ptr::from_ref(&local).addr()
}

impl<W: Write> Write for StackGuard<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if stack_address().abs_diff(self.base) > STACK_LIMIT {
            self.exceeded = true;
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.into.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests;
