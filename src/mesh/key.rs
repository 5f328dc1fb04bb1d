//! The key that a process makes when it starts, and the TLS sessions that the key opens.
//!
//! Both ends show a raw public key (RFC 7250) in place of a certificate. TLS proves only that the peer holds the
//! key that the peer shows. The handshake then compares that key with the key in the peer's record.

use std::{io, net::Ipv4Addr, sync::Arc};

use aws_lc_rs::{rand::SystemRandom, signature::Ed25519KeyPair};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{
    ClientConfig, ConnectionCommon, DigitallySignedStruct, DistinguishedName, PeerIncompatible, ServerConfig,
    SignatureScheme,
    client::{
        AlwaysResolvesClientRawPublicKeys, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime},
    server::{
        AlwaysResolvesServerRawPublicKeys,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tower::BoxError;

use super::{Socket, lanes::PART_SIZE};
use crate::{Error, kubernetes::provider};

const EXPORTER_LABEL: &[u8] = b"EXPORTER-ractor-kube";
/// How many bytes rustls encrypts for one system call. Its default would split each of a link's larger writes.
const SEND_BUFFER: Option<usize> = Some(2 * PART_SIZE);

/// The private half never leaves the process's memory.
pub(crate) struct ProcessKey {
    /// The public key, in the form that the record has.
    pub public: String,
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

/// An encrypted connection whose other end is not yet known to be a member.
pub(super) struct Session {
    pub socket: Socket,
    /// The key that the other end holds, as a record would name the key.
    pub peer_key: String,
    /// Bytes that only the two ends know. A proof of the secret signs these bytes, and so is of no use elsewhere.
    pub binding: [u8; 32],
}

impl ProcessKey {
    pub fn generate() -> Result<Self, Error> {
        Self::try_generate().map_err(|cause| {
            Error::config(format!(
                "cannot make the mesh's key: {cause}. rustls's provider has to support TLS 1.3 and Ed25519"
            ))
        })
    }

    fn try_generate() -> Result<Self, BoxError> {
        let provider = provider();
        let document = Ed25519KeyPair::generate_pkcs8v1(&SystemRandom::new())?;
        let private = PrivatePkcs8KeyDer::from(document.as_ref().to_vec());
        let signer = provider.key_provider.load_private_key(private.into())?;
        let public: Vec<u8> = signer.public_key().ok_or("the provider gives no public key")?.to_vec();
        let key = Arc::new(CertifiedKey::new(vec![public.clone().into()], signer));
        let verifier = Arc::new(AnyRawKey(provider.signature_verification_algorithms));

        // Sessions are never resumed, so each handshake proves both keys anew.
        let mut client = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(key.clone())));
        client.resumption = Resumption::disabled();
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key)));
        server.send_tls13_tickets = 0;
        Ok(Self {
            public: BASE64_STANDARD.encode(public),
            connector: Arc::new(client).into(),
            acceptor: Arc::new(server).into(),
        })
    }

    pub(super) async fn connect(&self, socket: Socket) -> io::Result<Session> {
        // rustls needs a name for the server. An address is never sent, and nothing checks it.
        let name = ServerName::from(Ipv4Addr::UNSPECIFIED);
        let stream = self.connector.connect_with(name, socket, |it| it.set_buffer_limit(SEND_BUFFER)).await?;
        let (peer_key, binding) = peer_key_and_binding(stream.get_ref().1)?;
        Ok(Session { socket: Box::new(stream), peer_key, binding })
    }

    pub(super) async fn accept(&self, socket: Socket) -> io::Result<Session> {
        let stream = self.acceptor.accept_with(socket, |it| it.set_buffer_limit(SEND_BUFFER)).await?;
        let (peer_key, binding) = peer_key_and_binding(stream.get_ref().1)?;
        Ok(Session { socket: Box::new(stream), peer_key, binding })
    }
}

fn peer_key_and_binding<Side>(connection: &ConnectionCommon<Side>) -> io::Result<(String, [u8; 32])> {
    let Some([key]) = connection.peer_certificates() else {
        return Err(io::Error::other(rustls::Error::NoCertificatesPresented));
    };
    let binding =
        connection.export_keying_material([0; 32], EXPORTER_LABEL, None).map_err(io::Error::other)?;
    Ok((BASE64_STANDARD.encode(key), binding))
}

/// Accepts any raw public key whose holder has signed the TLS handshake.
#[derive(Debug)]
struct AnyRawKey(WebPkiSupportedAlgorithms);

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for AnyRawKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        Err(PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls13_signature_with_raw_key(message, &key.as_ref().into(), signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

/// A listener checks a dialer in the same way as a dialer checks a listener.
impl ClientCertVerifier for AnyRawKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Verified<ClientCertVerified> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        ServerCertVerifier::verify_tls12_signature(self, message, key, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        key: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        ServerCertVerifier::verify_tls13_signature(self, message, key, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ServerCertVerifier::supported_verify_schemes(self)
    }

    fn requires_raw_public_keys(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests;
