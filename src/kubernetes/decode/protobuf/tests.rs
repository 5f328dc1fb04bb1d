use proptest::prelude::*;

use super::{super::*, MAGIC};
use crate::membership::{Pod, tests::seeded};

fn field(number: usize, body: impl AsRef<[u8]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encode_length_delimiter(number << 3 | 2, &mut bytes).unwrap();
    prost::encode_length_delimiter(body.as_ref().len(), &mut bytes).unwrap();
    [&bytes, body.as_ref()].concat()
}

fn pod_with(name: &str, metadata: &[u8]) -> Vec<u8> {
    let metadata = [&field(1, name), &field(5, "u"), &field(6, "7"), metadata].concat();
    [field(1, metadata), field(2, field(2, field(1, "app"))), field(3, field(1, "Running"))].concat()
}

fn pod(name: &str) -> Vec<u8> {
    pod_with(name, &[])
}

fn envelope(kind: &str, object: &[u8]) -> Vec<u8> {
    [MAGIC, &field(1, field(2, kind)), &field(2, object), &field(3, ""), &field(4, "")].concat()
}

fn page(kind: &str, items: &[Vec<u8>]) -> Vec<u8> {
    let items = items.iter().flat_map(|item| field(2, item));
    envelope(kind, &Vec::from_iter(field(1, field(2, "9")).into_iter().chain(items)))
}

fn frame(event: &str, kind: &str, object: &[u8]) -> Vec<u8> {
    let event = [field(1, event), field(2, field(1, envelope(kind, object)))].concat();
    [&(event.len() as u32).to_be_bytes()[..], &event].concat()
}

fn list(bytes: &[u8], piece: usize) -> Result<Listing<Pod>, String> {
    let mut page = Page::new(Format::Protobuf);
    let mut listing = Listing::default();
    bytes.chunks(piece).try_for_each(|chunk| page.feed(chunk.to_vec().into(), &mut listing))?;
    assert_eq!(page.finish()?.resource_version, "9");
    Ok(listing)
}

fn watch(bytes: &[u8], piece: usize) -> Vec<Line<Pod>> {
    let mut lines = Lines::new(Format::Protobuf);
    let mut read = Vec::new();
    for chunk in bytes.chunks(piece) {
        lines.feed(chunk.to_vec().into());
        read.extend(std::iter::from_fn(|| lines.next()));
    }
    read
}

fn huge() -> Vec<u8> {
    pod_with("huge", &field(2, vec![b'x'; OBJECT_LIMIT]))
}

#[test]
fn a_status_is_never_taken_for_a_pod() {
    let status = Status { message: "old".into(), details: None, code: 410 }.encode_to_vec();
    let frames = [
        frame("ERROR", "Status", &status),
        frame("BOOKMARK", "Pod", &field(1, field(6, "8"))),
        frame("ADDED", "Status", &status),
        frame("MODIFIED", "Pod", &[]),
        frame("NEW", "Pod", &pod("a")),
    ];
    let read = watch(&frames.concat(), 7);
    assert_eq!(read[..2], [Line::Error(410, "old".into()), Line::Bookmark("8".into())]);
    assert!(matches!(read[2..], [Line::Unreadable(_), Line::Unreadable(_), Line::Unreadable(_)]));
    assert_eq!(Status::of(&envelope("Status", &status)).message, "old");
}

#[test]
fn a_frame_over_the_limit_is_refused_at_its_length_and_the_next_is_read() {
    assert!(matches!(watch(b"<html>", 3)[..], [Line::Unreadable(_)]));
    let frames = [frame("ADDED", "Pod", &huge()), frame("DELETED", "Pod", &pod("a"))];
    assert!(matches!(watch(&frames.concat(), 1 << 20)[..], [Line::Unreadable(_), Line::Removed(_)]));
}

#[test]
fn bad_items_hide_no_others() {
    let items = [pod("a"), huge(), vec![], pod_with("wrong", &[0xff]), vec![7; 9], pod("b")];
    let listing = list(&page("PodList", &items), 1 << 20).unwrap();
    assert_eq!(Vec::from_iter(listing.objects.iter().map(|pod| &pod.name)), ["a", "b"]);
    assert_eq!((listing.unreadable, listing.nameless), (vec!["huge".into(), "wrong".into()], 2));
}

#[test]
fn an_annotation_that_is_no_utf_8_hides_no_pod() {
    let annotation = field(12, [field(1, "note"), field(2, [0xff])].concat());
    assert_eq!(list(&page("PodList", &[pod_with("a", &annotation)]), 9).unwrap().objects.len(), 1);
}

#[test]
fn only_a_whole_list_of_the_kind_is_a_list() {
    assert!(list(&page("PodList", &[]), 3).unwrap().objects.is_empty());
    let whole = page("PodList", &[pod("a"), pod("b")]);
    // The last four bytes are two empty fields after the list.
    assert!((0..whole.len() - 4).all(|length| list(&whole[..length], 3).is_err()));
    assert!(list(&page("LeaseList", &[]), 3).is_err() && list(&envelope("Pod", &pod("a")), 3).is_err());
    assert!(list(&page("PodList", &vec![vec![]; 30_000]), 999).is_err());
    assert!(list(&[whole, field(9, vec![0; ENVELOPE_LIMIT])].concat(), 999).is_err());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_names_survive_any_cutting(names in prop::collection::vec("[a\n购]{1,99}", 0..6), piece in 1..400usize) {
        let pods = Vec::from_iter(names.iter().map(|name| pod(name)));
        let listed = list(&page("PodList", &pods), piece).unwrap().objects;
        prop_assert_eq!(Vec::from_iter(listed.iter().map(|pod| pod.name.clone())), names);
        let frames = Vec::from_iter(pods.iter().flat_map(|pod| frame("ADDED", "Pod", pod)));
        prop_assert_eq!(watch(&frames, piece), Vec::from_iter(listed.into_iter().map(Line::Put)));
    }
}
