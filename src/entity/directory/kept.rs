//! Adds an entry for each identity that always runs, as soon as this member owns it. The identity's driver does the
//! rest.

use std::sync::Arc;

use tokio::{task::coop::consume_budget, time::timeout};

use super::Directory;
use crate::{
    entity::{
        driver::{self, RECHECK},
        mailbox::Mailbox,
    },
    membership::placement,
};

impl Directory {
    pub(in crate::entity) fn keeps(&self, identity: &str) -> bool {
        self.kept.contains(identity)
    }

    /// Spawns the task that adds these entries. The task runs until the member leaves.
    pub fn start_kept(self: &Arc<Self>) {
        let directory = self.clone();
        let shutdown = &self.context.member.shutdown;
        if !self.kept.is_empty() {
            shutdown.spawn(async move { directory.keep().await });
        }
    }

    async fn keep(self: &Arc<Self>) {
        while !self.context.member.shutdown.is_ending() {
            let mut is_complete = true;
            for identity in &self.kept {
                is_complete &= self.take_in(identity);
                consume_budget().await;
            }
            if is_complete {
                self.review_kept.notified().await;
            } else {
                let _ = timeout(RECHECK, self.review_kept.notified()).await;
            }
        }
    }

    /// Returns false if this member owns the identity but cannot add its entry yet.
    fn take_in(self: &Arc<Self>, identity: &Arc<str>) -> bool {
        let key = placement::key(self.context.settings.name, identity);
        let mut table = self.table.lock();
        let is_missing = !table.entries.contains_key(identity);
        let Some(permit) = table.permit.as_ref().filter(|permit| is_missing && permit.owns(key)) else {
            return true;
        };
        let Some((lease, holders)) = self.lease_for_new(&table).zip(permit.holders(key)) else {
            return false;
        };
        let mailbox = Mailbox::new(self.context.clone(), identity.clone());
        table.insert(key, &mailbox, &lease, holders.is_empty());
        drop(table);
        driver::spawn(self.clone(), mailbox, lease);
        true
    }
}
