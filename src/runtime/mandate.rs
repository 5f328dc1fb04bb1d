//! What a member may do at the moment. With a mesh, the ownership actor publishes it.
#![cfg_attr(not(feature = "cluster"), expect(dead_code, reason = "only ownership makes one"))]

use std::{collections::BTreeMap, sync::Arc};

use super::LocalLease;
use crate::membership::{Aside, Seed};

#[derive(Clone)]
pub(crate) struct Mandate {
    pub condition: Condition,
    /// The run in which a singleton may begin a term, and that run's lease.
    pub run: Option<(u64, LocalLease)>,
    /// For each peer, its last run that is known to be over.
    pub stopped: Arc<BTreeMap<Seed, u64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Serving,
    /// Its lease has run out, and its actors wait for it to come back.
    Suspended,
    /// It cannot do its job.
    Aside(Aside),
    /// It is standing aside, or coming back, at the application's request.
    Changing,
    /// It stands aside at the application's request, and runs nothing.
    Drained,
}
