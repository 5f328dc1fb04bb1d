//! Adds an entry for each identity that always runs, as soon as this member owns it. The identity's driver does the
//! rest.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use tokio::task::coop::consume_budget;

use super::{
    Catalog,
    table::{Admission, Source},
};

impl Catalog {
    /// Spawns the task that adds these entries. The task runs until the member leaves.
    pub fn start_kept(self: &Arc<Self>) {
        let catalog: Arc<Self> = self.clone();
        if !self.kept.is_empty() {
            self.context.member.shutdown.spawn(async move { catalog.keep().await });
        }
    }

    async fn keep(self: &Arc<Self>) {
        while !self.context.member.shutdown.is_ending() {
            for identity in &self.kept {
                self.add_if_owned(identity);
                consume_budget().await;
            }
            self.review_kept.notified().await;
        }
    }

    fn add_if_owned(self: &Arc<Self>, identity: &Arc<str>) {
        let contents = &mut *self.contents.lock();
        let Admission::New(vacancy) = contents.table.admit(identity, Source::Sender) else { return };
        match self.lease_for_new(contents) {
            Some(lease) => self.add(contents, vacancy, self.new_mailbox(identity.clone()), lease),
            None => self.awaits_renewal.store(true, Relaxed),
        }
    }
}
