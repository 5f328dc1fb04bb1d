use super::*;

#[test]
fn requests_and_statuses_match_the_version_1_vectors() {
    const REQUEST: &[u8] = b"\x01\0\0\0\x04cart\0\0\0\x02u1\xc0";
    let head = Head { wants_reply: true, singleton: false, kind: "cart", identity: "u1" };
    assert_eq!(head.encode(b"\xc0"), REQUEST);
    assert_eq!(Head { wants_reply: false, singleton: true, ..head }.encode(b"")[0], 2);
    assert_eq!(Head::decode(REQUEST), Some((head, &b"\xc0"[..])));
    assert!((0..REQUEST.len() - 1).all(|cut| Head::decode(&REQUEST[..cut]).is_none()));
    let statuses = (0..10).map(|byte| format!("{:?}", Code::from_byte(byte))).collect::<Vec<_>>().join(" ");
    assert_eq!(
        statuses,
        "Done NotHere NoSuchKind Overloaded BadMessage Dropped NoReply ReplyTooLarge BadReply NoReply"
    );
    assert!((0..9).all(|byte| Code::from_byte(byte) as u8 == byte));
}
