//! Makes rustls configurations of the files in a Secret that cert-manager keeps. Every function here blocks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    client::{Resumption, WebPkiServerVerifier, danger::ServerCertVerifier},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tower::BoxError;

use super::Configs;
use crate::{kubernetes::provider, mesh::error::is_expiry, text::Escaped};

pub(super) struct Files {
    directory: PathBuf,
    /// What the configurations in use were made of.
    contents: Contents,
    /// The last fault that was logged.
    complaint: String,
}

/// Each file's text in PEM.
#[derive(PartialEq)]
struct Contents {
    authorities: Vec<u8>,
    chain: Vec<u8>,
    key: Vec<u8>,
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
        let read = |file: &str| -> Result<Vec<u8>, String> {
            let bytes: Vec<u8> =
                fs::read(directory.join(file)).map_err(|error| format!("{file}: {error}"))?;
            Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
        };
        Ok(Self { authorities: read("ca.crt")?, chain: read("tls.crt")?, key: read("tls.key")? })
    }

    /// The mesh's own handshake proves who may link, so a dialer shows its certificate only to a peer that asks.
    fn configs(&self, name: &ServerName<'_>) -> Result<Configs, BoxError> {
        let chain = certificates("tls.crt", &self.chain)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates("ca.crt", &self.authorities)?);
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|_| "tls.key holds no unencrypted key in PEM")?;
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?;
        match verifier.verify_server_cert(&chain[0], &chain[1..], name, &[], UnixTime::now()) {
            Ok(_) => {}
            Err(error) if is_expiry(&error) => {
                return Err("tls.crt has expired; renew the certificate".into());
            }
            Err(error) => {
                let advice = "Its first certificate has to be no CA, and to have the name as a SAN";
                return Err(format!("peers would refuse tls.crt, going by ca.crt: {error}. {advice}").into());
            }
        }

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

/// Never empty.
fn certificates(file: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let all: Result<Vec<CertificateDer<'static>>, _> = CertificateDer::pem_slice_iter(pem).collect();
    all.ok().filter(|all| !all.is_empty()).ok_or_else(|| format!("{file} holds no certificate in PEM"))
}
