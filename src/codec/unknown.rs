//! Keeps the fields of a stored value that this build's type lacks, so that a rollback erases nothing.
//!
//! There are three encodings of a value. `stored` has every field. `known` is what the type makes of `stored`, and `new`
//! is what the type makes of the changed value. The result is `new`, with the unknown fields of `stored` put back.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Error,
    format::{ARRAY, END, Input, MAP, TRUE, Token, VARIANT},
};

/// Two values that no type of field accepts both of. A type that decodes with either value ignores the field.
const POISONS: [&[u8]; 2] = [&[TRUE], &[ARRAY, ARRAY, END, END]];
/// Each name is tested with two decodings. Further names count as unknown without a test.
const MOST_TESTED: usize = 64;
/// Deeper than the codec lets a value nest.
const DEEPEST: usize = 512;

pub(crate) struct UnknownFields {
    /// The encoded names of the fields.
    names: BTreeSet<Vec<u8>>,
    stored: Vec<u8>,
}

/// An encoded value, cut into its parts.
struct Node<'a> {
    bytes: &'a [u8],
    /// The elements of an array, whose keys are empty, or the entries of a map or a variant.
    parts: Vec<(&'a [u8], Node<'a>)>,
}

impl UnknownFields {
    /// `None` if the type knows every field. `decodes` says whether bytes decode as the type.
    pub fn find(stored: &[u8], known: &[u8], decodes: impl Fn(&[u8]) -> bool) -> Option<Self> {
        if stored == known {
            return None;
        }
        let root: Node<'_> = Node::parse(stored).ok()?;
        let known_paths: HashSet<u64> = paths([&Node::parse(known).ok()?]);
        let mut absent: BTreeMap<&[u8], HashSet<u64>> = BTreeMap::new();
        root.visit(0, &mut |path, key| {
            let is_absent: bool = !key.is_empty() && !known_paths.contains(&path);
            if is_absent {
                absent.entry(key).or_default().insert(path);
            }
            !is_absent
        });
        // A field is also absent if the type reads it under an alias, or skips it when writing.
        let is_ignored = |paths: &HashSet<u64>| {
            POISONS
                .iter()
                .all(|poison| decodes(&root.rewritten(&|path, _| paths.contains(&path).then_some(poison))))
        };
        let unknown = absent
            .iter()
            .enumerate()
            .filter(|(index, (_, paths))| *index >= MOST_TESTED || is_ignored(paths));
        let names: BTreeSet<Vec<u8>> = unknown.map(|(_, (name, _))| name.to_vec()).collect();
        (!names.is_empty()).then(|| Self { names, stored: stored.to_vec() })
    }

    /// Returns `new` with the unknown fields. An error means that some field could not be kept.
    pub fn carry_over(&mut self, known: &[u8], new: &[u8]) -> Result<Vec<u8>, Error> {
        let mut merged: Vec<u8> = Vec::new();
        self.merge(&Node::parse(&self.stored)?, &Node::parse(known)?, &Node::parse(new)?, &mut merged)?;
        self.stored.clone_from(&merged);
        Ok(merged)
    }

    fn merge(
        &self,
        stored: &Node<'_>,
        known: &Node<'_>,
        new: &Node<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let has_one_shape: bool = stored.head() == new.head() && known.head() == new.head();
        match new.head() {
            _ if known.bytes == new.bytes => out.extend(stored.bytes),
            MAP | VARIANT if has_one_shape => self.merge_entries(stored, known, new, out)?,
            ARRAY if has_one_shape => self.merge_elements(stored, known, new, out)?,
            _ => out.extend(new.bytes),
        }
        Ok(())
    }

    fn merge_entries(
        &self,
        stored: &Node<'_>,
        known: &Node<'_>,
        new: &Node<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let mut stored_entries = stored.entries();
        let known_entries = known.entries();
        out.push(new.head());
        for (key, value) in &new.parts {
            out.extend(*key);
            match stored_entries.remove(key).zip(known_entries.get(key)) {
                Some((stored, known)) => self.merge(stored, known, value, out)?,
                None => out.extend(value.bytes),
            }
        }
        if new.head() == MAP {
            stored_entries.retain(|key, _| self.names.contains(*key) && !known_entries.contains_key(key));
            stored_entries.iter().for_each(|(key, value)| out.extend(key.iter().chain(value.bytes)));
            out.push(END);
        }
        Ok(())
    }

