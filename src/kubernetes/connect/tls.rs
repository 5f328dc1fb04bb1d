//! TLS towards the API server.
//!
//! kube's `rustls_client_config` cannot be given a crypto provider. It installs a default provider for the whole
//! process, and panics if the build has two providers. So the configuration is put together here.

use std::{fs, sync::Arc};

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::{Config, client::ConfigExt, config::Cluster};
use rustls::{
    ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;
use secrecy::ExposeSecret;
use tower::BoxError;

use super::filled;

/// The application's crypto provider if the application has installed a provider, and otherwise rustls's default.
/// This function installs nothing.
pub fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| aws_lc_rs::default_provider().into())
}

/// Decodes a field that a kubeconfig gives inline or as a file.
fn pem<T>(
    field: &str,
    inline: &Option<String>,
    file: &Option<String>,
    decode: impl Fn(&[u8]) -> Result<T, rustls::pki_types::pem::Error>,
) -> Result<Option<T>, BoxError> {
    let bytes = match (filled(inline), filled(file)) {
        (Some(text), _) => BASE64_STANDARD
            .decode(text.replace(['\r', '\n'], ""))
            .map_err(|error| format!("{field}-data: {error}"))?,
        (None, Some(path)) => fs::read(path).map_err(|error| format!("{field} {path:?}: {error}"))?,
        (None, None) => return Ok(None),
    };
    Ok(Some(decode(&bytes).map_err(|error| format!("{field} is not in PEM: {error}"))?))
}

pub(super) fn roots(cluster: &Cluster) -> Result<Option<Vec<Vec<u8>>>, BoxError> {
    pem("certificate-authority", &cluster.certificate_authority_data, &cluster.certificate_authority, |pem| {
        CertificateDer::pem_slice_iter(pem).map(|root| Ok(root?.to_vec())).collect()
    })
}

pub(super) fn config(config: &Config) -> Result<ClientConfig, BoxError> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = match &config.root_cert {
        _ if config.accept_invalid_certs => {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(Unverified))
        }
        Some(certificates) => {
            let mut roots = RootCertStore::empty();
            let (usable, _) = roots.add_parsable_certificates(certificates.iter().map(|der| der[..].into()));
            if usable == 0 {
                return Err("certificate-authority holds no usable certificate in PEM".into());
            }
            builder.with_root_certificates(roots)
        }
        None if config.cluster_url.scheme_str() == Some("http") => {
            builder.with_root_certificates(RootCertStore::empty())
        }
        None => builder.with_platform_verifier()?,
    };
    let user = &config.auth_info;
    let chain = pem("client-certificate", &user.client_certificate_data, &user.client_certificate, |pem| {
        CertificateDer::pem_slice_iter(pem).collect()
    })?;
    let Some(chain) = chain else { return Ok(builder.with_no_client_auth()) };
    let key = user.client_key_data.as_ref().map(|key| key.expose_secret().to_owned());
    let key = pem("client-key", &key, &user.client_key, PrivateKeyDer::from_pem_slice)?;
    let key = key.ok_or("the kubeconfig has a client-certificate and no client-key")?;
    Ok(builder.with_client_auth_cert(chain, key).map_err(|error| format!("client-certificate: {error}"))?)
}

/// The TLS configuration for a credential plugin that gives a client certificate. Only kube can get at that
/// certificate, and kube needs a default provider, so in this case a provider is installed.
pub(super) fn with_certificate_of_plugin(config: &Config) -> Result<ClientConfig, BoxError> {
    let _ = Arc::unwrap_or_clone(provider()).install_default();
    Ok(config.rustls_client_config()?)
}

/// Accepts every server certificate, for `insecure-skip-tls-verify`.
#[derive(Debug)]
struct Unverified;

type Verdict = Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for Unverified {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Verdict {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(&self, _: &[u8], _: &CertificateDer<'_>, _: &DigitallySignedStruct) -> Verdict {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
