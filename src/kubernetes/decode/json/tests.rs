use proptest::prelude::*;
use serde_json::{Value, json};

use super::super::{listing::LIST_LIMIT, *};
use crate::membership::{Pod, tests::seeded};

fn pod(name: &str) -> Value {
    json!({
        "metadata": {"name": name, "uid": "u", "resourceVersion": "7"},
        "spec": {"containers": [{"name": "app"}]},
        "status": {"phase": "Running"},
    })
}

fn list(items: &str, piece: usize) -> Result<Listing<Pod>, String> {
    let text =
        format!(r#"{{"kind":"PodList","metadata":{{"resourceVersion":"9","a":1}}, "items" : {items}}}"#);
    let mut page = Page::new(Format::Json);
    let mut listing = Listing::default();
    text.as_bytes().chunks(piece).try_for_each(|chunk| page.feed(chunk.to_vec().into(), &mut listing))?;
    assert_eq!(page.finish()?.resource_version, "9");
    Ok(listing)
}

fn watch(text: &str, piece: usize) -> Vec<Line<Pod>> {
    let mut lines = Lines::new(Format::Json);
    let mut read = Vec::new();
    for chunk in text.as_bytes().chunks(piece) {
        lines.feed(chunk.to_vec().into());
        read.extend(std::iter::from_fn(|| lines.next()));
    }
    read
}

#[test]
fn a_status_is_never_taken_for_a_pod() {
    let status =
        json!({"kind": "Status", "metadata": {}, "status": "Failure", "code": 410, "message": "old"});
    let events = [("ERROR", status.clone()), ("ADDED", status), ("MODIFIED", json!({})), ("NEW", pod("a"))];
    let text: String =
        events.map(|(kind, object)| format!("{}\n", json!({"type": kind, "object": object}))).concat();
    let read = watch(&text, 7);
    assert_eq!(read[0], Line::Error(410, "old".into()));
    assert!(matches!(read[1..], [Line::Unreadable(_), Line::Unreadable(_), Line::Unreadable(_)]));
}

#[test]
fn an_endless_line_is_refused_at_the_limit_and_the_next_is_read() {
    let endless = "x".repeat(OBJECT_LIMIT + 1);
    assert!(matches!(watch(&endless, 1 << 20)[..], [Line::Unreadable(_)]));
    let text = format!("{endless}{endless}\n\n{}\n", json!({"type": "DELETED", "object": pod("a")}));
    assert!(matches!(watch(&text, 1 << 20)[..], [Line::Unreadable(_), Line::Removed(_)]));
}

#[test]
fn bad_items_hide_no_others() {
    let huge = format!(r#"{{"metadata":{{"name":"huge","x":"{}"}}}}"#, "x".repeat(OBJECT_LIMIT));
    let wrong = json!({"metadata": {"name": "wrong"}, "status": 5});
    let listing = list(&format!("[{},{huge},null,{wrong},[1,2],{}]", pod("a"), pod("b")), 1 << 20).unwrap();
    assert_eq!(listing.objects.iter().map(|pod| &pod.name).collect::<Vec<_>>(), ["a", "b"]);
    assert_eq!((listing.unreadable, listing.nameless), (vec!["huge".into(), "wrong".into()], 2));
}

#[test]
fn only_a_whole_list_is_a_list() {
    assert!(list("[]", 3).unwrap().objects.is_empty() && list("null", 3).unwrap().objects.is_empty());
    assert!(list(&format!("[{}", pod("a")), 3).is_err());
    assert!(list(&format!("\"{}\"", "x".repeat(ENVELOPE_LIMIT)), 999).is_err());
    assert!(list(&format!("[{}0]", "0,".repeat(LIST_LIMIT)), 1 << 20).is_err());
    let named = r#"{"metadata":{"name":"a"}},"#;
    assert!(list(&format!("[{}0]", named.repeat(LIST_LIMIT)), 1 << 20).is_err());
    let mut page = Page::new(Format::Json);
    page.feed(pod("a").to_string().into(), &mut Listing::<Pod>::default()).unwrap();
    assert!(page.finish().is_err());
}

#[test]
fn a_list_of_empty_items_is_refused_in_its_first_bytes() {
    for item in [",", "{},", "null,", " ,"] {
        let start = format!(r#"{{"items":[{}"#, item.repeat(30_000));
        let mut page = Page::new(Format::Json);
        assert!(page.feed(start.into(), &mut Listing::<Pod>::default()).unwrap_err().contains("no objects"));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_names_survive_any_cutting(names in prop::collection::vec(r#"[a\\"\[\]{},\n购]{1,9}"#, 0..6), piece in 1..400usize) {
        let listing = list(&json!(names.iter().map(|name| pod(name)).collect::<Vec<_>>()).to_string(), piece).unwrap();
        prop_assert_eq!(listing.objects.into_iter().map(|pod| pod.name).collect::<Vec<_>>(), names);
    }
}
