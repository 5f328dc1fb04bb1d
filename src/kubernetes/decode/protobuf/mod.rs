//! Lists and watches as protobuf. The fields' numbers are those of Kubernetes's `generated.proto` files.

mod list;
mod watch;

use bytes::{Buf, Bytes};
pub use list::Page;
use prost::Message;
pub use watch::Frames;

use super::OBJECT_LIMIT;

/// Comes before each [`Envelope`].
const MAGIC: &[u8] = b"k8s\0";

/// The wrapper round each object. Kubernetes calls this message `runtime.Unknown`.
#[derive(Message)]
struct Envelope {
    #[prost(message, required, tag = 1)]
    type_meta: TypeMeta,
    #[prost(bytes = "bytes", tag = 2)]
    raw: Bytes,
}

#[derive(Message)]
struct TypeMeta {
    #[prost(bytes = "bytes", tag = 2)]
    kind: Bytes,
}

/// Takes an object of this kind out of its envelope.
pub fn unwrap(bytes: Bytes, kind: &str) -> Result<Bytes, String> {
    let envelope =
        bytes.starts_with(MAGIC).then(|| bytes.slice(MAGIC.len()..)).ok_or("it is not protobuf")?;
    let Envelope { type_meta, raw } = decode(envelope)?;
    if type_meta.kind == kind { Ok(raw) } else { Err(format!("the object is not a {kind}")) }
}

fn decode<M: Message + Default>(bytes: Bytes) -> Result<M, String> {
    M::decode(bytes).map_err(|error| error.to_string())
}

/// Returns pieces of a requested length, however the network has split the bytes into chunks. Most pieces need no
/// copy.
#[derive(Default)]
struct Pieces {
    chunk: Bytes,
    /// The start of the next piece, cut off at `OBJECT_LIMIT`.
    partial: Vec<u8>,
    /// How many bytes of the next piece have arrived, including the bytes that were cut off.
    taken: usize,
}

impl Pieces {
    /// The next `length` bytes, cut off at `OBJECT_LIMIT`. `None` means that the chunk has run out. The caller must
    /// then set the next chunk, and ask for the same length again.
    fn take(&mut self, length: usize) -> Option<Bytes> {
        if self.taken == 0 && length <= self.chunk.len().min(OBJECT_LIMIT) {
            return Some(self.chunk.split_to(length));
        }
        let count = self.chunk.len().min(length - self.taken);
        self.partial.extend_from_slice(&self.chunk[..count.min(OBJECT_LIMIT - self.partial.len())]);
        self.chunk.advance(count);
        self.taken += count;
        (self.taken == length).then(|| {
            self.taken = 0;
            std::mem::take(&mut self.partial).into()
        })
    }
}

#[cfg(test)]
mod tests;
