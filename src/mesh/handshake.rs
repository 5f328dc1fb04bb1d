//! Encrypts a connection, and has each end say which member it is and prove that it knows the secret.
//!
//! ```text
//! dialer                                          listener
//!   <----- the application's own TLS, if any ----->
//!   <----- TLS 1.3, with both processes' keys ---->
//!   ------ hello --------------------------------->  checks the cluster and its own id
//!   <----- hello ----------------------------------
//!   checks the listener's key against its view
//!   ------ proof --------------------------------->  checks the secret
//!   <----- proof ----------------------------------
//!   checks the secret
//! ```
//!
//! The listener's connector then checks the dialer's key, which may have to wait for the view. In this order, a
//! stranger never gets a proof against which to guess the secret.

use std::{io, sync::Arc, time::Duration};

use aws_lc_rs::hmac;
use bytes::BytesMut;
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    time::timeout,
};

use super::{
    ProcessKey, Socket, Tls,
    error::{LinkError, Refusal},
    key::Session,
    wire,
};
use crate::{codec, membership::PROTOCOL};

/// The largest frame that we buffer for a peer that has not proved who it is.
const FRAME_LIMIT: u32 = 4096;
/// rustls reads 4 KiB at a time. A buffer below rustls saves most of the system calls for a large message.
const READ_BUFFER: usize = 32 * 1024;
/// How long a connection stays open after our refusal. Closing with the peer's bytes unread could reset the
/// connection, and lose the refusal.
const LINGER: Duration = Duration::from_millis(250);
const PROOF_LENGTH: usize = 32;

pub(crate) struct Credentials {
    pub(super) id: String,
    pub(super) cluster: String,
    pub(super) tls: Option<Arc<Tls>>,
    /// The secret and, during a rotation, the previous secret.
    secrets: Vec<hmac::Key>,
    key: ProcessKey,
}

/// The other end of a handshake that has succeeded.
pub(super) struct Peer {
    /// The id that the peer has given.
    pub id: String,
    /// The key that the peer holds.
    pub key: String,
    /// The newest version of the protocol that both ends speak.
    pub version: u32,
    /// The peer wants no link. It has dialled only to say that this member has left its view.
    pub disowns: bool,
}

/// The member that is dialled, as its record describes it.
#[derive(Clone, Copy)]
pub(super) struct Dialled<'a> {
    pub id: &'a str,
    pub key: &'a str,
    /// The member has left our view, and is dialled only to be told so.
    pub is_former: bool,
}

#[derive(Serialize, Deserialize)]
struct Hello {
    /// The newest version that the sender speaks.
    v: u32,
    cluster: String,
    from: String,
    to: String,
    /// The receiver has left the sender's view.
    #[serde(default)]
    disowns: bool,
}

/// A proof names its sender's side, so that a peer cannot send our own proof back.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Side {
    Dialer = b'D',
    Listener = b'L',
}

impl Credentials {
    pub fn new(
        cluster: &str,
        id: &str,
        secrets: &[impl AsRef<[u8]>],
        key: ProcessKey,
        tls: Option<Tls>,
    ) -> Self {
        let secrets =
            secrets.iter().map(|secret| hmac::Key::new(hmac::HMAC_SHA256, secret.as_ref())).collect();
        Self { id: id.into(), cluster: cluster.into(), tls: tls.map(Arc::new), secrets, key }
    }

    /// The dialer's side.
    pub(super) async fn dial(
        &self,
        mut socket: Socket,
        dialled: Dialled<'_>,
    ) -> Result<(Socket, Peer), LinkError> {
        if let Some(tls) = &self.tls {
            socket = tls.connect(socket).await?;
        }
        let buffered = BufReader::with_capacity(READ_BUFFER, socket);
        let Session { mut socket, peer_key, binding } = self.key.connect(Box::new(buffered)).await?;
        self.send_hello(&mut socket, dialled.id, dialled.is_former).await?;
        let peer: Peer = self.read_hello(&mut socket, peer_key).await?;
        if peer.id != dialled.id {
            return Err(refuse(&mut socket, Refusal::OtherMember).await);
        }
        if peer.key != dialled.key {
            return Err(refuse(&mut socket, Refusal::WrongKey).await);
        }
        let proofs: Vec<u8> =
            self.secrets.iter().flat_map(|secret| proof(secret, Side::Dialer, &binding)).collect();
        send(&mut socket, wire::PROOF, &proofs).await?;
        self.read_proof(&mut socket, Side::Listener, &binding).await?;
        Ok((socket, peer))
    }

