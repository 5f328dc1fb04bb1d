//! Takes in the identities that always run, as soon as they are ours. Their drivers do the rest.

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

    /// Runs until the member leaves.
    pub fn start_kept(self: &Arc<Self>) {
        let (directory, lifecycle) = (self.clone(), &self.context.member.lifecycle);
        if !self.kept.is_empty() {
            lifecycle.spawn(async move { directory.keep().await });
        }
    }

    async fn keep(self: &Arc<Self>) {
        while !self.context.member.lifecycle.is_ending() {
            let mut is_complete = true;
            for identity in &self.kept {
                is_complete &= self.take_in(identity);
                consume_budget().await;
            }
            match is_complete {
                true => self.review_kept.notified().await,
                false => _ = timeout(RECHECK, self.review_kept.notified()).await,
            }
        }
    }

    /// Returns false if the identity is ours and cannot be taken in yet.
    fn take_in(self: &Arc<Self>, identity: &Arc<str>) -> bool {
        let (key, mut table) = (placement::key(self.context.settings.name, identity), self.table.lock());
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
