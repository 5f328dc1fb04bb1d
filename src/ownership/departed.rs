//! The members whose pods are known to be gone. Each member passes the news on, before its clock.
//!
//! One of them may still be running, with no way to the API server. Were it to get its successor's clock
//! from some third member, its tokens would rise above the successor's. So the news has to get there first.

use std::collections::BTreeSet;

use super::control::Control;
use crate::membership::Seed;

/// How many are remembered. The newest stay.
const LIMIT: usize = 32;

/// Each member comes with the API server's time at which it was found to be gone.
#[derive(Default)]
pub(super) struct Departed {
    known: BTreeSet<(u64, Seed)>,
    is_news: bool,
}

impl Departed {
    pub fn add(&mut self, date: u64, member: Seed) {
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

    /// For a new link.
    pub fn message(&self) -> Option<Control> {
        (!self.known.is_empty()).then(|| Control::Gone(self.known.iter().copied().collect()))
    }

    /// For all links, if a member was added since the last call.
    pub fn news(&mut self) -> Option<Control> {
        std::mem::take(&mut self.is_news).then(|| self.message())?
    }
}