    /// The listener's side. The caller still has to check that the peer's key goes with the peer's id.
    pub(super) async fn answer(&self, mut socket: Socket) -> Result<(Socket, Peer), LinkError> {
        if let Some(tls) = &self.tls {
            socket = tls.accept(socket).await?;
        }
        let mut buffered = BufReader::with_capacity(READ_BUFFER, socket);
        // Older protocols begin with a frame's length, whose first byte is 0. TLS never begins with 0. The older
        // member logs the refusal's text, which is how its operator learns what to do.
        let is_older: bool = buffered.fill_buf().await?.first() == Some(&0);
        let mut socket: Socket = Box::new(buffered);
        if is_older {
            return Err(refuse(&mut socket, Refusal::OlderProtocol).await);
        }
        let Session { mut socket, peer_key, binding } = self.key.accept(socket).await?;
        let peer: Peer = self.read_hello(&mut socket, peer_key).await?;
        self.send_hello(&mut socket, &peer.id, false).await?;
        let shared: &hmac::Key = self.read_proof(&mut socket, Side::Dialer, &binding).await?;
        send(&mut socket, wire::PROOF, &proof(shared, Side::Listener, &binding)).await?;
        Ok((socket, peer))
    }

    async fn send_hello(&self, socket: &mut Socket, to: &str, disowns: bool) -> io::Result<()> {
        let hello = Hello {
            v: PROTOCOL,
            cluster: self.cluster.clone(),
            from: self.id.clone(),
            to: to.into(),
            disowns,
        };
        send(socket, wire::HELLO, &codec::encode(&hello).map_err(io::Error::other)?).await
    }

    async fn read_hello(&self, socket: &mut Socket, key: String) -> Result<Peer, LinkError> {
        let bytes: Vec<u8> = expect(socket, wire::HELLO).await?;
        let hello: Hello = codec::decode(&bytes).map_err(|_| LinkError::Foreign)?;
        let refusal = if hello.v < PROTOCOL {
            Refusal::OlderProtocol
        } else if hello.cluster != self.cluster {
            Refusal::OtherCluster
        } else if hello.to != self.id || hello.from == self.id {
            Refusal::OtherMember
        } else {
            return Ok(Peer { id: hello.from, key, version: hello.v.min(PROTOCOL), disowns: hello.disowns });
        };
        Err(refuse(socket, refusal).await)
    }

    /// Returns the first of our secrets that the peer has proved.
    async fn read_proof(
        &self,
        socket: &mut Socket,
        side: Side,
        binding: &[u8],
    ) -> Result<&hmac::Key, LinkError> {
        let proofs: Vec<u8> = expect(socket, wire::PROOF).await?;
        let signed: Vec<u8> = statement(side, binding);
        let is_proved = |secret: &&hmac::Key| {
            proofs.chunks(PROOF_LENGTH).any(|proof| hmac::verify(secret, &signed, proof).is_ok())
        };
        match self.secrets.iter().find(is_proved) {
            Some(secret) => Ok(secret),
            None => Err(refuse(socket, Refusal::OtherSecret).await),
        }
    }
}

/// What a proof signs.
fn statement(side: Side, binding: &[u8]) -> Vec<u8> {
    [&[side as u8], binding].concat()
}

fn proof(secret: &hmac::Key, side: Side, binding: &[u8]) -> Vec<u8> {
    hmac::sign(secret, &statement(side, binding)).as_ref().to_vec()
}

pub(super) async fn send(socket: &mut Socket, tag: u8, body: &[u8]) -> io::Result<()> {
    let mut frame = BytesMut::new();
    wire::put_frame(&mut frame, tag, &[body]);
    socket.write_all(&frame).await?;
    socket.flush().await
}

/// Tells the peer why the link is refused, so that both ends can log the reason.
pub(super) async fn refuse(socket: &mut Socket, refusal: Refusal) -> LinkError {
    let body: Vec<u8> = [&[refusal as u8], refusal.to_string().as_bytes()].concat();
    let tell = async {
        send(socket, wire::REFUSE, &body).await?;
        socket.shutdown().await?;
        tokio::io::copy(socket, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, tell).await;
    LinkError::Refused(refusal)
}

/// Reads up to the next frame with the tag `wanted`, and returns its body. Frames that only a later release knows
/// are skipped. The caller's deadline bounds their number.
pub(super) async fn expect(socket: &mut Socket, wanted: u8) -> Result<Vec<u8>, LinkError> {
    loop {
        let length: u32 = socket.read_u32().await?;
        let tag: u8 = socket.read_u8().await?;
        if length > FRAME_LIMIT {
            return Err(LinkError::Foreign);
        }
        let mut body: Vec<u8> = vec![0; length as usize];
        socket.read_exact(&mut body).await?;
        match (tag, body.split_first()) {
            _ if tag == wanted => return Ok(body),
            (wire::REFUSE, Some((code, text))) => {
                let text: String = String::from_utf8_lossy(text).into_owned();
                return Err(LinkError::RefusedByPeer { refusal: Refusal::from_code(*code), text });
            }
            (..=wire::LAST_TAG, _) => return Err(LinkError::Foreign),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests;
