//! A build that lacks some fields changes a value that a later build has stored.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::super::{UnknownFields, decode, encode, outline};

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
    Ok(decode(&changed_bytes(encode(stored).unwrap(), changes)?).unwrap())
}

fn changed_bytes<T: Serialize + DeserializeOwned>(
    mut stored: Vec<u8>,
    changes: &[fn(&mut T)],
) -> Result<Vec<u8>, String> {
    let mut value: T = decode(&stored).unwrap();
    let mut known = encode(&value).unwrap();
    let mut unknown = UnknownFields::find(&stored, &known, outline::<T>).unwrap();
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
    Ok(stored)
}

#[track_caller]
fn assert_refused<T: Serialize + DeserializeOwned>(stored: &Value, change: fn(&mut T)) {
    let error = changed(stored, &[change]).unwrap_err();
    assert!(error.contains("raise `Durable::VERSION`"), "{error}");
}

/// A value, and a field that a turn can change without touching the value.
#[derive(Serialize, Deserialize)]
struct Beside<T> {
    value: T,
    count: u8,
}

#[track_caller]
fn assert_kept_while_unchanged<T: Serialize + DeserializeOwned>(value: Value) {
    let changes: [fn(&mut Beside<T>); 2] = [|it| it.count += 1; 2];
    assert_eq!(
        changed(&json!({"value": value, "count": 0}), &changes),
        Ok(json!({"value": value, "count": 2}))
    );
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
        |order| order.lines.push(line("new")),
        |order| order.returns.get_mut("r1").unwrap().item = "d".into(),
    ];
    let expected = json!({
        "cents": 2, "tier": {"level": 2},
        "gift": {"item": "coffee", "wrapped": true},
        "lines": [{"item": "a", "size": 1}, {"item": "b", "size": 2}, {"item": "new"}],
        "returns": {"r1": {"item": "d", "why": "broken"}},
    });
    assert_eq!(changed(&stored, &changes), Ok(expected));
}

#[test]
fn unknown_fields_go_with_the_part_that_held_them_and_do_not_come_back() {
    let stored = json!({"gift": {"item": "tea", "size": 1}, "lines": [{"item": "a", "size": 1}, {"item": "b", "size": 2}]});
    let changes: [fn(&mut Order); 3] =
        [|order| order.gift = None, |order| order.gift = Some(line("tea")), |order| order.lines.clear()];
    let expected = json!({"cents": 0, "gift": {"item": "tea"}});
    assert_eq!(changed(&stored, &changes), Ok(expected));
}

#[test]
fn a_list_with_unknown_fields_refuses_a_change_to_its_elements() {
    let stored = json!({"lines": [{"item": "a", "size": 1}, {"item": "a", "size": 2}]});
    assert_refused::<Order>(&stored, |order| order.lines[0].item = "b".into());
    assert_refused::<Order>(&stored, |order| _ = order.lines.remove(0));
}

#[test]
fn an_alias_a_skipped_field_and_the_order_of_a_set_are_not_taken_for_unknown_fields() {
    let wishes: Vec<Value> = (0..20).map(|number| json!({"item": number.to_string()})).collect();
    let stored = json!({"amount": 0, "lines": [], "gift": null, "wishes": wishes, "tier": 1});
    let changes: [fn(&mut Order); 2] = [|order| order.wishes = [line("x")].into(), |order| order.cents = 5];
    assert_eq!(changed(&stored, &changes), Ok(json!({"cents": 5, "wishes": [{"item": "x"}], "tier": 1})));
}

#[test]
fn unknown_fields_never_move_to_another_variant() {
    macro_rules! check {
        ($stored:tt, $($attribute:tt)*) => {{
            #[derive(Serialize, Deserialize)]
            #[serde($($attribute)*)]
            enum Payment {
                Card { cents: u8 },
                Cash { cents: u8, till: u8 },
            }
            assert_kept_while_unchanged::<Payment>(json!($stored));
            changed::<Payment>(&json!($stored), &[|it| *it = Payment::Cash { cents: 1, till: 2 }])
        }};
    }
    assert!(check!({"by": "Card", "cents": 1, "x": 7}, tag = "by").is_err());
    assert!(check!({"by": "Card", "with": {"cents": 1, "x": 7}}, tag = "by", content = "with").is_err());
    assert!(check!({"cents": 1, "x": 7}, untagged).is_err());
    assert_eq!(
        check!({"Card": {"cents": 1, "x": 7}}, rename = "Payment"),
        Ok(json!({"Cash": {"cents": 1, "till": 2}}))
    );
}

#[test]
fn an_unknown_variant_is_kept_until_a_turn_replaces_it() {
    #[derive(PartialEq, Eq, Hash, Serialize, Deserialize)]
    enum Tier {
        #[serde(alias = "Free")]
        Basic,
        #[serde(other)]
        Other,
    }
    #[derive(Serialize, Deserialize)]
    #[serde(tag = "tier")]
    enum Tagged {
        #[serde(other)]
        Other,
    }
    assert_kept_while_unchanged::<Tier>(json!("Gold"));
    assert_kept_while_unchanged::<HashSet<Tier>>(json!(["Gold", "Silver"]));
    assert_kept_while_unchanged::<HashMap<Tier, u8>>(json!({"Gold": 1}));
    assert_kept_while_unchanged::<Tagged>(json!({"tier": "Gold"}));
    assert_refused::<HashMap<Tier, u8>>(&json!({"Gold": 1}), |it| _ = it.insert(Tier::Basic, 1));
    assert_eq!(changed::<Tier>(&json!("Gold"), &[|it| *it = Tier::Basic]), Ok(json!("Basic")));
    assert_eq!(changed::<Vec<Tier>>(&json!(["Free", "Free"]), &[|it| _ = it.pop()]), Ok(json!(["Basic"])));
}

#[test]
fn unknown_fields_in_a_key_or_beside_a_flattened_struct_are_kept_or_refuse_the_change() {
    #[derive(Serialize, Deserialize)]
    struct Flat {
        #[serde(flatten)]
        line: Line,
    }
    assert_kept_while_unchanged::<Flat>(json!({"item": "a", "size": 1}));
    assert_refused::<Flat>(&json!({"item": "a", "size": 1}), |it| it.line.item = "b".into());

    #[derive(PartialEq, Eq, Hash, Serialize)]
    struct Sized {
        item: &'static str,
        size: u8,
    }
    let value = HashMap::from([1, 2].map(|size| (Sized { item: "a", size }, 0)));
    let mut later = Beside { value, count: 0 };
    let stored = encode(&later).unwrap();
    later.count = 1;
    let kept = changed_bytes::<Beside<HashMap<Line, u8>>>(stored, &[|it| it.count = 1]);
    assert_eq!(kept, Ok(encode(&later).unwrap()));
}

#[test]
fn a_field_that_is_only_written_is_not_unknown() {
    #[derive(Serialize, Deserialize)]
    struct Cached {
        #[serde(skip_deserializing)]
        cache: u8,
    }
    let stored = json!([{"cache": 1}, {"cache": 2}]);
    assert_eq!(changed::<Vec<Cached>>(&stored, &[|it| _ = it.remove(0)]), Ok(json!([{"cache": 0}])));
}
