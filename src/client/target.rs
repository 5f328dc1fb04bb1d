//! Whom a message is for, and which member to send it to.

use std::sync::Arc;

use super::{
    failure::Failure,
    roles::{mismatch_in, mismatch_on},
};
use crate::{
    Member, Status, Topology,
    host::MemberContext,
    message::{CallErrorKind::*, Role, protocol::Addressee},
    text::Escaped,
};

/// Finds the holder of a singleton, or says why there is none.
type Locate = dyn Fn() -> Result<Member, String> + Send + Sync;

#[derive(Clone)]
pub(crate) enum Target {
    Identity(String),
    Singleton(Arc<Locate>),
    AnyWorker,
    /// This variant and the next are on the member with this id.
    Worker(String),
    ActiveEntities(String),
}

impl Target {
    pub(super) fn identity(&self) -> Option<&str> {
        if let Self::Identity(identity) = self { Some(identity) } else { None }
    }

    pub(super) fn addressee(&self) -> Addressee {
        match self {
            Self::Identity(_) => Addressee::Entity,
            Self::Singleton(_) => Addressee::Singleton,
            Self::AnyWorker | Self::Worker(_) => Addressee::Worker,
            Self::ActiveEntities(_) => Addressee::ActiveEntities,
        }
    }

    pub(super) fn describe(&self, kind: &str) -> String {
        match self {
            Self::ActiveEntities(_) => format!("the active entities of kind \"{}\"", Escaped(kind)),
            _ => self.addressee().role().describe(kind, self.identity().unwrap_or_default()),
        }
    }

    /// Finds the member to send to. `choose` picks the host for a job that any worker may do.
    pub(super) fn locate(
        &self,
        member: &MemberContext,
        kind: &str,
        choose: impl FnOnce(&Topology) -> Option<Member>,
    ) -> Result<Member, Failure> {
        let topology = member.topology.current();
        let role: Role = self.addressee().role();
        let is_going = |host: &Member| host.id() == member.me && member.shutdown.is_ending();
        let no_host = || {
            let coming = topology
                .members()
                .any(|host| !is_going(host) && host.kinds().iter().any(|hosted| hosted == kind));
            let cause = if coming {
                "every member that hosts the kind is down, aside or leaving"
            } else {
                "no member hosts the kind"
            };
            mismatch_in(&topology, kind, role)
                .unwrap_or_else(|| Failure::new(NoHost, cause).transient(coming))
        };
        let in_role = |host: &Member| mismatch_on(host, kind, role).map_or_else(|| Ok(host.clone()), Err);
        match self {
            Self::Identity(identity) => in_role(topology.owner(kind, identity).ok_or_else(no_host)?),
            Self::AnyWorker => {
                let host: Member = choose(&topology).ok_or_else(no_host)?;
                // While a rolling update changes the kind's role, this host refuses the job, and the search goes on.
                let is_wrong = |host: &Member| role.other_on(host, kind).is_some();
                if is_wrong(&host) && topology.hosts(kind).all(is_wrong) { in_role(&host) } else { Ok(host) }
            }
            Self::Singleton(locate) => locate().map_err(|why| {
                mismatch_in(&topology, kind, role)
                    .unwrap_or_else(|| Failure::new(NoHost, why).transient(true))
            }),
            Self::Worker(id) | Self::ActiveEntities(id) => match topology.member(id) {
                None => Err(Failure::new(NoHost, format_args!("no member has the id \"{}\"", Escaped(id)))),
                Some(host)
                    if (host.status() == Status::Leaving && !topology.is_last_resort(kind, host))
                        || is_going(host) =>
                {
                    Err(Failure::new(NoHost, format_args!("{host} is leaving")))
                }
                Some(host) if !host.may_have_mesh() => {
                    Err(Failure::new(NoHost, format_args!("{host} has no mesh")))
                }
                Some(host) => in_role(host),
            },
        }
    }
}
