//! Why a link could not be made, and the refusals that tell the other end why.

use std::io;

use rustls::{AlertDescription, CertificateError};

use super::DialError;
use crate::{membership::link_fault::LinkFault, text::Escaped};

/// Why one end refuses a link. The number is the first byte of the refusal's frame, and the text follows.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Refusal {
    #[error(
        "the two speak different protocols, and can never link. Deploy this change with the `Recreate` strategy"
    )]
    OlderProtocol = 0,
    #[error("another member has that address now")]
    OtherMember = 1,
    #[error("that address belongs to another cluster")]
    OtherCluster = 2,
    #[error("the two have different secrets; give every member the same cookie")]
    OtherSecret = 3,
    #[error("the key that was shown is not the key in that member's record")]
    WrongKey = 4,
    #[error("the listener's view has no record of the dialer; check that both watch the same namespaces")]
    UnknownMember = 5,
    #[error("the other end has left the cluster")]
    FormerMember = 6,
    #[error("the two are linked already")]
    AlreadyLinked = 7,
    #[error("this end is leaving")]
    Closing = 8,
}

impl Refusal {
    /// `None` for a refusal that only a later release knows.
    pub fn from_code(code: u8) -> Option<Self> {
        use Refusal::*;
        let faults = [OlderProtocol, OtherMember, OtherCluster, OtherSecret, WrongKey, UnknownMember];
        faults.into_iter().chain([FormerMember, AlreadyLinked, Closing]).nth(code.into())
    }

    fn fault(self) -> LinkFault {
        match self {
            Self::OlderProtocol => LinkFault::Protocol,
            Self::OtherMember | Self::OtherCluster => LinkFault::Stranger,
            Self::OtherSecret => LinkFault::Secret,
            Self::WrongKey | Self::UnknownMember => LinkFault::Key,
            Self::FormerMember | Self::AlreadyLinked | Self::Closing => LinkFault::Other,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LinkError {
    /// This end has refused.
    #[error(transparent)]
    Refused(Refusal),
    #[error("the peer refused: {}", Escaped(.text))]
    RefusedByPeer { refusal: Option<Refusal>, text: String },
    #[error("its record names no key")]
    NoKey,
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error("a TLS certificate has expired, so renew the certificate: {0}")]
    Expired(rustls::Error),
    #[error("the peer's TLS certificate is refused: {0}")]
    Certificate(rustls::Error),
    #[error("TLS fails: {0}. Check the port, and that all members or none have `tls` or `tls_files`")]
    Tls(rustls::Error),
    #[error("the peer does not speak this protocol; check its port")]
    Foreign,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        match error.downcast::<rustls::Error>() {
            Ok(error) if is_expiry(&error) => Self::Expired(error),
            Ok(error @ rustls::Error::InvalidCertificate(_)) => Self::Certificate(error),
            Ok(error) => Self::Tls(error),
            Err(error) => Self::Io(error),
        }
    }
}

/// Whether one end has found that a certificate of the other end has expired.
pub(super) fn is_expiry(error: &rustls::Error) -> bool {
    matches!(
        error,
        rustls::Error::InvalidCertificate(
            CertificateError::Expired | CertificateError::ExpiredContext { .. }
        ) | rustls::Error::AlertReceived(AlertDescription::CertificateExpired)
    )
}

impl LinkError {
    /// The cause, as this member's record may state it.
    pub fn fault(&self) -> LinkFault {
        use io::ErrorKind::*;
        match self {
            Self::Refused(refusal) => refusal.fault(),
            Self::RefusedByPeer { refusal, .. } => refusal.map_or(LinkFault::Other, Refusal::fault),
            Self::NoKey => LinkFault::Key,
            Self::Dial(DialError::Name(_)) => LinkFault::Name,
            Self::Expired(_) => LinkFault::Expired,
            Self::Certificate(_) | Self::Tls(_) | Self::Foreign => LinkFault::Protocol,
            Self::Io(error) | Self::Dial(DialError::Connect(error)) => match error.kind() {
                TimedOut => LinkFault::Silent,
                ConnectionRefused | PermissionDenied | HostUnreachable | NetworkUnreachable => {
                    LinkFault::Closed
                }
                _ => LinkFault::Other,
            },
        }
    }

    /// Whether only an operator can fix the cause. Any other cause shows as `Unreachable` if it lasts.
    pub fn needs_operator(&self) -> bool {
        match self {
            Self::RefusedByPeer { refusal: None, .. } => true,
            Self::Io(error) | Self::Dial(DialError::Connect(error)) => {
                error.kind() == io::ErrorKind::PermissionDenied
            }
            _ => self.fault() != LinkFault::Other,
        }
    }
}
