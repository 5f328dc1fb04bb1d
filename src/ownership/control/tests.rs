use super::*;
use crate::{mesh::wire, ownership::claims::Region};

#[test]
fn control_messages_match_the_version_1_vectors() {
    let claim = Claim { hosts: vec![2], regions: vec![Region { owner: 1, hosts: vec![1, 2] }] };
    for (note, bytes) in [
        (
            Control::Claim { kind: "cart".into(), number: 3, claim },
            &b"\x81\xa5claim\x83\xa4kind\xa4cart\xa6number\x03\xa5claim\x82\xa5hosts\x91\x02\xa7regions\x91\x82\xa5owner\x01\xa5hosts\x92\x01\x02"[..],
        ),
        (Control::Heard { kind: "cart".into(), number: 3 }, b"\x81\xa5heard\x82\xa4kind\xa4cart\xa6number\x03"),
    ] {
        assert_eq!(wire::encode(&note).unwrap(), bytes);
        assert_eq!(wire::decode(bytes), Ok(note));
    }
}
