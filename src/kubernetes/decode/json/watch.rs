//! Cuts a watch into lines.

use serde::{Deserialize, de::DeserializeOwned};

use super::super::{Line, ListMeta, OBJECT_LIMIT, Status};

#[derive(Default)]
pub struct Lines {
    chunk: bytes::Bytes,
    partial: Vec<u8>,
    /// Whether the rest of a line that was too long is being skipped.
    skipping: bool,
}

impl Lines {
    pub fn feed(&mut self, chunk: bytes::Bytes) {
        self.chunk = chunk;
    }

    pub fn next<T: DeserializeOwned>(&mut self) -> Option<Line<T>> {
        while !self.chunk.is_empty() {
            let end = memchr::memchr(b'\n', &self.chunk);
            let piece = self.chunk.split_to(end.map_or(self.chunk.len(), |end| end + 1));
            if self.skipping {
                self.skipping = end.is_none();
            } else if self.partial.len() + piece.len() > OBJECT_LIMIT {
                self.partial = Vec::new();
                self.skipping = end.is_none();
                return Some(Line::too_long());
            } else if end.is_none() {
                self.partial.extend_from_slice(&piece);
            } else if !self.partial.is_empty() {
                self.partial.extend_from_slice(&piece);
                return Some(line(&std::mem::take(&mut self.partial)));
            } else if !piece.trim_ascii().is_empty() {
                return Some(line(&piece));
            }
        }
        None
    }
}

fn line<T: DeserializeOwned>(bytes: &[u8]) -> Line<T> {
    #[derive(Deserialize)]
    #[serde(rename_all = "UPPERCASE")]
    enum Type {
        Added,
        Modified,
        Deleted,
        Bookmark,
        Error,
    }
    #[derive(Deserialize)]
    struct Event<O> {
        r#type: Type,
        object: O,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Other {
        metadata: ListMeta,
        code: i32,
        message: String,
    }

    let fault = match serde_json::from_slice(bytes) {
        Ok(Event { r#type: Type::Added | Type::Modified, object }) => return Line::Put(object),
        Ok(Event { r#type: Type::Deleted, object }) => return Line::Removed(object),
        Ok(_) => "its object is not what its type says".into(),
        Err(error) => error.to_string(),
    };
    match serde_json::from_slice::<Event<Other>>(bytes) {
        Ok(Event { r#type: Type::Error, object }) => {
            Line::error(Status { code: object.code, message: object.message, details: None })
        }
        Ok(Event { r#type: Type::Bookmark, object }) if !object.metadata.resource_version.is_empty() => {
            Line::Bookmark(object.metadata.resource_version)
        }
        _ => Line::Unreadable(fault),
    }
}
