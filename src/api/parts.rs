//! The parts of one member or observer, which all of its handles share.

use std::sync::Arc;

use tokio::sync::watch;

use crate::{
    Error,
    provider::Provider,
    runtime::Lifecycle,
    singleton::{Campaign, LeaseCache},
};

pub(super) struct Parts {
    pub provider: Provider,
    pub leases: Arc<LeaseCache>,
    pub campaigns: Vec<Arc<Campaign>>,
    #[cfg(feature = "cluster")]
    pub mesh: Option<super::mesh::MeshParts>,
    /// The kinds that stay in the record whatever `set_kinds` says.
    pub entity_kinds: Vec<String>,
    pub min_members: usize,
    /// How the leave went, once it is over.
    pub left: watch::Sender<Option<Result<(), Error>>>,
}

impl Parts {
    pub fn lifecycle(&self) -> &Lifecycle {
        &self.provider.supervisor.lifecycle
    }
}
