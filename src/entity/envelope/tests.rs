use super::*;
use crate::{entity::claims::Region, mesh::wire};

#[test]
fn requests_and_statuses_match_the_version_1_vectors() {
    const REQUEST: &[u8] = b"\x01\0\0\0\x04cart\0\0\0\x02u1\xc0";
    let head = Head { wants_reply: true, singleton: false, kind: "cart", identity: "u1" };
    assert_eq!(head.encode(b"\xc0"), REQUEST);
    assert_eq!(Head { wants_reply: false, singleton: true, ..head }.encode(b"")[0], 2);
    assert_eq!(Head::decode(REQUEST), Some((head, &b"\xc0"[..])));
    assert!((0..REQUEST.len() - 1).all(|cut| Head::decode(&REQUEST[..cut]).is_none()));
    let statuses = (0..10).map(|byte| format!("{:?}", Status::from_byte(byte))).collect::<Vec<_>>().join(" ");
    assert_eq!(
        statuses,
        "Done NotHere NoSuchKind Overloaded BadMessage Dropped NoReply ReplyTooLarge BadReply NoReply"
    );
    assert!((0..9).all(|byte| Status::from_byte(byte) as u8 == byte));
}

#[test]
fn notes_match_the_version_1_vectors() {
    let claim = Claim { hosts: vec![2], regions: vec![Region { owner: 1, hosts: vec![1, 2] }] };
    for (note, bytes) in [
        (
            Note::Claim { kind: "cart".into(), number: 3, claim },
            &b"\x81\xa5claim\x83\xa4kind\xa4cart\xa6number\x03\xa5claim\x82\xa5hosts\x91\x02\xa7regions\x91\x82\xa5owner\x01\xa5hosts\x92\x01\x02"[..],
        ),
        (Note::Heard { kind: "cart".into(), number: 3 }, b"\x81\xa5heard\x82\xa4kind\xa4cart\xa6number\x03"),
    ] {
        assert_eq!(wire::encode(&note).unwrap(), bytes);
        assert_eq!(wire::decode(bytes), Ok(note));
    }
}
