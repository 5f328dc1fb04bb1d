//! Finds out from the members' records that a call addresses a kind in the wrong role, and says what to call instead.

use super::failure::Failure;
use crate::{
    Member, Topology,
    message::{CallErrorKind::NoHost, Role},
};

/// The failure of a call for the role `wanted`, if `host` runs the kind only in another role.
pub(super) fn mismatch_on(host: &Member, kind: &str, wanted: Role) -> Option<Failure> {
    let actual: Role = wanted.other_on(host, kind)?;
    Some(Failure::new(
        NoHost,
        format_args!(
            "{host} has no factory for it, because that member runs the kind as {}, not as {}. Use {}",
            actual.noun(),
            wanted.noun(),
            actual.methods()
        ),
    ))
}

/// The same, if no member at all runs the kind in the role `wanted`, and some member runs it in another role.
pub(super) fn mismatch_in(topology: &Topology, kind: &str, wanted: Role) -> Option<Failure> {
    if topology.members().any(|member| wanted.is_taken_by(member, kind)) {
        return None;
    }
    topology.members().find_map(|member| mismatch_on(member, kind, wanted))
}
