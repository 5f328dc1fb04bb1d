//! The serving state, which says what a member may do at the moment. With a mesh, the ownership actor publishes the
//! serving state.
#![cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only ownership makes one"))]

use std::{collections::BTreeMap, sync::Arc};

use super::LocalLease;
use crate::membership::{Aside, MemberKey};

#[derive(Clone)]
pub(crate) struct ServingState {
    pub condition: Condition,
    /// The run in which a singleton may begin a term, and that run's lease.
    pub run: Option<(u64, LocalLease)>,
    pub peers: Arc<BTreeMap<MemberKey, PeerRuns>>,
}

/// What this member knows of a peer's runs.
#[derive(Clone, Copy)]
pub(crate) struct PeerRuns {
    /// The last run that is known to be over.
    pub last_over: u64,
    /// The peer has a later run, and this member will find out when that run ends.
    pub may_be_running: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Serving,
    /// The member's lease has run out, and its actors wait for the lease to come back.
    Suspended,
    /// The member stands aside because it cannot do its job.
    Aside(Aside),
    /// The application has asked the member to stand aside or to come back, and that change is under way.
    Changing,
    /// The member stands aside at the application's request, and runs nothing.
    Drained,
}
