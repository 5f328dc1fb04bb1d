use futures::future::try_join;
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

use super::*;

async fn open(dialer: &ProcessKey, listener: &ProcessKey) -> io::Result<(Session, Session)> {
    let (near, far) = duplex(1 << 16);
    tokio::try_join!(dialer.connect(Box::new(near)), listener.accept(Box::new(far)))
}

#[tokio::test]
async fn each_end_learns_the_others_key_and_each_session_has_its_own_binding() {
    let [a, b] = [(); 2].map(|()| ProcessKey::generate().unwrap());
    let (near, far) = open(&a, &b).await.unwrap();
    assert_eq!((&near.peer_key, &far.peer_key), (&b.public, &a.public));
    assert_eq!(near.binding, far.binding);
    assert_ne!(near.binding, open(&a, &b).await.unwrap().0.binding);
}

#[tokio::test]
async fn a_byte_that_is_altered_on_the_way_ends_the_session_and_is_never_read() {
    let [a, b] = [(); 2].map(|()| ProcessKey::generate().unwrap());
    let ((near, mut near_tap), (mut far_tap, far)) = (duplex(1 << 16), duplex(1 << 16));
    let (mut near, mut far) = tokio::select! {
        sessions = try_join(a.connect(Box::new(near)), b.accept(Box::new(far))) => sessions.unwrap(),
        _ = tokio::io::copy_bidirectional(&mut near_tap, &mut far_tap) => unreachable!(),
    };
    near.socket.write_all(b"pay 100").await.unwrap();
    let mut record = Vec::new();
    near_tap.read_buf(&mut record).await.unwrap();
    record[9] ^= 1;
    far_tap.write_all(&record).await.unwrap();
    assert!(far.socket.read_u8().await.unwrap_err().to_string().contains("cannot decrypt"));
}

#[tokio::test]
async fn showing_a_public_key_without_holding_the_private_key_opens_no_session() {
    let [victim, peer] = [(); 2].map(|()| ProcessKey::generate().unwrap());
    let own = Ed25519KeyPair::generate_pkcs8v1(&SystemRandom::new()).unwrap();
    let own = PrivatePkcs8KeyDer::from(own.as_ref().to_vec());
    let signer = provider().key_provider.load_private_key(own.into()).unwrap();
    let shown = BASE64_STANDARD.decode(&victim.public).unwrap();
    let forged = Arc::new(CertifiedKey::new(vec![shown.into()], signer));
    let mut client = ClientConfig::clone(victim.connector.config());
    client.client_auth_cert_resolver = Arc::new(AlwaysResolvesClientRawPublicKeys::new(forged.clone()));
    let mut server = ServerConfig::clone(victim.acceptor.config());
    server.cert_resolver = Arc::new(AlwaysResolvesServerRawPublicKeys::new(forged));
    let forger =
        ProcessKey { connector: Arc::new(client).into(), acceptor: Arc::new(server).into(), ..victim };
    for (dialer, listener) in [(&forger, &peer), (&peer, &forger)] {
        let error = open(dialer, listener).await.err().unwrap();
        assert!(error.to_string().contains("BadSignature"), "{error}");
    }
}
