//! A build that lacks some fields changes a value that a later build has stored.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::super::{UnknownFields, decode, encode};

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Line {
    item: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Order {
    #[serde(alias = "amount")]
    cents: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    gift: Option<Line>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lines: Vec<Line>,
    #[serde(skip_serializing_if = "HashMap::is_empty")]
    returns: HashMap<String, Line>,
    #[serde(skip_serializing_if = "HashSet::is_empty")]
    wishes: HashSet<Line>,
}

/// Applies the changes one after another, and gives what is stored in the end.
fn changed<T: Serialize + DeserializeOwned>(stored: &Value, changes: &[fn(&mut T)]) -> Result<Value, String> {
    let mut stored = encode(stored).unwrap();
    let mut value: T = decode(&stored).unwrap();
    let mut known = encode(&value).unwrap();
    let mut unknown = UnknownFields::find(&stored, &known, |bytes| decode::<T>(bytes).is_ok());
    for change in changes {
        change(&mut value);
        let new = encode(&value).unwrap();
        stored = match &mut unknown {
            Some(unknown) => unknown.carry_over(&known, &new).map_err(|error| error.to_string())?,
            None => new.clone(),
        };
        decode::<T>(&stored).unwrap();
        known = new;
    }
    Ok(decode(&stored).unwrap())
}

fn line(item: &str) -> Line {
    Line { item: item.into() }
}

#[test]
fn unknown_fields_are_kept_at_every_depth_through_several_changes() {
    let stored = json!({
        "cents": 1, "tier": {"level": 2},
        "gift": {"item": "tea", "wrapped": true},
        "lines": [{"item": "a", "size": 1}, {"item": "b", "size": 2}],
        "returns": {"r1": {"item": "c", "why": "broken"}},
    });
    let changes: [fn(&mut Order); 4] = [
        |order| order.cents = 2,
        |order| order.gift = Some(line("coffee")),
        |order| order.lines.insert(1, line("new")),
        |order| order.returns.get_mut("r1").unwrap().item = "d".into(),
    ];
    let expected = json!({
        "cents": 2, "tier": {"level": 2},
        "gift": {"item": "coffee", "wrapped": true},
        "lines": [{"item": "a", "size": 1}, {"item": "new"}, {"item": "b", "size": 2}],
        "returns": {"r1": {"item": "d", "why": "broken"}},
    });
    assert_eq!(changed(&stored, &changes), Ok(expected));
}

#[test]
fn unknown_fields_go_with_the_part_that_held_them_and_do_not_come_back() {
    let stored = json!({"gift": {"item": "tea", "size": 1}, "lines": [{"item": "a", "size": 1}, {"item": "b", "size": 2}]});
    let changes: [fn(&mut Order); 3] = [
        |order| order.gift = None,
        |order| order.gift = Some(line("tea")),
        |order| _ = order.lines.remove(0),
    ];
    let expected = json!({"cents": 0, "gift": {"item": "tea"}, "lines": [{"item": "b", "size": 2}]});
    assert_eq!(changed(&stored, &changes), Ok(expected));
}

#[test]
fn a_change_to_an_element_with_unknown_fields_is_refused() {
    let stored = json!({"lines": [{"item": "a", "size": 1}]});
    let error = changed::<Order>(&stored, &[|order| order.lines[0].item = "b".into()]).unwrap_err();
    assert!(error.contains("fields of a later build"), "{error}");
}

#[test]
fn an_alias_a_skipped_field_and_the_order_of_a_set_are_not_taken_for_unknown_fields() {
    let wishes: Vec<Value> = (0..20).map(|number| json!({"item": number.to_string()})).collect();
    let stored = json!({"amount": 0, "lines": [], "gift": null, "wishes": wishes, "tier": 1});
    let changes: [fn(&mut Order); 2] = [|order| order.wishes = [line("x")].into(), |order| order.cents = 5];
    assert_eq!(changed(&stored, &changes), Ok(json!({"cents": 5, "wishes": [{"item": "x"}], "tier": 1})));
}

#[test]
fn unknown_fields_are_kept_beside_a_flattened_struct_and_in_a_tagged_enum() {
    #[derive(Serialize, Deserialize)]
    #[serde(tag = "status")]
    enum Status {
        Open {
            #[serde(flatten)]
            line: Line,
        },
    }
    let stored = json!({"status": "Open", "item": "a", "size": 1});
    let change: fn(&mut Status) = |Status::Open { line }| line.item = "b".into();
    assert_eq!(changed(&stored, &[change]), Ok(json!({"status": "Open", "item": "b", "size": 1})));
}
