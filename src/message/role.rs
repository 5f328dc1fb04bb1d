//! The three ways to run the actors of a kind.

use crate::{Member, text::Escaped};

/// How the actors of a kind are run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Entity,
    Singleton,
    Worker,
}

impl Role {
    const ALL: [Self; 3] = [Self::Entity, Self::Singleton, Self::Worker];

    /// The name in a record.
    pub fn name(self) -> &'static str {
        match self {
            Self::Entity => "entity",
            Self::Singleton => "singleton",
            Self::Worker => "worker",
        }
    }

    /// The number in a store.
    pub fn number(self) -> u8 {
        match self {
            Self::Singleton => 0,
            Self::Entity => 1,
            Self::Worker => 2,
        }
    }

    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|role| u32::from(role.number()) == number)
    }

    /// The words that complete "runs the kind as".
    pub fn noun(self) -> &'static str {
        match self {
            Self::Entity => "entities",
            Self::Singleton => "a singleton",
            Self::Worker => "workers",
        }
    }

    /// The methods that address a kind in this role.
    pub fn methods(self) -> &'static str {
        match self {
            Self::Entity => "`Cluster::entity` or `Hosts::cast_to_active`",
            Self::Singleton => "`Cluster::singleton`",
            Self::Worker => "`Cluster::worker`, `Cluster::worker_on` or `Hosts::call`",
        }
    }

    /// Whether the record of `member` says that the member runs the kind in this role.
    pub fn is_taken_by(self, member: &Member, kind: &str) -> bool {
        member.registrations().iter().any(|it| it.kind == kind && it.role == self.name())
    }

    /// Whether the record of `member` also says that these actors are durable.
    pub fn is_durable_on(self, member: &Member, kind: &str) -> bool {
        member.registrations().iter().any(|it| it.durable && it.kind == kind && it.role == self.name())
    }

    /// The role in which `member` runs the kind, unless the member runs the kind in this role too.
    pub fn other_on(self, member: &Member, kind: &str) -> Option<Self> {
        if self.is_taken_by(member, kind) {
            return None;
        }
        Self::ALL.into_iter().find(|role| role.is_taken_by(member, kind))
    }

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
