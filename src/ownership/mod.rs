//! Whether this member may run an identity or a singleton now. `docs/guarantees.md` gives the argument.

mod actor;
mod aside;
mod blind_spot;
mod claim;
mod claims;
mod clearance;
mod control;
mod departed;
mod effects;
mod handle;
mod lease;
mod machine;
mod metronome;
mod older;
mod outputs;
mod peer;
mod peers;
mod permit;
mod pinger;
mod run;
mod selection;
mod sighting;
mod staleness;
mod takeover;
mod telemetry;
mod timing;
mod token;
mod witness;

#[cfg(test)]
mod simulation;

pub(crate) use actor::{OwnershipActor, Wiring};
pub(crate) use handle::OwnershipHandle;
pub(crate) use permit::{Host, Permit};
pub(crate) use run::first_standing;
pub(crate) use timing::Timing;

/// Whether a member would act on these bytes as a control message.
#[cfg(all(test, feature = "local"))]
pub(crate) fn is_control_message(bytes: &[u8]) -> bool {
    crate::codec::decode::<control::Control>(bytes).is_ok()
}
