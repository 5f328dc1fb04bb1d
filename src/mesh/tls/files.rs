//! Builds rustls configurations from the files in a Secret that cert-manager keeps. Every function here blocks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustls::{
    CertificateError, ClientConfig, RootCertStore, ServerConfig,
    client::{Resumption, WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tower::BoxError;

use super::Configs;
use crate::{kubernetes::provider, mesh::error::is_expiry, text::Escaped};

pub(super) struct Files {
    directory: PathBuf,
    /// The files from which the configurations in use were built.
    contents: Contents,
    /// The last fault that was logged.
    complaint: String,
}

/// Each file's text in PEM.
#[derive(PartialEq)]
struct Contents {
    authorities: String,
    chain: String,
    key: String,
}

impl Files {
    pub fn open(directory: PathBuf, name: &ServerName<'_>) -> Result<(Self, Configs), BoxError> {
        let contents = Contents::read(&directory)?;
        let configs: Configs = contents.configs(name)?;
        Ok((Self { directory, contents, complaint: String::new() }, configs))
    }

    /// New configurations, if the files have changed and can be used. A fault is logged once.
    pub fn renewed(&mut self, name: &ServerName<'_>) -> Option<Configs> {
        let outcome = self.reload(name);
        let complaint: String = outcome.as_ref().err().map(ToString::to_string).unwrap_or_default();
        if !complaint.is_empty() && complaint != self.complaint {
            tracing::warn!(directory = ?self.directory, cause = %Escaped(&complaint), "the TLS files cannot be used; keeping the last ones");
        }
        self.complaint = complaint;
        outcome.ok()?
    }

    fn reload(&mut self, name: &ServerName<'_>) -> Result<Option<Configs>, BoxError> {
        let contents = Contents::read(&self.directory)?;
        if contents == self.contents {
            return Ok(None);
        }
        let configs: Configs = contents.configs(name)?;
        self.contents = contents;
        Ok(Some(configs))
    }
}

impl Contents {
    fn read(directory: &Path) -> Result<Self, String> {
        let read = |file: &str| -> Result<String, String> {
            let bytes: Vec<u8> =
                fs::read(directory.join(file)).map_err(|error| format!("{file}: {error}"))?;
            // Files that were joined with `cat` can have a byte order mark, or no line break, before each part.
            Ok(String::from_utf8_lossy(&bytes).replace("-----BEGIN", "\n-----BEGIN"))
        };
        Ok(Self { authorities: read("ca.crt")?, chain: read("tls.crt")?, key: read("tls.key")? })
    }

    /// The mesh's own handshake proves who may link, so a dialer shows its certificate only to a peer that asks.
    fn configs(&self, name: &ServerName<'_>) -> Result<Configs, BoxError> {
        let chain = certificates("tls.crt", &self.chain)?;
        let mut roots = RootCertStore::empty();
        for (number, authority) in (1..).zip(certificates("ca.crt", &self.authorities)?) {
            roots
                .add(authority)
                .map_err(|error| format!("certificate {number} in ca.crt is damaged: {error}"))?;
        }
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .map_err(|_| "tls.key holds no unencrypted key in PEM")?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
        verifier
            .verify_server_cert(&chain[0], &chain[1..], name, &[], UnixTime::now())
            .map_err(explain_refusal)?;

        let server = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain.clone(), key.clone_key())
            .map_err(|error| format!("tls.key does not go with tls.crt, or is too weak: {error}"))?;
        let mut client = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_webpki_verifier(verifier)
            .with_client_auth_cert(chain, key)?;
        // A resumed session would skip the check of the certificate.
        client.resumption = Resumption::disabled();
        Ok(Configs { client: client.into(), server: server.into() })
    }
}

fn explain_refusal(error: rustls::Error) -> String {
    use CertificateError::*;
    let advice: &str = match &error {
        _ if is_expiry(&error) => return "tls.crt has expired; renew the certificate".into(),
        rustls::Error::InvalidCertificate(cause) => match cause {
            NotValidYet | NotValidYetContext { .. } => "Check this node's clock",
            NotValidForName | NotValidForNameContext { .. } => "The certificate needs the name as a SAN",
            BadEncoding => "tls.crt is damaged",
            Other(_) => "The first certificate in tls.crt has to be of X.509 version 3, and no CA",
            InvalidPurpose | InvalidPurposeContext { .. } => "The certificate has to allow `serverAuth`",
            _ => "ca.crt has to hold the authority that has signed tls.crt, and an RSA key needs 2,048 bits",
        },
        _ => "Issue the certificate anew",
    };
    format!("peers would refuse tls.crt. {advice}. rustls says: {error}")
}

/// The certificates in `pem`. The list is never empty.
fn certificates(file: &str, pem: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<CertificateDer<'static>>, _> =
        CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    match all {
        Ok(all) if all.is_empty() => Err(format!("{file} holds no certificate in PEM")),
        Ok(all) => Ok(all),
        Err(error) => Err(format!("{file} is damaged: {error}")),
    }
}
