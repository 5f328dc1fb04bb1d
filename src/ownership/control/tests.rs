use super::*;
use crate::{codec, ownership::claim::Region, placement::Parts};

#[test]
fn control_messages_match_the_version_1_vectors() {
    let claim = Claim {
        layout: Parts { seats: vec![(2, 5)], ..Parts::default() }.into(),
        regions: vec![Region { owner: 1, layout: Parts { seats: vec![(1, 4)], ..Parts::default() }.into() }],
        stopping: 0,
    };
    for (note, bytes) in [
        (
            Control::Claim { kind: "cart".into(), number: 3, claim, stamp: (2, 9) },
            &b"\xa1\x65claim\xbf\x64kind\x64cart\x66number\x03\x65claim\xbf\x66layout\xbf\x65seats\x9f\x9f\x02\x05\xff\xff\xff\x67regions\x9f\xbf\x65owner\x01\x66layout\xbf\x65seats\x9f\x9f\x01\x04\xff\xff\xff\xff\xff\x68stopping\x00\xff\x65stamp\x9f\x02\x09\xff\xff"[..],
        ),
        (Control::Heard { kind: "cart".into(), number: 3 }, b"\xa1\x65heard\xbf\x64kind\x64cart\x66number\x03\xff"),
    ] {
        assert_eq!(codec::encode(&note).unwrap(), bytes);
        assert_eq!(codec::decode(bytes), Ok(note));
    }
}

/// The same values in JSON show the names of the fields.
#[test]
fn the_messages_of_protocol_3_match_their_version_1_vectors() {
    for vector in [
        r#"{"claim":{"kind":"cart","number":3,"claim":{"layout":{"seats":[]},"regions":[],"stopping":0},"stamp":[2,9]}}"#,
        r#"{"claim":{"kind":"cart","number":3,"claim":{"layout":{"seats":[]},"regions":[{"owner":1,"layout":{"seats":[[1,4]],"group":{"name":"g","upTo":"/"},"pins":[[7,1]]}}],"stopping":1},"stamp":[0,0]}}"#,
        r#"{"change":{"kind":"cart","number":4,"change":{"layout":{"seats":[[[3,5]],[[2,5]]],"group":{"name":"g"}},"regions":[[1,{}],[1,{"pins":[[[7,2]],[[7,3]]]}]],"stopping":1},"stamp":[2,9]}}"#,
        r#"{"pod":{"namespace":"shop","name":"a","uid":"u","started":"2026-01-05T09:30:00Z"}}"#,
        r#"{"ping":{"number":1,"generation":2,"run":3,"promise":3450,"clock":4,"ceiling":5,"stopped":6,"view":{"hosts":7,"versions":[8],"in_touch":true},"blind":false}}"#,
        r#"{"answer":{"number":1,"promised":true}}"#,
        r#"{"answer":{"number":1,"promised":false,"briefing":{"running":["00000000000000ff"],"complete":[8],"silent":[],"clock":9}}}"#,
        r#"{"answer":{"number":1,"promised":true,"briefing":{"running":[],"complete":null,"silent":[{"id":"m","run":2,"pod":{"namespace":"shop","name":"a","uid":"u","started":"2026-01-05T09:30:00Z"}}],"clock":0}}}"#,
        r#"{"runners":[]}"#,
        r#"{"gone":[[9,"00000000000000ff"]]}"#,
        r#"{"declared":{"member":"00000000000000ff","generation":7}}"#,
        r#"{"ask":{"member":"00000000000000ff","through":2}}"#,
        r#"{"report":{"member":"00000000000000ff","through":2,"refused":3,"ceiling":4,"stopped":5,"clock":6}}"#,
    ] {
        let value: serde_json::Value = serde_json::from_str(vector).unwrap();
        let message: Control = codec::decode(&codec::encode(&value).unwrap()).unwrap();
        assert_eq!(codec::decode(&codec::encode(&message).unwrap()), Ok(value));
    }
}
