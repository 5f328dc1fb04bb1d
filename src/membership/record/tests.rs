use proptest::prelude::*;

use super::*;
use crate::membership::tests::{record, seeded};

const SMALLEST: &str =
    r#"{"v":1,"id":"3f9c2a","port":4697,"kinds":["shop.v1/Cart"],"started":"2026-01-05T09:30:00.123Z"}"#;
const FULLEST: &str = r#"{"v":1,"id":"a","port":1,"kinds":[],"started":"2026-01-05T09:30:00Z","leaving":true,"host":"a.shop.svc","container":"app","meta":{"zone":"b"},"keepLabel":true}"#;

#[test]
fn version_1_vectors_are_read_and_written_unchanged() {
    let started = "2026-01-05T09:30:00.123Z".parse().unwrap();
    assert_eq!(
        Record::decode(SMALLEST),
        Ok(Record::new("3f9c2a".into(), 4697, vec!["shop.v1/Cart".into()], started))
    );
    for vector in [SMALLEST, FULLEST] {
        assert_eq!(Record::decode(vector).unwrap().encode(), vector);
    }
}

#[test]
fn the_optional_fields_match_their_version_1_vector() {
    let vector = SMALLEST.replace('}', r#","restarts":2,"protocol":1}"#);
    let record = Record::decode(&vector).unwrap();
    assert_eq!((record.restarts, record.protocol, record.encode()), (Some(2), Some(1), vector));
    let vector = SMALLEST.replace('}', r#","container":"app","containerGuessed":true,"replacedCost":"50"}"#);
    let record = Record::decode(&vector).unwrap();
    assert_eq!((record.container_guessed, record.encode()), (true, vector));
    assert_eq!(record.replaced_cost.as_deref(), Some("50"));
    let unlinked = |cause| {
        SMALLEST
            .replace('}', &format!(r#","unlinked":[{{"member":"00000000000000ff","cause":"{cause}"}}]}}"#))
    };
    for cause in ["secret", "silent", "closed", "name", "protocol", "stranger", "other"] {
        assert_eq!(Record::decode(&unlinked(cause)).unwrap().encode(), unlinked(cause));
    }
    assert_eq!(Record::decode(&unlinked("new")).unwrap().encode(), unlinked("other"));
}

#[test]
fn the_key_and_its_causes_match_their_version_1_vector() {
    let unlinked =
        r#"[{"member":"00000000000000ff","cause":"key"},{"member":"00000000000000fe","cause":"expired"}]"#;
    let vector = SMALLEST.replace('}', &format!(r#","protocol":3,"key":"a2V5","unlinked":{unlinked}}}"#));
    let record = Record::decode(&vector).unwrap();
    assert_eq!((record.key.as_deref(), record.encode()), (Some("a2V5"), vector));
}

#[test]
fn a_standing_matches_its_version_1_vector_and_hides_the_kinds_while_aside() {
    const STANDING: &str = r#"{"v":1,"id":"a","port":1,"kinds":[],"started":"2026-01-05T09:30:00Z","protocol":2,"standing":{"generation":7,"run":2,"witnesses":["e6c632b61e964e1f"],"voters":["00000000000000ff"],"aside":"unreachable","lost":["00000000000000ff"],"declared":[{"member":"0000000000000001","generation":3,"ceiling":4}],"down":[{"member":"0000000000000002","run":5,"ceiling":6}],"clock":8},"asideKinds":["cart"]}"#;
    let record = Record::decode(STANDING).unwrap();
    assert_eq!((record.encode(), &record.kinds[..]), (STANDING.into(), &["cart".to_owned()][..]));
    assert_eq!(record.standing.unwrap().witnesses, [crate::membership::MemberKey::of("a")]);
    for (word, reason) in [
        ("starting", Aside::Starting),
        ("stale", Aside::Stale),
        ("requested", Aside::Requested),
        ("protocol", Aside::Protocol),
        ("new", Aside::Other),
    ] {
        assert_eq!(Record::decode(&STANDING.replace("unreachable", word)).unwrap().aside(), Some(reason));
    }
}

#[test]
fn unknown_fields_and_other_time_zones_are_read() {
    let newer = SMALLEST.replace("09:30:00.123Z\"", "10:30:00.123+01:00\",\"weight\":{\"a\":[1]}");
    assert_eq!(Record::decode(&newer), Record::decode(SMALLEST));
}

#[test]
fn an_unusable_record_names_its_fault() {
    for (text, fault) in [
        (r#"{"v":2,"members":[]}"#.to_owned(), "version 2"),
        (SMALLEST.replace("\"v\":1", "\"v\":0"), "version 0"),
        (SMALLEST.replace("\"port\":4697,", ""), "missing field `port`"),
        (SMALLEST.replace("4697", "70000"), "70000"),
        (SMALLEST.replace("4697", "0"), "port is 0"),
        (SMALLEST.replace("3f9c2a", ""), "id is empty"),
        (SMALLEST.replace("shop.v1/Cart", ""), "kinds is empty"),
        (FULLEST.replace("a.shop.svc", "a\\u001b:80"), "a\\u{1b}:80"),
        (r#"[1,"a",1,[],"2026-01-05T09:30:00Z"]"#.to_owned(), "not a JSON object"),
        (SMALLEST.replace("Cart", &"x".repeat(READ_LIMIT)), "the limit is 262144"),
    ] {
        let error = Record::decode(&text).unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

#[test]
fn a_writer_keeps_room_to_say_leaving() {
    let mut record = record("a");
    let room = WRITE_LIMIT - record.encode().len() - r#","leaving":true"#.len();
    record.kinds[0].push_str(&"x".repeat(room));
    assert_eq!(record.check(), Ok(()));
    record.kinds[0].push('x');
    assert!(matches!(record.check(), Err(RecordError::TooLarge { .. })));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_text_round_trips(
        kinds in prop::collection::vec("(?s).{1,300}", 0..8),
        meta in prop::collection::btree_map("(?s).*", "(?s).*", 0..4),
    ) {
        let record = Record { kinds, meta, ..record("a") };
        prop_assert_eq!(Record::decode(&record.encode()), Ok(record));
    }

    #[test]
    fn a_damaged_record_is_refused_in_clean_words_or_round_trips(cut in 0..FULLEST.len(), junk in "(?s).{0,4}") {
        match Record::decode(&format!("{}{junk}{}", &FULLEST[..cut], &FULLEST[cut + 1..])) {
            Ok(record) => prop_assert_eq!(Record::decode(&record.encode()), Ok(record)),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}

#[test]
fn readiness_matches_the_version_1_vector() {
    let vector = SMALLEST.replace('}', r#","wasReady":true,"yieldedKinds":["cart"]}"#);
    let record = Record::decode(&vector).unwrap();
    assert!(record.was_ready && record.yielded_kinds.contains("cart"));
    assert_eq!(record.encode(), vector);
}
