//! Each end proves that it knows the secret, and says which member it is and which it wants.

use std::io;

use aws_lc_rs::{hmac, rand::SystemRandom};
use bytes::BytesMut;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Socket, Tls, wire};
use crate::{codec, membership::PROTOCOL, text::Escaped};

/// All that an unproved peer can make us hold.
const FRAME_LIMIT: u32 = 4096;

pub(crate) struct Credentials {
    pub(super) id: String,
    pub(super) cluster: String,
    version: u32,
    /// The secret, and during a rotation the one before.
    keys: Vec<hmac::Key>,
    tls: Option<Tls>,
}

/// The other end, as its hello describes it.
pub(super) struct Peer {
    pub id: String,
    /// The newest version that both ends speak.
    pub version: u32,
}

/// The first byte of a refusal, and the words that follow it.
#[derive(Clone, Copy)]
pub(super) struct Refusal(u8, &'static str);

const OTHER_MEMBER: Refusal = Refusal(0, "another member has that address now");
const OTHER_CLUSTER: Refusal = Refusal(0, "that address belongs to another cluster");
const OTHER_VERSION: Refusal = Refusal(0, "the two share no version of the protocol");
const OTHER_SECRET: Refusal = Refusal(0, "the two have different secrets; give every member the same cookie");
pub(super) const ALREADY_LINKED: Refusal = Refusal(1, "the two are linked already");
pub(super) const CLOSING: Refusal = Refusal(1, "this end is leaving");
pub(super) const NO_MEMBER: Refusal = Refusal(2, "the other end has left the cluster");

#[derive(Serialize, Deserialize)]
struct Hello {
    /// The newest version that the sender speaks. Both then use the lower of the two.
    v: u32,
    cluster: String,
    from: String,
    to: String,
    nonce: [u8; 16],
}

impl Credentials {
    pub fn new(cluster: &str, id: &str, secrets: &[impl AsRef<[u8]>], tls: Option<Tls>) -> Self {
        let keys = secrets.iter().map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref())).collect();
        Self { id: id.into(), cluster: cluster.into(), version: PROTOCOL, keys, tls }
    }

    pub(super) fn secrets(&self) -> usize {
        self.keys.len()
    }

    /// Returns the peer, once it has proved a secret. `expected` is whom we dialled, if we did, and
    /// which secret to offer.
    pub(super) async fn introduce(
        &self,
        socket: Socket,
        expected: Option<(&str, usize)>,
    ) -> io::Result<(Socket, Peer)> {
        let (mut socket, binding) = match &self.tls {
            Some(tls) => tls.secure(socket, expected.is_some()).await?,
            None => (socket, [0; 32]),
        };
        let peer = match expected {
            Some((peer, secret)) => self.as_dialer(&mut socket, peer, secret, &binding).await?,
            None => self.as_listener(&mut socket, &binding).await?,
        };
        Ok((socket, peer))
    }

    async fn as_dialer(
        &self,
        socket: &mut Socket,
        peer: &str,
        secret: usize,
        binding: &[u8; 32],
    ) -> io::Result<Peer> {
        let ours = self.greet(socket, peer).await?;
        let (theirs, from) = self.hear(socket).await?;
        if from.id != peer {
            return Err(refuse(socket, OTHER_MEMBER).await);
        }
        let statement = |role: u8| statement(role, binding, &ours, &theirs);
        send(socket, wire::PROOF, hmac::sign(&self.keys[secret], &statement(b'D')).as_ref()).await?;
        self.verify(socket, &statement(b'L')).await.map(|_| from)
    }

    /// The listener proves itself last, so that a stranger gets nothing to guess the secret against.
    async fn as_listener(&self, socket: &mut Socket, binding: &[u8; 32]) -> io::Result<Peer> {
        let (theirs, from) = self.hear(socket).await?;
        let ours = self.greet(socket, &from.id).await?;
        let statement = |role: u8| statement(role, binding, &theirs, &ours);
        let secret = self.verify(socket, &statement(b'D')).await?;
        send(socket, wire::PROOF, hmac::sign(&self.keys[secret], &statement(b'L')).as_ref()).await?;
        Ok(from)
    }

    async fn greet(&self, socket: &mut Socket, to: &str) -> io::Result<Vec<u8>> {
        let nonce = aws_lc_rs::rand::generate(&SystemRandom::new())
            .map_err(|_| io::Error::other("no random numbers"))?;
        let (cluster, from) = (self.cluster.clone(), self.id.clone());
        let hello = Hello { v: self.version, cluster, from, to: to.into(), nonce: nonce.expose() };
        let bytes = codec::encode(&hello).map_err(io::Error::other)?;
        send(socket, wire::HELLO, &bytes).await?;
        Ok(bytes)
    }

    async fn hear(&self, socket: &mut Socket) -> io::Result<(Vec<u8>, Peer)> {
        let bytes = expect(socket, wire::HELLO).await?;
        let why = match codec::decode::<Hello>(&bytes).map_err(|_| foreign())? {
            hello if hello.v < PROTOCOL => OTHER_VERSION,
            hello if hello.cluster != self.cluster => OTHER_CLUSTER,
            hello if hello.to != self.id || hello.from == self.id => OTHER_MEMBER,
            hello => {
                return Ok((bytes, Peer { id: hello.from, version: hello.v.min(self.version) }));
            }
        };
        Err(refuse(socket, why).await)
    }

    /// Returns which secret the peer has proved.
    async fn verify(&self, socket: &mut Socket, statement: &[u8]) -> io::Result<usize> {
        let proof = expect(socket, wire::PROOF).await?;
        match self.keys.iter().position(|key| hmac::verify(key, statement, &proof).is_ok()) {
            Some(secret) => Ok(secret),
            None => Err(refuse(socket, OTHER_SECRET).await),
        }
    }
}

