//! Feeds the same bytes to the decoders of the record, of a watch and of a list in both formats, and the
//! pods that come out to a view.
//!
//! The modules are private to the crate and need no I/O, so they are compiled in from its source.
#![no_main]
#![allow(dead_code, unexpected_cfgs, unused_imports)]

#[path = "../../src/kubernetes/decode/mod.rs"]
mod decode;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/membership/mod.rs"]
mod membership;
#[path = "../../src/kubernetes/metadata.rs"]
mod metadata;
#[path = "../../src/placement/mod.rs"]
mod placement;
#[path = "../../src/kubernetes/pod.rs"]
mod pod;
#[path = "../../src/text.rs"]
mod text;

use decode::{Format, Line, Lines, Listing, Page};
use error::Error;
use membership::{Pod, Record, View};

trait Object {
    const GROUP: &str;
    const RESOURCE: &str;

    fn name(&self) -> &str;

    fn version(&self) -> &str;
}

fn watch(format: Format, bytes: &[u8], piece: usize) -> Vec<Line<Pod>> {
    let mut lines: Lines = Lines::new(format);
    let mut read: Vec<Line<Pod>> = Vec::new();
    for chunk in bytes.chunks(piece) {
        lines.feed(chunk.to_vec().into());
        read.extend(std::iter::from_fn(|| lines.next()));
    }
    read.retain(|line| !matches!(line, Line::Unreadable(_)));
    read
}

fn list(format: Format, bytes: &[u8], piece: usize) -> Option<Vec<Pod>> {
    let mut page: Page = Page::new(format);
    let mut listing: Listing<Pod> = Listing::default();
    bytes.chunks(piece).try_for_each(|chunk| page.feed(chunk.to_vec().into(), &mut listing)).ok()?;
    page.finish().ok().map(|_| listing.objects)
}

fn assert_clean(text: impl ToString) {
    assert!(!text.to_string().contains(char::is_control));
}

fn follow(format: Format, bytes: &[u8]) {
    // How the network cuts the bytes must not matter.
    let piece = bytes.len() % 61 + 1;
    let lines = watch(format, bytes, usize::MAX);
    let listed = list(format, bytes, usize::MAX);
    assert_eq!((&lines, &listed), (&watch(format, bytes, piece), &list(format, bytes, piece)));

    let namespace = "ns".into();
    let mut view = View::new(None);
    for line in lines.into_iter().chain(listed.into_iter().flatten().map(Line::Put)) {
        match line {
            Line::Put(pod) => drop(view.put(&namespace, &pod, jiff::Timestamp::UNIX_EPOCH)),
            Line::Removed(pod) => view.remove(&namespace, &pod.name),
            _ => view.expire(jiff::Timestamp::MAX),
        }
        view.settle().into_iter().for_each(assert_clean);
        view.findings().non_members().into_iter().for_each(assert_clean);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match Record::decode(&String::from_utf8_lossy(bytes)) {
        Ok(record) => assert_eq!(Record::decode(&record.encode()), Ok(record)),
        Err(error) => assert_clean(error),
    }
    follow(Format::Json, bytes);
    follow(Format::Protobuf, bytes);
});
