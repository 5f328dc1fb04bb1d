use super::*;

#[test]
fn frames_match_their_vector_and_wait_for_their_last_byte() {
    assert_eq!(
        [HELLO, PROOF, ACCEPT, REFUSE, HEARTBEAT, FAREWELL, REMOTE, REQUEST, RESPONSE, CONTROL, DISOWN],
        [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
    );
    assert_eq!([PART, WITHDRAW, TOPIC, KEY], [12, 13, 14, 15]);
    let mut bytes = BytesMut::new();
    put_frame(&mut bytes, REQUEST, &[&7_u64.to_be_bytes(), b"hi"]);
    assert_eq!(&bytes[..], b"\0\0\0\x0a\x08\0\0\0\0\0\0\0\x07hi");
    let last = bytes.split_off(bytes.len() - 1);
    assert_eq!(take_frame(&mut bytes).unwrap(), None);
    bytes.unsplit(last);
    assert_eq!(take_frame(&mut bytes).unwrap().unwrap().0, REQUEST);
}

#[test]
fn a_huge_frame_is_refused() {
    assert!(take_frame(&mut BytesMut::from(&b"GET / HTTP/1.1"[..])).is_err());
}