/// What a proof signs.
fn statement(role: u8, binding: &[u8; 32], dialer: &[u8], listener: &[u8]) -> Vec<u8> {
    [&[role], &binding[..], &(dialer.len() as u32).to_be_bytes(), dialer, listener].concat()
}

fn foreign() -> io::Error {
    wire::invalid(
        "the peer does not speak this protocol; check its port, and that all members or none use TLS",
    )
}

pub(super) async fn send(socket: &mut Socket, tag: u8, body: &[u8]) -> io::Result<()> {
    let mut frame = BytesMut::new();
    wire::put_frame(&mut frame, tag, &[body]);
    socket.write_all(&frame).await?;
    socket.flush().await
}

/// Tells the peer why, so that both logs can say it.
pub(super) async fn refuse(socket: &mut Socket, Refusal(code, why): Refusal) -> io::Error {
    let _ = send(socket, wire::REFUSE, &[&[code], why.as_bytes()].concat()).await;
    io::Error::new(if code == 0 { io::ErrorKind::PermissionDenied } else { io::ErrorKind::Other }, why)
}

/// Reads a proved peer's verdict on the link. `NotFound` means that its view has lost this member.
pub(super) async fn accepted(socket: &mut Socket) -> io::Result<()> {
    expect(socket, wire::ACCEPT).await.map(drop)
}

/// Reads one frame, and not a byte more.
async fn expect(socket: &mut Socket, wanted: u8) -> io::Result<Vec<u8>> {
    let (length, tag) = (socket.read_u32().await?, socket.read_u8().await?);
    if length > FRAME_LIMIT || (tag != wanted && tag != wire::REFUSE) {
        return Err(foreign());
    }
    let mut body: Vec<u8> = vec![0; length as usize];
    socket.read_exact(&mut body).await?;
    if tag == wanted {
        return Ok(body);
    }
    let (code, why) = body.split_first().ok_or_else(foreign)?;
    let kind = match *code {
        0 => io::ErrorKind::PermissionDenied,
        2 if wanted == wire::ACCEPT => io::ErrorKind::NotFound,
        _ => io::ErrorKind::Other,
    };
    Err(io::Error::new(kind, format!("the peer refused: {}", Escaped(&String::from_utf8_lossy(why)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn meet(dialer: Credentials, expected: &str, listener: Credentials) -> Result<String, String> {
        let (near, far) = tokio::io::duplex(4096);
        let (dialled, heard) = tokio::join!(
            dialer.introduce(Box::new(near), Some((expected, 0))),
            listener.introduce(Box::new(far), None)
        );
        assert_eq!(dialled.is_ok(), heard.is_ok());
        dialled.map(|_| heard.unwrap().1.id).map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn both_ends_keep_the_lower_of_their_versions() {
        let member = |id, version| Credentials { version, ..Credentials::new("shop", id, &["s"], None) };
        for (dialer, listener, agreed) in [(3, 3, 3), (7, 3, 3), (3, 7, 3)] {
            let (a, b, (near, far)) = (member("a", dialer), member("b", listener), tokio::io::duplex(4096));
            let ends = tokio::try_join!(
                a.introduce(Box::new(near), Some(("b", 0))),
                b.introduce(Box::new(far), None)
            );
            assert_eq!(ends.map(|(a, b)| [a.1.version, b.1.version]).unwrap(), [agreed; 2]);
        }
        assert!(meet(member("a", 0), "b", member("b", 7)).await.unwrap_err().contains("share no version"));
    }

    #[tokio::test]
    async fn only_the_expected_member_of_the_same_cluster_with_the_same_secret_is_linked() {
        let member = |cluster, id, secret: &str| Credentials::new(cluster, id, &[secret], None);
        let dial = |listener| meet(member("shop", "a", "s"), "b", listener);
        assert_eq!(dial(member("shop", "b", "s")).await.unwrap(), "a");
        assert!(dial(member("shop", "c", "s")).await.unwrap_err().contains("another member"));
        assert!(dial(member("bank", "b", "s")).await.unwrap_err().contains("another cluster"));
        assert!(dial(member("shop", "b", "t")).await.unwrap_err().contains("different secrets"));
    }
}
