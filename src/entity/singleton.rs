//! Runs a singleton that takes calls. Each term has a mailbox of its own.

use std::{
    pin::pin,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use super::{
    KindContext,
    activation::Activation,
    dead_letter::Loss,
    directory::Accepted,
    letter::{Letter, Refused},
    mailbox::{Deliver, Mailbox},
    protocol::Code,
};
use crate::{
    runtime::{Instance, LocalLease},
    singleton::Tenure,
    time::after,
};

#[derive(Default)]
pub(crate) struct SingletonHost {
    /// Set when the mesh starts, which is before any term.
    setup: OnceLock<(Arc<KindContext>, Deliver)>,
    /// While it takes messages.
    current: Mutex<Option<(Arc<Mailbox>, LocalLease)>>,
}

/// However a term ends, its waiting calls go back to their callers and its casts are reported.
struct Serving<'a>(&'a SingletonHost, Arc<Mailbox>);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        let Self(host, mailbox) = self;
        host.close();
        mailbox.context.discard(&mailbox.identity, mailbox.take_all(), Loss::Stopped);
    }
}

impl SingletonHost {
    pub(super) fn set_up(&self, context: Arc<KindContext>, deliver: Deliver) {
        let _ = self.setup.set((context, deliver));
    }

    pub(super) fn accept(&self, letter: Letter) -> Result<Accepted, Refused> {
        match self.current.lock().as_ref().filter(|(_, lease)| lease.is_held()) {
            Some((mailbox, _)) => mailbox.push(letter).map(|is_free| Accepted::of(mailbox, is_free)),
            None => Err(Refused(Code::NotHere, letter)),
        }
    }

    pub(super) fn mailbox(&self) -> Option<Arc<Mailbox>> {
        self.current.lock().as_ref().map(|(mailbox, _)| mailbox.clone())
    }

    fn close(&self) {
        self.current.lock().take();
    }

    /// Runs the actor for one term. Its successor is not known until it has stopped, so it handles its
    /// backlog itself. An error is the cause of its failure.
    pub async fn run(
        &self,
        tenure: &Tenure,
        start: impl FnOnce(Arc<Mailbox>) -> Result<Instance, String>,
    ) -> Result<(), String> {
        let (context, deliver) = self.setup.get().ok_or("its member has no mesh")?;
        let serving = Serving(self, Mailbox::new(context.clone(), "".into(), *deliver));
        let mut activation = Activation::new(start(serving.1.clone())?, serving.1.clone());
        *self.current.lock() = Some((serving.1.clone(), tenure.lease.clone()));
        let stop = pin!(async {
            tenure.ending.cancelled().await;
            self.close();
            after(context.stop_timeout)
        });
        tokio::select! {
            biased;
            () = tenure.lease.revoked() => {}
            () = activation.run(stop) => {}
        }
        self.close();
        activation.end().await.failure.map_or(Ok(()), Err)
    }
}
