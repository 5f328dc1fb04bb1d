//! Keeps the parts of a stored value that this build's type lacks, so that a rollback erases nothing.
//!
//! There are three encodings of a value. `stored` has every part. `known` is what the type makes of `stored`, and `new`
//! is what the type makes of the changed value. The result is `new`, with the unknown parts of `stored` put back.
//! Where it is not certain what an unknown part belongs to, the change is refused.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    Error,
    format::{ARRAY, END, Input, MAP, Token, VARIANT},
    outline::{Outline, Read},
};

/// Deeper than the codec lets a value nest.
const DEEPEST: usize = 512;

/// Reads bytes as the value's type.
pub(crate) type Outliner = fn(&[u8]) -> Result<Outline, Error>;

pub(crate) struct UnknownFields {
    stored: Vec<u8>,
    outliner: Outliner,
}

/// An encoded value, cut into its parts.
struct Node<'a> {
    bytes: &'a [u8],
    /// See [`Outline`].
    position: usize,
    /// A hash of the keys that lead to this part. All elements of an array have one path.
    path: u64,
    is_text: bool,
    /// The elements of an array, whose keys are empty, or the entries of a map or a variant.
    parts: Vec<(&'a [u8], Node<'a>)>,
}

/// What is known of one stored value.
struct Survey {
    outline: Outline,
    /// The positions of the parts that the type does not know.
    unknown: BTreeSet<usize>,
}

impl UnknownFields {
    /// `None` if the type knows every part.
    pub fn find(stored: &[u8], known: &[u8], outliner: Outliner) -> Result<Option<Self>, Error> {
        if stored == known {
            return Ok(None);
        }
        let survey = Survey::new(&Node::parse(stored)?, &Node::parse(known)?, outliner)?;
        Ok((!survey.unknown.is_empty()).then(|| Self { stored: stored.to_vec(), outliner }))
    }

    /// Returns `new` with the unknown parts. An error means that some part could not be kept.
    pub fn carry_over(&mut self, known: &[u8], new: &[u8]) -> Result<Vec<u8>, Error> {
        let stored: Node<'_> = Node::parse(&self.stored)?;
        let known: Node<'_> = Node::parse(known)?;
        let mut merged: Vec<u8> = Vec::new();
        Survey::new(&stored, &known, self.outliner)?.merge(
            &stored,
            &known,
            &Node::parse(new)?,
            &mut merged,
        )?;
        self.stored.clone_from(&merged);
        Ok(merged)
    }
}

fn refusal() -> Error {
    Error::invalid(
        "the turn changes a list, a map or an enum that holds data which this build does not know; after a rollback, \
         deploy the later build again; if you have removed a field, raise `Durable::VERSION`",
    )
}

impl Survey {
    fn new(stored: &Node<'_>, known: &Node<'_>, outliner: Outliner) -> Result<Self, Error> {
        let mut facts: HashSet<u64> = HashSet::new();
        known.collect_facts(&mut facts);
        let mut survey = Self { outline: outliner(stored.bytes)?, unknown: BTreeSet::new() };
        survey.search(stored, &facts);
        Ok(survey)
    }

    fn was_read(&self, node: &Node<'_>, read: Read) -> bool {
        self.outline.has(node.position, read)
    }

    /// Finds the unknown parts of `node`. `facts` are those of the known value.
    fn search(&mut self, node: &Node<'_>, facts: &HashSet<u64>) {
        let is_buffered: bool = self.was_read(node, Read::Buffered);
        // Below a field or a variant that was read under an alias, all paths differ from the known paths.
        let is_comparable: bool = facts.contains(&node.path);
        if self.was_read(node, Read::OtherVariant) || (is_buffered && node.has_lost_text(facts)) {
            self.unknown.insert(node.position);
        }
        let has_free_keys: bool = is_buffered || (node.head() == MAP && !self.was_read(node, Read::Struct));
        for (key, part) in &node.parts {
            let is_absent: bool = !key.is_empty() && !facts.contains(&part.path);
            let is_lost: bool =
                is_absent && (self.was_read(part, Read::Skipped) || (has_free_keys && is_comparable));
            if is_lost || (is_buffered && part.has_lost_text(facts)) {
                self.unknown.insert(part.position);
            } else {
                self.search(part, facts);
            }
        }
    }

    fn has_unknown(&self, node: &Node<'_>) -> bool {
        self.unknown.range(node.position + 1 - node.bytes.len()..=node.position).next().is_some()
    }