    /// An element has no name, so it is recognized only by being unchanged.
    fn merge_elements(
        &self,
        stored: &Node<'_>,
        known: &Node<'_>,
        new: &Node<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let known_paths: HashSet<u64> = paths(known.parts.iter().map(|(_, element)| element));
        let is_unknown = |path: u64, key: &[u8]| self.names.contains(key) && !known_paths.contains(&path);
        // For each element with unknown fields: the element without those fields, and the whole element.
        let mut richer: BTreeMap<Vec<u8>, Vec<&[u8]>> = BTreeMap::new();
        for (_, element) in stored.parts.iter().rev() {
            let stripped: Vec<u8> = element.rewritten(&|path, key| is_unknown(path, key).then_some(&[]));
            if stripped != element.bytes {
                richer.entry(stripped).or_default().push(element.bytes);
            }
        }
        let old_elements: HashSet<&[u8]> = stored.parts.iter().map(|(_, element)| element.bytes).collect();
        let mut has_other_element: bool = false;
        out.push(ARRAY);
        for (_, element) in &new.parts {
            let whole: Option<&[u8]> = richer.get_mut(element.bytes).and_then(Vec::pop);
            has_other_element |= whole.is_none() && !old_elements.contains(element.bytes);
            out.extend(whole.unwrap_or(element.bytes));
        }
        out.push(END);
        if has_other_element && richer.values().any(|left| !left.is_empty()) {
            return Err(Error::invalid(
                "it changes an element of a list that has fields of a later build, which would be erased; deploy the \
                 later build, or raise `Durable::VERSION` to drop the fields",
            ));
        }
        Ok(())
    }
}

/// The paths of all parts of these values.
fn paths<'a>(values: impl IntoIterator<Item = &'a Node<'a>>) -> HashSet<u64> {
    let mut paths: HashSet<u64> = HashSet::new();
    for value in values {
        value.visit(0, &mut |path, _| {
            paths.insert(path);
            true
        });
    }
    paths
}

impl<'a> Node<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        Self::take(&mut Input::new(bytes), 0)
    }

    fn take(input: &mut Input<'a>, depth: usize) -> Result<Self, Error> {
        if depth > DEEPEST {
            return Err(Error::invalid("the value nests too deeply"));
        }
        let start: &[u8] = input.rest();
        let next = |input: &mut Input<'a>| Self::take(input, depth + 1);
        let mut parts: Vec<(&[u8], Self)> = Vec::new();
        match input.token()? {
            Token::Some => _ = next(input)?,
            Token::Variant => parts.push((next(input)?.bytes, next(input)?)),
            token @ (Token::Array | Token::Map) => {
                while !input.eat(&[END]) {
                    let key: &[u8] = if matches!(token, Token::Map) { next(input)?.bytes } else { &[] };
                    parts.push((key, next(input)?));
                }
            }
            _ => {}
        }
        Ok(Self { bytes: &start[..start.len() - input.rest().len()], parts })
    }

    fn head(&self) -> u8 {
        self.bytes[0]
    }

    fn entries(&self) -> BTreeMap<&'a [u8], &Self> {
        self.parts.iter().map(|(key, value)| (*key, value)).collect()
    }

    /// Calls `enter` with the path and the key of each part, and goes into the part if the result is true. A path is a
    /// hash of the keys that lead to a part, so all elements of an array have one path.
    fn visit(&self, path: u64, enter: &mut impl FnMut(u64, &'a [u8]) -> bool) {
        for (key, part) in &self.parts {
            let path: u64 = xxh3_64_with_seed(key, path);
            if enter(path, key) {
                part.visit(path, enter);
            }
        }
    }

    /// The value with some parts replaced. `replacement` gets a part's path and key, and gives no bytes to remove it.
    fn rewritten<'r>(&self, replacement: &impl Fn(u64, &[u8]) -> Option<&'r [u8]>) -> Vec<u8> {
        let mut out: Vec<u8> = Vec::new();
        self.rewrite(0, replacement, &mut out);
        out
    }

    fn rewrite<'r>(
        &self,
        path: u64,
        replacement: &impl Fn(u64, &[u8]) -> Option<&'r [u8]>,
        out: &mut Vec<u8>,
    ) {
        if self.parts.is_empty() {
            return out.extend(self.bytes);
        }
        out.push(self.head());
        for (key, part) in &self.parts {
            let path: u64 = xxh3_64_with_seed(key, path);
            match replacement(path, key) {
                Some([]) => {}
                Some(bytes) => out.extend(key.iter().chain(bytes)),
                None => {
                    out.extend(*key);
                    part.rewrite(path, replacement, out);
                }
            }
        }
        out.extend((self.head() != VARIANT).then_some(END));
    }
}
