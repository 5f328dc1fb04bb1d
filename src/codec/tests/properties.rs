//! Properties over generated types and values, with serde_json as the reference.

use std::{ops::Range, rc::Rc};

use fastrand::Rng;
use serde::de::IgnoredAny;

use super::{
    generated::{Dynamic, Type, with_type},
    *,
};

/// `SEEDS` in the environment gives one seed, or a range such as `0..1000000`.
fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else { return 0..10_000 };
    match seeds.split_once("..") {
        Some((start, end)) => start.parse().unwrap()..end.parse().unwrap(),
        None => seeds.parse().map(|seed: u64| seed..seed + 1).unwrap(),
    }
}

fn case(seed: u64) -> (Rng, Rc<Type>, Dynamic) {
    let mut rng = Rng::with_seed(seed);
    let depth: u8 = rng.u8(..5);
    let of: Rc<Type> = Type::generate(&mut rng, depth);
    let value: Dynamic = with_type(&of, || Dynamic::generate(&mut rng));
    (rng, of, value)
}

#[test]
fn a_value_of_any_type_arrives_unchanged_or_is_one_that_serde_cannot_read() {
    for seed in seeds() {
        let (_, of, value) = case(seed);
        match with_type(&of, || convert::<Dynamic>(&value)) {
            Ok(read) => assert_eq!(format!("{read:?}"), format!("{value:?}"), "seed {seed}"),
            Err(error) => {
                assert!(of.is_unreadable(false), "seed {seed}: {error}: {value:?}");
                let json: String = serde_json::to_string(&value).unwrap_or_default();
                let from_json = with_type(&of, || serde_json::from_str::<Dynamic>(&json));
                let is_same = |read: Dynamic| format!("{read:?}") == format!("{value:?}");
                assert!(!from_json.is_ok_and(is_same), "seed {seed}: JSON reads it: {error}: {value:?}");
            }
        }
    }
}

#[test]
fn a_change_of_type_that_json_allows_gives_what_json_gives() {
    let mut compared: usize = 0;
    for seed in seeds() {
        let (mut rng, old, value) = case(seed);
        let Ok(json) = serde_json::to_string(&value) else { continue };
        // JSON writes these as null, which is the loss that the codec must not copy.
        if ["NaN", "inf"].iter().any(|float| format!("{value:?}").contains(float)) {
            continue;
        }
        let bytes: Vec<u8> = encode(&value).unwrap();
        let has_marker: bool = bytes.windows(3).any(|window| window == format::SOME);
        for _ in 0..3 {
            let new: Rc<Type> = old.edited(&mut rng);
            let Ok(expected) = with_type(&new, || serde_json::from_str::<Dynamic>(&json)) else { continue };
            // JSON gets past a buffered `Option<Box<RawValue>>` only by changing its `Some` to `None`.
            if has_marker && new.is_unreadable(false) {
                continue;
            }
            let read: Dynamic = with_type(&new, || decode(&bytes))
                .unwrap_or_else(|error| panic!("seed {seed}: {error}: {value:?} as {expected:?}"));
            // Where the new type has room for a `Some` around a null, the codec keeps that `Some`.
            let describe = |value: &Dynamic| match has_marker {
                true => format!("{:?}", serde_json::to_string(value)),
                false => format!("{value:?}"),
            };
            assert_eq!(describe(&read), describe(&expected), "seed {seed}: {value:?}");
            compared += usize::from(format!("{new:?}") != format!("{old:?}"));
        }
    }
    assert!(compared >= seeds().count() / 2, "only {compared} pairs of different types were compatible");
}

#[test]
fn the_limit_on_length_is_exact() {
    for seed in seeds().step_by(4) {
        let (_, _, value) = case(seed);
        let bytes: Vec<u8> = encode(&value).unwrap();
        assert_eq!(encode_within(&value, bytes.len() - 1), Err(Error::TooLarge), "seed {seed}");
        assert_eq!(encode_within(&value, bytes.len()), Ok(bytes), "seed {seed}");
    }
}

#[test]
fn a_value_that_is_cut_short_or_followed_by_more_is_refused_and_damage_never_panics() {
    for seed in seeds().step_by(4) {
        let (mut rng, of, value) = case(seed);
        let mut bytes: Vec<u8> = encode(&value).unwrap();
        assert!(decode::<IgnoredAny>(&bytes).is_ok(), "seed {seed}");
        for wrong in [&bytes[..rng.usize(..bytes.len())], &[&bytes[..], &[rng.u8(..)]].concat()] {
            assert!(decode::<IgnoredAny>(wrong).is_err(), "seed {seed}");
            assert!(with_type(&of, || decode::<Dynamic>(wrong)).is_err(), "seed {seed}");
        }
        let damaged: usize = rng.usize(..bytes.len());
        bytes[damaged] = rng.u8(..);
        if let Err(error) = with_type(&of, || decode::<Dynamic>(&bytes)) {
            assert!(!error.to_string().contains(char::is_control), "seed {seed}");
        }
    }
}
