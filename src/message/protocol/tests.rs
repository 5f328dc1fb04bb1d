use super::*;
use crate::message::Response;

const BASIC: &[u8] = b"\x01\0\0\0\0\x04cart\0\0\0\x02u1";

fn basic() -> Head<'static> {
    Head { wants_reply: true, kind: "cart", identity: "u1", ..Head::default() }
}

#[test]
fn a_request_with_every_field_matches_its_vector() {
    let request = [
        BASIC,
        b"\x01\0\0\0\x08\0\0\0\0\0\0\x03\xe8",
        b"\x02\0\0\0\x10\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0\x03",
        b"\x03\0\0\0\x0f\0\0\0\0\0\0\0\x04\0\0\0\x03k/y",
        b"\x04\0\0\0\x14\0\0\0\x01a\0\0\0\0\0\0\0\x01b\0\0\0\x02xy",
        b"\x06\0\0\0\0",
        b"\x85\0\0\0\x08\0\0\0\0\0\0\x07\xd0",
        b"\0",
    ]
    .concat();
    let head = Head {
        time_left: Some(Duration::from_millis(1)),
        stamp: Some(Stamp { time: 2, place: 3 }),
        chain: Chain(vec![Hop { key: 4, name: "k/y".into() }]),
        headers: Headers::default().with("b", "xy").with("a", ""),
        is_from_actor: true,
        delay: Some(Duration::from_millis(2)),
        ..basic()
    };
    assert_eq!(head.encode(), request);
    assert_eq!(head.basic().encode(), [BASIC, b"\0"].concat());
    assert_eq!(Head::decode(&[&request[..], b"message"].concat()), Ok((head, &b"message"[..])));
    assert!((0..request.len()).all(|cut| Head::decode(&request[..cut]) == Err(Unreadable::Malformed)));
}

#[test]
fn addressees_statuses_and_loads_match_their_vectors() {
    let addressees = (0..11).filter_map(Addressee::from_byte).map(|to| format!("{}={to:?}", to as u8));
    assert_eq!(
        addressees.collect::<Vec<_>>().join(" "),
        "0=Entity 1=Singleton 2=Worker 3=FreeWorker 4=ActiveEntities 5=Release 6=Restart 7=NextTerm 8=AnyWorker \
         9=Vacancy"
    );
    let statuses = (0..22).map(|byte| format!("{:?}", Code::from_byte(byte))).collect::<Vec<_>>().join(" ");
    assert_eq!(
        statuses,
        "Done NotHere NoSuchKind Overloaded BadMessage Dropped NoReply ReplyTooLarge BadReply \
         Withdrawn ReplyRefused Cycle UnknownMessage Busy Unsupported BadState StateTooLarge \
         NotDurable Interrupted KeyReused Redirected NoReply"
    );
    assert!((0..21).all(|byte| Code::from_byte(byte) as u8 == byte));
    let load = Load { jobs: 3, workers: 2 };
    let bytes = b"\0\0\0\x03\0\0\0\x02";
    assert_eq!((load.encode(), Load::decode(bytes)), (bytes.into(), Some(load)));
}

#[test]
fn what_a_later_release_adds_is_skipped_or_is_unsupported() {
    let with_field = |number: u8| [BASIC, &[number], b"\0\0\0\x03new\0message"].concat();
    assert_eq!(Head::decode(&with_field(100)), Ok((basic(), &b"message"[..])));
    assert_eq!(Head::decode(&with_field(200)), Err(Unreadable::Unsupported));
    assert_eq!(Head::decode(b"\x01\x0aanything"), Err(Unreadable::Unsupported));

    let response = |number: u8| Response::decode([&[0, number][..], b"\0\0\0\x03new\0reply"].concat().into());
    assert_eq!((response(100).code, &response(100).body[..]), (Code::Done, &b"reply"[..]));
    assert_eq!(response(200).code, Code::NoReply);
}

#[test]
fn the_last_term_matches_its_vector() {
    let head = Head { last_term: Some(9), ..basic() };
    let request = [BASIC, b"\x07\0\0\0\x08\0\0\0\0\0\0\0\x09\0"].concat();
    assert_eq!((head.encode(), Head::decode(&request)), (request.clone(), Ok((head, &[][..]))));
}

#[test]
fn the_fields_for_durable_actors_match_their_vectors() {
    let once = Once {
        number: Some(CallNumber { caller: 1, number: 3, lowest: 2, slot: 4 }),
        is_resent: true,
        key: Some(CallKey { key: [5; 32], message: [6; 16] }),
    };
    let notice = Some(Notice { is_crowd: true });
    let head = Head { once: Some(once.into()), message_id: Some(MessageId(7)), notice, ..basic() };
    let request = [
        BASIC,
        b"\x08\0\0\0\x1c\0\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0\x02\0\0\0\x04",
        b"\x8a\0\0\0\x30",
        &[5; 32],
        &[6; 16],
        b"\x89\0\0\0\0\x0b\0\0\0\x10",
        &[0; 15],
        b"\x07\x8c\0\0\0\x01\x01\0",
    ]
    .concat();
    assert_eq!((head.encode(), Head::decode(&request)), (request.clone(), Ok((head, &[][..]))));
}
