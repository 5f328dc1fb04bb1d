//! Cuts a page of a list into its items, by counting the brackets outside strings.

use serde::{Deserialize, de::DeserializeOwned};

use super::super::{ENVELOPE_LIMIT, ListMeta, Listing, OBJECT_LIMIT, TOO_LARGE};

#[derive(Default)]
pub struct Page {
    depth: usize,
    in_string: bool,
    escaped: bool,
    in_items: bool,
    /// The bytes of the item that is being read, cut off at `OBJECT_LIMIT`.
    item: Vec<u8>,
    /// The page without its items.
    envelope: Vec<u8>,
}

impl Page {
    pub fn feed<T: DeserializeOwned>(
        &mut self,
        mut chunk: &[u8],
        into: &mut Listing<T>,
    ) -> Result<(), String> {
        while !chunk.is_empty() {
            chunk = &chunk[self.read(chunk, into)?..];
        }
        Ok(())
    }

    /// Reads up to the next end of an item, or up to the start of the items. Returns how many bytes were read.
    fn read<T: DeserializeOwned>(&mut self, bytes: &[u8], into: &mut Listing<T>) -> Result<usize, String> {
        let (piece, rest) = bytes.split_at(self.scan(bytes).unwrap_or(bytes.len()));
        if self.in_items {
            self.item.extend_from_slice(&piece[..piece.len().min(OBJECT_LIMIT - self.item.len())]);
        } else if self.envelope.len() + piece.len() <= ENVELOPE_LIMIT {
            self.envelope.extend_from_slice(piece);
        } else {
            return Err(TOO_LARGE.into());
        }
        let Some(&mark) = rest.first() else { return Ok(piece.len()) };
        if self.in_items {
            let item = std::mem::take(&mut self.item);
            if mark == b',' || !item.trim_ascii().is_empty() {
                into.add(
                    &item,
                    || serde_json::from_slice(&item).map_err(|error| error.to_string()),
                    name_of,
                )?;
            }
            self.in_items = mark == b',';
            self.envelope.extend((!self.in_items).then_some(mark));
        } else {
            let key = self.envelope.trim_ascii_end().strip_suffix(b":").unwrap_or_default();
            self.in_items = mark == b'[' && key.trim_ascii_end().ends_with(br#""items""#);
            self.envelope.push(mark);
        }
        Ok(piece.len() + 1)
    }

    /// Advances to the next bracket or comma of an array or object that is a direct field of the page, such as
    /// `items`.
    fn scan(&mut self, chunk: &[u8]) -> Option<usize> {
        for (index, &byte) in chunk.iter().enumerate() {
            if self.in_string {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
                continue;
            }
            let level = match byte {
                b'"' => {
                    self.in_string = true;
                    continue;
                }
                b'{' | b'[' => {
                    self.depth += 1;
                    self.depth
                }
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    self.depth + 1
                }
                b',' => self.depth,
                _ => continue,
            };
            if level == 2 {
                return Some(index);
            }
        }
        None
    }

    pub fn finish(self) -> Result<ListMeta, String> {
        #[derive(Deserialize)]
        struct Envelope {
            metadata: ListMeta,
            /// This field is required, so that no other kind of object is mistaken for an empty list.
            #[serde(rename = "items", deserialize_with = "Option::deserialize")]
            _items: Option<[(); 0]>,
        }

        serde_json::from_slice(&self.envelope)
            .map(|envelope: Envelope| envelope.metadata)
            .map_err(|error| error.to_string())
    }
}

/// The name of a damaged object. The server writes the name first, so even an object that is cut short has its name.
fn name_of(item: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Named {
        metadata: Name,
    }
    #[derive(Deserialize)]
    struct Name {
        name: String,
    }
    const START: &[u8] = br#""metadata":{"name":"#;

    serde_json::from_slice(item).ok().map(|named: Named| named.metadata.name).or_else(|| {
        let rest = &item[memchr::memmem::find(item, START)? + START.len()..];
        serde_json::Deserializer::from_slice(rest).into_iter().next()?.ok()
    })
}
