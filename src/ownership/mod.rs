//! Decides whether this member may run an identity or a singleton now.
//!
//! The aim is that two members never run the same identity at once. Members that can talk to each other hand
//! identities over by exchanging *claims*. A member that cannot be asked is waited out: its actors run only under a
//! short *lease*, and the other members can find out that this lease has ended. `docs/architecture.md` gives the
//! argument for safety.
//!
//! `machine.rs` makes every decision, with no I/O and no clock. `actor.rs` feeds the machine, and `outputs.rs`
//! carries out the decisions. In the comments of this folder, "we" is this member and a *peer* is another member.
//! Times are for the default settings.
//!
//! # Members and their records
//!
//! - **View**: the members that we know of from listing and watching the pods. Two members' views can differ.
//! - **Member key**: the hash of a member's id, which stands for the member in records and messages.
//! - **Host**: a member that can run a given kind of entity. A **front end** has no entities and no singletons.
//! - **Standing**: the part of a member's record, on its pod, that this folder writes. It names the member's run,
//!   witnesses and voters. A peer's **profile** is its standing together with a few facts about its pod.
//! - **Generation**: the number of a standing. It grows by one with each write.
//! - **In doubt**: a write is in doubt from when it is sent until the API server has confirmed it. Meanwhile the pod
//!   may have either the old standing or the new one.
//! - **Run**: a stretch of time in which a member may have actors. A run begins with a write, has that write's
//!   generation as its number, and never resumes once it is over. The number 0 means no run.
//! - **Standing aside**: a member that stands aside stays in the cluster, but takes no share of the identities.
//!   Otherwise it **takes part**.
//! - **Farewell**: the last frame on each link of a member that leaves. It says that the member has stopped for good.
//!
//! # Leases
//!
//! - **Lease**: the time until which a run's actors may act, by the member's own clock. Without the lease they are
//!   suspended. This is not the Kubernetes Lease object that singletons use.
//! - **Promise**: members ping each other. An answer normally promises not to give up the sender of the ping for
//!   3.45 s, which outlasts the 3 s of lease that the sender can get from that answer.
//! - **Giving up**, or **refusing**: deciding never again to make a promise to a member's generations up to some
//!   number. Others may rely on this only once the last promise has run out.
//! - **Witness**: one of up to three peers that a member names in its standing. The lease always needs promises from
//!   at least half of the witnesses.
//! - **Voter**: one of the peers that a member knows, as listed in its standing. The lease also needs promises from
//!   at least half of the voters, which is a majority if the member counts itself. A recent read that shows the
//!   member's own pod as Ready can take the place of the voters.
//! - **Declaration**: a witness's statement, in its own standing, that it has given up a generation of a member. Once
//!   the witnesses that have not declared are too few to renew the lease, the member is **down**.
//! - **Verdict**: the finding that a member's run is over. Where no declarations show that, another member writes
//!   the verdict into its own standing, so that every view finds the member down.
//! - **Read**: a consistent read of one pod from the API server. Unlike the view, a read is never out of date when it
//!   is served. Its result is a **pod state**.
//! - **Takeover**: finding out by reads and by asking peers that a member has stopped, where no declarations show it.
//! - **Blind**: we are blind until we have ruled out that a member which our view never showed is still running. A
//!   **briefing** is a peer's account of the members that may be running.
//!
//! # Claims
//!
//! - **Region**: the identities of one kind that one layout gives to one owner. `placement` explains layouts.
//! - **Claim**: the regions in which a member may be running entities of one kind. Each member sends its claims to
//!   its peers, which confirm that they have **heard** them.
//! - **Epoch**: a stretch of time in which the region that this member owns stays the same.
//! - **Claims snapshot**: our epochs and the peers' claims at one moment. The snapshot says which identities may start
//!   here. A **permit** is a claims snapshot together with the lease and the source of tokens.
//!
//! # Tokens
//!
//! - **Token**: a fencing token. Each activation of an identity gets a higher token than every earlier activation.
//! - **Clock**: where a comment speaks of tokens, the counter from which a member issues them. Members pass their
//!   clocks on to each other.
//! - **Ceiling**: the highest token that a member may issue. The peers that renew its lease have heard the ceiling,
//!   so a successor can start above it.

mod actor;
mod aside;
mod blind_spot;
pub(crate) mod claim;
mod claims;
pub(crate) mod control;
mod departed;
pub(crate) mod effects;
mod handle;
mod lease;
pub(crate) mod machine;
mod metronome;
mod older;
mod outputs;
mod peer;
mod peers;
mod permit;
mod pinger;
pub(crate) mod pod_state;
mod roll_call;
mod run;
mod selection;
mod snapshot;
mod staleness;
mod takeover;
mod telemetry;
mod timing;
pub(crate) mod token;
mod witness;

pub(crate) use actor::{OwnershipActor, Wiring};
pub(crate) use handle::OwnershipHandle;
pub(crate) use permit::{Host, Permit};
pub(crate) use run::first_standing;
pub(crate) use snapshot::ClaimsSnapshot;
pub(crate) use timing::Timing;

/// Whether a member would act on these bytes as a control message.
#[cfg(all(test, feature = "local"))]
pub(crate) fn is_control_message(bytes: &[u8]) -> bool {
    crate::codec::decode::<control::Control>(bytes).is_ok()
}
