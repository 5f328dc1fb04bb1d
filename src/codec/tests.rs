use std::{collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, de::IgnoredAny};

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Tree {
    N(Box<Tree>),
    T(Box<Tree>, u8),
    S { a: Option<Box<Tree>> },
    M(BTreeMap<u8, Tree>),
    L,
}

/// Takes no byte for a level.
#[derive(Debug, Deserialize)]
struct Endless(#[expect(dead_code)] Option<Box<Endless>>);

fn round_trip<T: Serialize + DeserializeOwned>(value: &T) -> Result<T, Error> {
    decode(&encode(value)?)
}

#[test]
fn nesting_of_any_shape_is_refused_past_the_limit() {
    assert!(decode::<IgnoredAny>(&[0x91; 100_000]).unwrap_err().to_string().contains("depth"));
    assert!(decode::<Endless>(&[1]).unwrap_err().to_string().contains("depth"));
    for level in [&b"\x81\xa1N"[..], b"\x81\xa1T\x92", b"\x81\xa1S\x81\xa1a", b"\x81\xa1M\x81\x01"] {
        assert!(decode::<Tree>(&level.repeat(200_000)).unwrap_err().to_string().contains("depth"));
    }
    let nested = |depth| (1..depth).fold(Tree::L, |tree, _| Tree::S { a: Some(tree.into()) });
    assert_eq!(round_trip(&nested(128)), Ok(nested(128)));
    assert!(round_trip(&nested(129)).is_err());
}

#[test]
fn a_value_that_is_too_deep_to_encode_gives_an_error() {
    let mut tree = (0..200_000).fold(Tree::L, |tree, _| Tree::N(tree.into()));
    assert!(encode(&tree).unwrap_err().to_string().contains("depth"));
    while let Tree::N(inner) = tree {
        tree = *inner;
    }
}

/// docs/delivery.md lists these.
#[test]
fn the_shapes_that_do_not_survive_are_those_in_the_docs() {
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Address { ip: IpAddr },
        Wide { number: u128 },
    }
    #[derive(Debug, Serialize, Deserialize)]
    enum Newer {
        L {
            #[serde(default)]
            added: u8,
        },
    }
    assert_eq!((round_trip(&Some(())), round_trip(&Some(None::<u8>))), (Ok(None), Ok(None)));
    assert!(round_trip(&Tagged::Address { ip: [1, 2, 3, 4].into() }).is_err());
    assert!(round_trip(&Tagged::Wide { number: u128::MAX }).is_err());
    assert!(decode::<Newer>(&encode(&Tree::L).unwrap()).is_err());
    assert!(decode::<Tree>(&encode(&Newer::L { added: 1 }).unwrap()).is_err());
}
