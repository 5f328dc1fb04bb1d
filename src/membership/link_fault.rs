//! The reasons that a member gives in its record for being unable to link to a peer.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::MemberKey;

/// A peer that the record's writer has dialled without success, and the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Unlinked {
    pub member: MemberKey,
    pub cause: LinkFault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LinkFault {
    Secret,
    Silent,
    Closed,
    Name,
    Protocol,
    Stranger,
    Key,
    Expired,
    /// Also stands for any cause that a later version writes and this build does not know.
    #[serde(other)]
    Other,
}

impl fmt::Display for LinkFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Secret => "they have different secrets",
            Self::Silent => "the connection times out, so the port is blocked or the peer is frozen",
            Self::Closed => "the connection is refused, so the port is blocked or nothing listens on it",
            Self::Name => "the advertised name does not resolve",
            Self::Protocol => "the handshake fails; check the port, and both ends' TLS",
            Self::Stranger => "another member or cluster answers at that address",
            Self::Key => {
                "one end's key is not the key in its record; check for a proxy that ends TLS, or a stale view"
            }
            Self::Expired => "a TLS certificate has expired; renew it",
            Self::Other => "the connection breaks; the member's log has the cause at debug level",
        })
    }
}
