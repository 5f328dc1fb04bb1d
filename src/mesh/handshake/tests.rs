use super::*;
use crate::membership::link_fault::LinkFault;

fn member(cluster: &str, id: &str, secrets: &[&str]) -> Credentials {
    Credentials::new(cluster, id, secrets, ProcessKey::generate().unwrap(), None)
}

fn sockets() -> (Socket, Socket) {
    let (near, far) = tokio::io::duplex(1 << 16);
    (Box::new(near), Box::new(far))
}

/// Dials the member `b`, whose record names `key`. Gives the dialer's id as the listener has learned it.
async fn meet(dialer: &Credentials, key: &str, listener: &Credentials) -> Result<String, LinkFault> {
    let (near, far) = sockets();
    match tokio::join!(dialer.dial(near, Dialled { id: "b", key, is_former: false }), listener.answer(far)) {
        (Ok(_), Ok((_, peer))) => {
            assert_eq!(peer.key, dialer.key.public);
            Ok(peer.id)
        }
        (Err(ours), Err(theirs)) => {
            assert_eq!(ours.fault(), theirs.fault(), "both ends know the cause");
            Err(ours.fault())
        }
        _ => panic!("only one end has a link"),
    }
}

#[test]
fn a_hello_matches_its_vector() {
    let vector = b"\xbf\x61v\x03\x67cluster\x64shop\x64from\x61a\x62to\x61b\x67disowns\xf5\xff";
    let hello = Hello { v: 3, cluster: "shop".into(), from: "a".into(), to: "b".into(), disowns: true };
    assert_eq!(crate::codec::encode(&hello).unwrap(), vector);
    assert_eq!(crate::codec::encode(&crate::codec::decode::<Hello>(vector).unwrap()).unwrap(), vector);
}

#[test]
fn proofs_and_refusals_match_their_vectors() {
    let proof = proof(&hmac::Key::new(hmac::HMAC_SHA256, b"secret"), Side::Dialer, &[7; 32]);
    assert_eq!(
        String::from_iter(proof.iter().map(|byte| format!("{byte:02x}"))),
        "bec9d4d9ec57bf255b9d275c2b1e72d186a4164a5ddc4199192dd8fb0b121d66"
    );
    let refusals = (0..10).filter_map(Refusal::from_code).map(|it| format!("{}={it:?}", it as u8));
    assert_eq!(
        refusals.collect::<Vec<_>>().join(" "),
        "0=OlderProtocol 1=OtherMember 2=OtherCluster 3=OtherSecret 4=WrongKey 5=UnknownMember \
         6=FormerMember 7=AlreadyLinked 8=Closing"
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_expected_member_with_its_own_key_and_a_common_secret_is_linked() {
    let a = member("shop", "a", &["new", "old"]);
    let dial = async |listener: Credentials| meet(&a, &listener.key.public, &listener).await;
    for secrets in [&["new"][..], &["old"], &["newer", "new"]] {
        assert_eq!(dial(member("shop", "b", secrets)).await.as_deref(), Ok("a"));
    }
    assert_eq!(dial(member("shop", "c", &["new"])).await, Err(LinkFault::Stranger));
    assert_eq!(dial(member("bank", "b", &["new"])).await, Err(LinkFault::Stranger));
    assert_eq!(dial(member("shop", "b", &["other"])).await, Err(LinkFault::Secret));
    let [b, impostor] = [(); 2].map(|()| member("shop", "b", &["new"]));
    assert_eq!(meet(&a, &b.key.public, &impostor).await, Err(LinkFault::Key));
}

/// Opens a session with `listener` as the member `a`, sends `frames`, and gives the listener's outcome.
async fn send_raw(
    listener: &Credentials,
    frames: impl FnOnce(&[u8]) -> Vec<(u8, Vec<u8>)>,
) -> Result<Peer, LinkError> {
    let (near, far) = sockets();
    let dial = async {
        let mut session = ProcessKey::generate().unwrap().connect(near).await.unwrap();
        for (tag, body) in frames(&session.binding) {
            let _ = send(&mut session.socket, tag, &body).await;
        }
        let _ = session.socket.shutdown().await;
        session
    };
    tokio::join!(dial, listener.answer(far)).1.map(|(_, peer)| peer)
}

fn later_hello() -> (u8, Vec<u8>) {
    let hello = serde_json::json!({"v": 9, "cluster": "shop", "from": "a", "to": "b", "added": [1, 2]});
    (wire::HELLO, codec::encode(&hello).unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_later_release_with_a_frame_and_a_field_of_its_own_is_linked() {
    let b = member("shop", "b", &["s"]);
    let frames = |binding: &[u8]| {
        vec![later_hello(), (200, b"new".into()), (wire::PROOF, proof(&b.secrets[0], Side::Dialer, binding))]
    };
    assert_eq!(send_raw(&b, frames).await.unwrap().version, PROTOCOL);
}

#[tokio::test(start_paused = true)]
async fn a_proof_from_another_session_or_for_the_other_side_is_refused() {
    let b = member("shop", "b", &["s"]);
    for is_replayed in [true, false] {
        let frames = |binding: &[u8]| {
            let (side, binding) =
                if is_replayed { (Side::Dialer, &[7; 32][..]) } else { (Side::Listener, binding) };
            vec![later_hello(), (wire::PROOF, proof(&b.secrets[0], side, binding))]
        };
        assert_eq!(send_raw(&b, frames).await.err().unwrap().fault(), LinkFault::Secret);
    }
}

#[tokio::test(start_paused = true)]
async fn damaged_handshake_frames_never_link_without_the_secret() {
    let (b, mut random) = (member("shop", "b", &["s"]), fastrand::Rng::with_seed(3));
    let mut faults = Vec::new();
    for _ in 0..200 {
        let mut frames =
            vec![later_hello(), (wire::PROOF, vec![0; random.usize(..70)]), (wire::REFUSE, vec![6])];
        let (tag, body) = &mut frames[random.usize(..3)];
        match random.u8(..3) {
            0 => *tag = random.u8(..20),
            1 => body.truncate(random.usize(..=body.len())),
            _ => body
                .iter_mut()
                .for_each(|byte| *byte = if random.u8(..20) == 0 { random.u8(..) } else { *byte }),
        }
        faults.push(send_raw(&b, |_| frames).await.err().unwrap().fault());
    }
    assert!(
        [LinkFault::Secret, LinkFault::Protocol].iter().all(|fault| faults.contains(fault)),
        "{faults:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_hello_of_an_older_protocol_is_refused_inside_tls_too() {
    let b = member("shop", "b", &["s"]);
    let hello =
        Hello { v: PROTOCOL - 1, cluster: "shop".into(), from: "a".into(), to: "b".into(), disowns: false };
    let frames = |binding: &[u8]| {
        vec![
            (wire::HELLO, codec::encode(&hello).unwrap()),
            (wire::PROOF, proof(&b.secrets[0], Side::Dialer, binding)),
        ]
    };
    assert!(matches!(send_raw(&b, frames).await, Err(LinkError::Refused(Refusal::OlderProtocol))));
}

#[tokio::test(start_paused = true)]
async fn a_plaintext_hello_is_told_to_recreate() {
    let (b, (mut near, far)) = (member("shop", "b", &["s"]), sockets());
    send(&mut near, wire::HELLO, b"\x85\xa1v\x02").await.unwrap();
    let (told, answered) = tokio::join!(expect(&mut near, wire::HELLO), b.answer(far));
    assert!(told.unwrap_err().to_string().contains("`Recreate`"));
    assert!(matches!(answered, Err(LinkError::Refused(Refusal::OlderProtocol))));
}
