//! A well-formed frame of every kind, for the fuzzer to damage.

use serde_json::{Value, json};

use super::Pair;
use crate::{
    codec,
    membership::MemberKey,
    mesh::{fields, wire},
};

/// Each frame's tag and body.
pub(super) fn samples(pair: &Pair) -> Vec<(u8, Vec<u8>)> {
    let mut frames: Vec<(u8, Vec<u8>)> = Vec::new();
    let all_fields: Vec<u8> = request_fields();
    for (addressee, kind) in [
        (0, "echo"),
        (1, "echo"),
        (2, "jobs"),
        (3, "jobs"),
        (4, "echo"),
        (5, "echo"),
        (6, "echo"),
        (7, "echo"),
    ] {
        for (identity, fields) in [("x", &[][..]), ("y", &all_fields), ("z", &all_fields)] {
            frames.push((wire::REQUEST, request(addressee, kind, identity, fields)));
        }
        frames.push((wire::WITHDRAW, request(addressee, kind, "x", &[])));
    }
    frames.extend((0..5).map(|verb| (wire::TOPIC, topic_frame(verb, &[]))));
    frames.extend(control_messages(pair).iter().map(|message| (wire::CONTROL, encoded(message))));
    let question = json!({"member": pair.sender.id(), "key": null});
    let answer = json!({"member": "stranger", "key": "a2V5"});
    frames.extend([question, answer].map(|frame| (wire::KEY, encoded(&frame))));
    let id: [u8; 8] = 1_u64.to_be_bytes();
    frames.push((wire::RESPONSE, [&id[..], &[0, fields::END], &encoded(&json!("hi"))].concat()));
    frames.push((wire::PART, [&[0, 0, 0, 9, wire::REQUEST][..], &id, &[1]].concat()));
    frames.push((wire::FAREWELL, [id, id].concat()));
    frames.extend([wire::HEARTBEAT, wire::DISOWN].map(|tag| (tag, Vec::new())));
    frames
}

pub(super) fn encoded(value: &Value) -> Vec<u8> {
    codec::encode(value).expect("a sample is small and shallow")
}

/// The head of a call, up to the end of its fields.
pub(super) fn head(addressee: u8, kind: &str, identity: &str, fields: &[u8]) -> Vec<u8> {
    let mut bytes: Vec<u8> = vec![1, addressee];
    wire::put_text(&mut bytes, kind);
    wire::put_text(&mut bytes, identity);
    [&bytes[..], fields, &[fields::END]].concat()
}

fn request(addressee: u8, kind: &str, identity: &str, fields: &[u8]) -> Vec<u8> {
    [&1_u64.to_be_bytes()[..], &head(addressee, kind, identity, fields), &encoded(&json!("hi"))].concat()
}

fn request_fields() -> Vec<u8> {
    let time_left: &[u8] = &1_000_000_u64.to_be_bytes();
    let stamp: &[u8] = &[0, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 3];
    let chain: &[u8] = b"\0\0\0\0\0\0\0\x04\0\0\0\x03k/y";
    let headers: &[u8] = b"\0\0\0\x0btraceparent\0\0\0\x0200";
    let mut bytes: Vec<u8> = Vec::new();
    for (number, value) in (1..).zip([time_left, stamp, chain, headers]) {
        fields::put(&mut bytes, number, |field| field.extend(value));
    }
    bytes
}

/// The first message of a member's first subscription.
pub(super) fn topic_frame(verb: u8, fields: &[u8]) -> Vec<u8> {
    let mut bytes: Vec<u8> = [&[verb][..], &1_u64.to_be_bytes(), &1_u64.to_be_bytes()].concat();
    wire::put_text(&mut bytes, "news");
    [&bytes[..], fields, &[fields::END], &encoded(&json!("hi"))].concat()
}

pub(super) fn control_messages(pair: &Pair) -> Vec<Value> {
    let [sender, receiver] =
        [&pair.sender, &pair.receiver].map(|it| MemberKey::of(it.id().unwrap_or_default()));
    let seats = json!([[sender.0, 1], [receiver.0, 2]]);
    let layout = json!({"seats": seats, "group": {"name": "g", "upTo": "/"}, "pins": [[3, sender.0]]});
    let claim = json!({"layout": layout, "regions": [{"owner": sender.0, "layout": layout}], "stopping": 1});
    let change =
        json!({"layout": {"seats": [[[7, 1]], [[sender.0, 1]]]}, "regions": [[7, {}]], "stopping": 0});
    let pod = json!({"namespace": "default", "name": "p", "uid": "u", "started": "2026-01-01T00:00:00Z"});
    let runners = json!([{"id": "gone", "run": 1, "pod": pod}]);
    let view = json!({"hosts": 1, "versions": [9], "in_touch": true});
    let briefing = json!({"running": [receiver], "clock": 1, "complete": [9], "silent": runners});
    vec![
        json!({"claim": {"kind": "echo", "number": 90, "claim": claim, "stamp": [1, 2]}}),
        json!({"change": {"kind": "echo", "number": 91, "change": change, "stamp": [1, 2]}}),
        json!({"heard": {"kind": "echo", "number": 90}}),
        json!({"pod": pod}),
        json!({"ping": {
            "number": 90, "generation": 3, "run": 1, "promise": 3450, "clock": 5, "ceiling": 9, "stopped": 0,
            "view": view, "blind": true,
        }}),
        json!({"answer": {"number": 9, "promised": true, "briefing": briefing}}),
        json!({"ask": {"member": sender, "through": 3}}),
        json!({"report": {"member": receiver, "through": 3, "refused": 3, "ceiling": 9, "stopped": 1, "clock": 5}}),
        json!({"gone": [[5, sender]]}),
        json!({"runners": runners}),
    ]
}
