//! Recognizes a request that an admission webhook or an admission policy has stopped.
//!
//! Only the API server's message shows this. A webhook may choose any HTTP status and any `reason`, and no other field
//! of the answer names the webhook. So this file reads the message, and the rest of the crate uses the resulting type.

use crate::text::Escaped;

/// What admission control has done to a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Admission<'a> {
    /// This library's own policy, which lets a member write only on its own pod, has denied the request.
    DeniedByOwnPolicy,
    /// The webhook or the policy with this description has denied the request.
    DeniedBy(&'a str),
    WebhookUnreachable,
}

impl<'a> Admission<'a> {
    /// `None` if the API server's `message` is not about admission control.
    pub fn of(message: &'a str) -> Option<Self> {
        if message.contains("ValidatingAdmissionPolicy 'ractor") {
            Some(Self::DeniedByOwnPolicy)
        } else if let Some(denier) = denier(message) {
            Some(Self::DeniedBy(denier))
        } else {
            message.contains("failed calling webhook").then_some(Self::WebhookUnreachable)
        }
    }

    pub fn is_denial(self) -> bool {
        self != Self::WebhookUnreachable
    }

    pub fn advice(self) -> String {
        match self {
            Self::DeniedByOwnPolicy => {
                "An admission rule forbids this write: check that POD_NAME is this pod's own name".into()
            }
            Self::DeniedBy(denier) => {
                format!("Denied by the {}: have it allow this member's writes", Escaped(denier))
            }
            Self::WebhookUnreachable => {
                "An admission webhook does not answer: mend it, or have it leave out this namespace".into()
            }
        }
    }
}

fn denier(message: &str) -> Option<&str> {
    let start =
        message.find("admission webhook \"").or_else(|| message.find("ValidatingAdmissionPolicy '"))?;
    Some(message[start..].split_once(" denied ")?.0)
}
