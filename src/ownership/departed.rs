//! The members whose pods are known to be gone. Each member passes this news on to its peers before it sends them its
//! clock.
//!
//! A departed member may still be running, unable to reach the API server. If it got its successor's clock from a
//! third member, its tokens would rise above the successor's. So the news that its pod is gone has to reach it before
//! that clock does.

use std::collections::BTreeSet;

use super::control::Control;
use crate::membership::MemberKey;

/// How many departed members are remembered. The oldest is forgotten first.
const LIMIT: usize = 32;

/// Each member comes with the API server's time at which it was found to be gone.
#[derive(Default)]
pub(super) struct Departed {
    known: BTreeSet<(u64, MemberKey)>,
    is_news: bool,
}

impl Departed {
    pub fn add(&mut self, date: u64, member: MemberKey) {
        let is_old = self.known.len() == LIMIT && self.known.first() > Some(&(date, member));
        if is_old || self.known.iter().any(|(_, known)| *known == member) {
            return;
        }
        self.known.insert((date, member));
        if self.known.len() > LIMIT {
            self.known.pop_first();
        }
        self.is_news = true;
    }

    /// The message for a new link, which names every departed member that we remember.
    pub fn message(&self) -> Option<Control> {
        (!self.known.is_empty()).then(|| Control::Gone(self.known.iter().copied().collect()))
    }

    /// The message for all links, if a member was added since the last call.
    pub fn news(&mut self) -> Option<Control> {
        std::mem::take(&mut self.is_news).then(|| self.message())?
    }
}
