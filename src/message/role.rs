//! The three ways to run the actors of a kind.

use crate::text::Escaped;

/// How the actors of a kind are run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Entity,
    Singleton,
    Worker,
}

impl Role {
    /// The receiver of a message, for errors.
    pub fn describe(self, kind: &str, identity: &str) -> String {
        let kind = Escaped(kind);
        let identity = Escaped(identity);
        match self {
            Self::Entity => format!("\"{identity}\" of kind \"{kind}\""),
            Self::Singleton => format!("the singleton \"{kind}\""),
            Self::Worker => format!("a worker of kind \"{kind}\""),
        }
    }
}
