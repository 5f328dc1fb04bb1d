//! One identity that this member has, and whether it is still ours.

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
    /// The peers that have said that they no longer have it, since it last became ours.
    pub released_by: Vec<Arc<str>>,
    /// The peers that wait to hear that from us.
    pub askers: Vec<ReplyTo>,
    /// The epoch whose region has to stay claimed until this entry is gone.
    pub holds: Option<u64>,
}

/// Whether an identity is ours. It differs after each change.
#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::entity) struct Ownership {
    changes: u64,
    pub is_lost: bool,
}

impl Entry {
    pub fn new(serial: u64, key: u64, mailbox: Arc<Mailbox>, lease: LocalLease, is_cleared: bool) -> Self {
        let (ownership, released_by, askers, holds) = Default::default();
        Self { serial, key, mailbox, lease, ownership, is_cleared, released_by, askers, holds }
    }

    /// Like `regain`, it stops the actor, and returns the mailbox if its driver has yet to be woken for that.
    pub fn displace(&mut self, time: u64) -> Option<Quiet> {
        if self.ownership.is_lost {
            return None;
        }
        self.ownership = Ownership { changes: self.ownership.changes + 1, is_lost: true };
        let is_quiet = self.mailbox.pause_quietly();
        self.mailbox.stamp(time);
        is_quiet.then(|| (self.serial, self.mailbox.clone()))
    }

    /// Others may have accepted messages for it meanwhile, and those come first.
    pub fn regain(&mut self) -> Option<Quiet> {
        self.ownership = Ownership { changes: self.ownership.changes + 1, is_lost: false };
        (self.is_cleared, self.released_by) = (false, Vec::new());
        self.mailbox.pause_quietly().then(|| (self.serial, self.mailbox.clone()))
    }
}