    fn merge(
        &self,
        stored: &Node<'_>,
        known: &Node<'_>,
        new: &Node<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let is_replaced: bool = known.head() != new.head() || stored.parts.is_empty();
        if !self.has_unknown(stored) {
            out.extend(new.bytes);
        } else if known.bytes == new.bytes {
            out.extend(stored.bytes);
        } else if is_replaced || (new.head() == VARIANT && known.parts[0].0 != new.parts[0].0) {
            out.extend(new.bytes);
        } else if self.was_read(stored, Read::Buffered) || stored.head() != new.head() {
            return Err(refusal());
        } else if new.head() == ARRAY {
            append_elements(stored, known, new, out)?;
        } else {
            self.merge_entries(stored, known, new, out)?;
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
        let is_struct: bool = self.was_read(stored, Read::Struct);
        if is_struct
            && may_have_changed_tag(known, new)
            && self.has_unknown(&stored.parts[stored.parts.len() - 1].1)
        {
            return Err(refusal());
        }
        let stored_entries = stored.entries();
        let known_entries = known.entries();
        let new_entries = new.entries();
        out.push(new.head());
        for (key, value) in &new.parts {
            out.extend(*key);
            match stored_entries.get(key).zip(known_entries.get(key)) {
                Some((stored, known)) => self.merge(stored, known, value, out)?,
                None => out.extend(value.bytes),
            }
        }
        for (key, value) in &stored.parts {
            if known_entries.contains_key(key) || !self.has_unknown(value) {
                continue;
            } else if !is_struct || !self.was_read(value, Read::Skipped) || new_entries.contains_key(key) {
                return Err(refusal());
            }
            out.extend(key.iter().chain(value.bytes));
        }
        out.extend((new.head() == MAP).then_some(END));
        Ok(())
    }
}

/// An enum with `tag` and `content` is read like a struct of two fields, whose first field is a text.
fn may_have_changed_tag(known: &Node<'_>, new: &Node<'_>) -> bool {
    match (&known.parts[..], new.parts.first()) {
        ([(_, tag), (_, content)], Some((_, new_tag))) => {
            tag.is_text && tag.bytes != new_tag.bytes && !content.parts.is_empty()
        }
        _ => false,
    }
}

/// An element has no name, so its unknown parts can be kept only while all stored elements stay as they are.
fn append_elements(
    stored: &Node<'_>,
    known: &Node<'_>,
    new: &Node<'_>,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    let without_end = |bytes: &[u8]| bytes.len() - 1;
    if new.parts.is_empty() {
        out.extend(new.bytes);
        return Ok(());
    }
    let appended: &[u8] =
        new.bytes.strip_prefix(&known.bytes[..without_end(known.bytes)]).ok_or_else(refusal)?;
    out.extend(stored.bytes[..without_end(stored.bytes)].iter().chain(appended));
    Ok(())
}

impl<'a> Node<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        Self::take(&mut Input::new(bytes), 0, 0)
    }

    fn take(input: &mut Input<'a>, path: u64, depth: usize) -> Result<Self, Error> {
        if depth > DEEPEST {
            return Err(Error::invalid("the value nests too deeply"));
        }
        let start: &[u8] = input.rest();
        let part = |input: &mut Input<'a>, has_key: bool| {
            let key: &[u8] = if has_key { Self::take(input, path, depth + 1)?.bytes } else { &[] };
            Ok::<_, Error>((key, Self::take(input, xxh3_64_with_seed(key, path), depth + 1)?))
        };
        let mut parts: Vec<(&[u8], Self)> = Vec::new();
        let token: Token<'_> = input.token()?;
        match token {
            Token::Some => _ = part(input, false)?,
            Token::Variant => parts.push(part(input, true)?),
            Token::Array | Token::Map => {
                while !input.eat(&[END]) {
                    parts.push(part(input, matches!(token, Token::Map))?);
                }
            }
            _ => {}
        }
        let bytes: &[u8] = &start[..start.len() - input.rest().len()];
        Ok(Self { bytes, position: start.len(), path, is_text: matches!(token, Token::Text(_)), parts })
    }

    fn head(&self) -> u8 {
        self.bytes[0]
    }

    fn entries(&self) -> BTreeMap<&'a [u8], &Self> {
        self.parts.iter().map(|(key, value)| (*key, value)).collect()
    }

    /// A hash that says: this path has these bytes.
    fn fact(&self) -> u64 {
        xxh3_64_with_seed(self.bytes, !self.path)
    }

    /// Whether this part is a text, and the known value has only other values at this part's path.
    fn has_lost_text(&self, facts: &HashSet<u64>) -> bool {
        self.is_text && facts.contains(&self.path) && !facts.contains(&self.fact())
    }

    /// Adds the path of each part, and the [`fact`](Self::fact) of each text.
    fn collect_facts(&self, facts: &mut HashSet<u64>) {
        facts.insert(self.path);
        facts.extend(self.is_text.then(|| self.fact()));
        self.parts.iter().for_each(|(_, part)| part.collect_facts(facts));
    }
}
