//! What a callable singleton is doing on this member, for people to read.

use std::sync::Arc;

use serde::Serialize;

use super::CallableSingleton;
use crate::host::{Mailbox, StateCensus};

/// A candidate that has neither a term nor messages from an earlier term is in no state.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct SingletonCensus {
    kind: &'static str,
    /// Whether this member has the present term.
    held: bool,
    queued: usize,
    #[serde(flatten)]
    states: StateCensus,
}

impl CallableSingleton {
    pub fn census(&self) -> SingletonCensus {
        let state = self.state.lock();
        let held: bool = state.term.is_some();
        let mailbox: Option<Arc<Mailbox>> = state.mailbox.clone();
        drop(state);
        let mut queued: usize = 0;
        let states = StateCensus::of(mailbox.as_slice(), |_, summary| queued = summary.messages);
        SingletonCensus { kind: self.kind().settings.name, held, queued, states }
    }
}
