use fastrand::Rng;

use super::*;

const CAST_HEAD: Head =
    Head { actor: 7, purpose: Purpose::Cast, length: 2, variant_length: 0, metadata_length: None };

/// The verb, the actor and the number with which a body begins.
type Start = (u8, u64, u64);

/// Each frame, with the start and the rest of its body.
fn vectors() -> Vec<(Frame<'static>, Start, &'static [u8])> {
    let group = || Group { scope: "s".into(), name: "gr".into() };
    let first = |head: Head| Frame::First { head, bytes: b"ab" };
    let call = Purpose::Call { call: 9, timeout: Some(Duration::from_millis(1)) };
    vec![
        (Frame::Hello { process: 9 }, (0, 0, 9), b"\0"),
        (Frame::Subscribe, (1, 0, 0), b"\0"),
        (Frame::Joined { actor: 7, group: group() }, (2, 7, 0), b"\0\0\0\0\x01sgr"),
        (Frame::Left { actor: 7, group: group() }, (3, 7, 0), b"\0\0\0\0\x01sgr"),
        (Frame::Stopped { actor: 7 }, (4, 7, 0), b"\0"),
        (first(CAST_HEAD), (5, 7, 0), b"\0ab"),
        (
            first(Head { actor: 7, purpose: call, length: 4, variant_length: 1, metadata_length: Some(0) }),
            (6, 7, 9),
            b"\x01\0\0\0\x08\0\0\0\0\0\0\0\x04\
              \x02\0\0\0\x08\0\0\0\0\0\0\0\x01\
              \x03\0\0\0\x08\0\0\0\0\0\0\0\0\
              \x04\0\0\0\x08\0\0\0\0\0\0\x03\xe8\
              \0ab",
        ),
        (first(Head { purpose: Purpose::Reply { call: 9 }, ..CAST_HEAD }), (7, 7, 9), b"\0ab"),
        (
            Frame::First { head: Head { purpose: Purpose::Drain, length: 0, ..CAST_HEAD }, bytes: b"" },
            (8, 7, 0),
            b"\0",
        ),
        (Frame::More { stream: Stream::To(7), bytes: b"ab" }, (9, 7, 0), b"\0ab"),
        (Frame::More { stream: Stream::RepliesOf(7), bytes: b"ab" }, (10, 7, 0), b"\0ab"),
        (Frame::NoReply { call: 9 }, (11, 0, 9), b"\0"),
        (Frame::Received { pieces: 9 }, (12, 0, 9), b"\0"),
        (Frame::Credit { actor: 7, cost: 9 }, (13, 7, 9), b"\0"),
        (Frame::Stop { actor: 7, reason: None }, (14, 7, 0), b"\0"),
        (Frame::Stop { actor: 7, reason: Some("why") }, (14, 7, 1), b"\0why"),
        (Frame::Kill { actor: 7 }, (15, 7, 0), b"\0"),
    ]
}

fn body((verb, actor, number): Start, rest: &[u8]) -> Vec<u8> {
    [&[verb][..], &actor.to_be_bytes(), &number.to_be_bytes(), rest].concat()
}

pub(in crate::remote) fn encoded(frame: &Frame<'_>) -> Vec<u8> {
    let (start, bytes) = frame.encode();
    [&start[..], bytes].concat()
}

/// A frame of any verb about `actor`, with a few random bytes changed, added or cut off.
pub(in crate::remote) fn damaged_body(rng: &mut Rng, actor: u64) -> Vec<u8> {
    let (_, (verb, _, number), rest) = rng.choice(vectors()).unwrap();
    let mut bytes: Vec<u8> = body((verb, actor, number), rest);
    for _ in 0..rng.usize(..4) {
        let at: usize = rng.usize(..bytes.len());
        match rng.u8(..8) {
            0 => bytes.truncate(at + 1),
            1 => bytes.insert(at, rng.u8(..)),
            2 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = u8::MAX),
            _ => bytes[at] = rng.u8(..),
        }
    }
    bytes
}

#[test]
fn each_frame_has_its_bytes() {
    for (frame, start, rest) in vectors() {
        let bytes: Vec<u8> = body(start, rest);
        assert_eq!(encoded(&frame), bytes, "{frame:?}");
        assert_eq!(Frame::decode(&bytes), Some(frame));
    }
}

#[test]
fn an_unknown_field_is_skipped_in_every_frame_and_an_unknown_verb_is_ignored() {
    for (frame, start, rest) in vectors() {
        assert_eq!(Frame::decode(&body(start, &[b"\x63\0\0\0\x03new", rest].concat())), Some(frame));
        assert_eq!(Frame::decode(&body(start, &[b"\xe3\0\0\0\x03new", rest].concat())), None);
    }
    assert_eq!(Frame::decode(&body((16, 7, 9), b"\0")), None);
}

#[test]
fn a_head_whose_lengths_do_not_fit_is_malformed() {
    for head in [
        Head { length: 1, ..CAST_HEAD },
        Head { variant_length: 3, ..CAST_HEAD },
        Head { variant_length: 1, metadata_length: Some(usize::MAX), ..CAST_HEAD },
    ] {
        assert_eq!(Frame::decode(&encoded(&Frame::First { head, bytes: b"ab" })), None, "{head:?}");
    }
}

#[test]
fn damaged_bytes_are_refused_or_give_a_frame_that_encodes_to_itself() {
    let mut rng = Rng::with_seed(1);
    let mut refused: usize = 0;
    for _ in 0..20_000 {
        match Frame::decode(&damaged_body(&mut rng, 7)) {
            Some(frame) => assert_eq!(Frame::decode(&encoded(&frame)), Some(frame)),
            None => refused += 1,
        }
    }
    assert!((2_000..18_000).contains(&refused), "{refused}");
}
