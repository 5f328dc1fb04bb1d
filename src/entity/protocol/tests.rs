use super::*;

#[test]
fn requests_and_statuses_match_the_version_1_vectors() {
    const REQUEST: &[u8] = b"\x01\0\0\0\x04cart\0\0\0\x02u1\xc0";
    let head = Head { wants_reply: true, kind: "cart", identity: "u1", ..Head::default() };
    assert_eq!([&head.encode()[..], b"\xc0"].concat(), REQUEST);
    assert_eq!(Head { wants_reply: false, singleton: true, ..head.basic() }.encode()[0], 2);
    assert_eq!(Head::decode(REQUEST), Some((head, &b"\xc0"[..])));
    assert!((0..REQUEST.len() - 1).all(|cut| Head::decode(&REQUEST[..cut]).is_none()));
    let statuses = (0..9).map(|byte| format!("{:?}", Code::from_byte(byte))).collect::<Vec<_>>().join(" ");
    assert_eq!(
        statuses,
        "Done NotHere NoSuchKind Overloaded BadMessage Dropped NoReply ReplyTooLarge BadReply"
    );
    assert!((0..11).all(|byte| Code::from_byte(byte) as u8 == byte));
}

#[test]
fn the_additions_of_protocol_2_match_their_version_1_vectors() {
    const REQUEST: &[u8] =
        b"\x3d\0\0\0\x01k\0\0\0\x01x\0\0\0\0\0\0\x03\xe8\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03\
        \x01\0\0\0\0\0\0\0\x04\0\0\0\x03k/y";
    let head = Head {
        wants_reply: true,
        singleton: false,
        kind: "k",
        identity: "x",
        time_left: Some(Duration::from_millis(1)),
        stamp: Some(Stamp { time: 2, place: 3 }),
        chain: Chain(vec![Hop { key: 4, name: "k/y".into() }]),
        release: true,
    };
    assert_eq!(head.encode(), REQUEST);
    assert_eq!(head.basic().encode(), b"\x01\0\0\0\x01k\0\0\0\x01x");
    assert_eq!(Head::decode(REQUEST), Some((head, &b""[..])));
    assert!((0..REQUEST.len()).all(|cut| Head::decode(&REQUEST[..cut]).is_none()));
    assert_eq!(
        [9, 10, 11, 12].map(Code::from_byte),
        [Code::Withdrawn, Code::ReplyRefused, Code::Cycle, Code::NoReply]
    );
}
