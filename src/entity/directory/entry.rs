//! The directory's entry for one identity, which says whether this member still owns the identity.

use std::sync::Arc;

use crate::{
    entity::{mailbox::Mailbox, pacing::Quiet, reply_to::ReplyTo},
    runtime::LocalLease,
};

pub(super) struct Entry {
    serial: u64,
    pub key: u64,
    pub mailbox: Arc<Mailbox>,
    pub lease: LocalLease,
    pub ownership: Ownership,
    pub is_cleared: bool,
    /// The peers that have said that they no longer have the identity, since this member last became its owner.
    pub released_by: Vec<Arc<str>>,
    /// The peers that wait to hear that this member no longer has the identity.
    pub askers: Vec<ReplyTo>,
    /// The epoch whose region has to stay claimed until this entry is gone.
    pub holds: Option<u64>,
}

/// Whether this member owns an identity. The value is different after each change of owner.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::entity) struct Ownership {
    changes: u64,
    pub is_lost: bool,
}

impl Entry {
    pub fn new(serial: u64, key: u64, mailbox: Arc<Mailbox>, lease: LocalLease, is_cleared: bool) -> Self {
        Self {
            serial,
            key,
            mailbox,
            lease,
            ownership: Ownership::default(),
            is_cleared,
            released_by: Vec::new(),
            askers: Vec::new(),
            holds: None,
        }
    }

    /// Marks the identity as lost. Like `regain`, this pauses the mailbox so that the actor stops, and returns the
    /// mailbox if the caller still has to wake the driver.
    pub fn displace(&mut self, time: u64) -> Option<Quiet> {
        if self.ownership.is_lost {
            return None;
        }
        self.ownership = Ownership { changes: self.ownership.changes + 1, is_lost: true };
        let is_quiet = self.mailbox.pause_quietly();
        self.mailbox.stamp(time);
        is_quiet.then(|| (self.serial, self.mailbox.clone()))
    }

    /// Marks the identity as ours again. The entry has to be cleared anew, because other members may have accepted
    /// messages for the identity meanwhile, and those messages come first.
    pub fn regain(&mut self) -> Option<Quiet> {
        self.ownership = Ownership { changes: self.ownership.changes + 1, is_lost: false };
        self.is_cleared = false;
        self.released_by = Vec::new();
        self.mailbox.pause_quietly().then(|| (self.serial, self.mailbox.clone()))
    }
}
