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
    mailbox::Mailbox,
    protocol::Code,
};
use crate::{runtime::Instance, singleton::Tenure, time::after};

#[derive(Default)]
pub(crate) struct SingletonHost {
    /// Set when the mesh starts, which is before any term.
    context: OnceLock<Arc<KindContext>>,
    current: Mutex<Option<(Arc<Mailbox>, Tenure)>>,
}

/// A guard for one term. However the term ends, the waiting calls go back to their callers, and the waiting casts
/// are reported as dead letters.
struct Serving<'a>(&'a SingletonHost, Arc<Mailbox>);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        let Self(host, mailbox) = self;
        host.close();
        mailbox.context.discard(&mailbox.identity, mailbox.take_all(), Loss::Stopped);
    }
}

impl SingletonHost {
    pub(super) fn set_up(&self, context: Arc<KindContext>) {
        let _ = self.context.set(context);
    }

    pub(super) fn accept(&self, letter: Letter) -> Result<Accepted, Refused> {
        let current = self.current.lock();
        let Some((mailbox, tenure)) = current.as_ref().filter(|(_, tenure)| tenure.lease.is_held()) else {
            return Err(Refused(Code::NotHere, letter));
        };
        // While the term is ending, senders have to wait for the next term. The exception is a sender that the
        // singleton is waiting for, because the next term cannot begin until that sender is done.
        match letter.call() {
            _ if !tenure.ending.is_cancelled() => {}
            None if letter.envelope.is_awaited => {}
            Some(call) if !call.chain.is_empty() && mailbox.awaited_by(&call.chain) => {
                return Err(Refused(Code::Cycle, letter));
            }
            _ => return Err(Refused(Code::NotHere, letter)),
        }
        mailbox.push(letter).map(|is_free| Accepted::of(mailbox, is_free))
    }

    pub(super) fn mailbox(&self) -> Option<Arc<Mailbox>> {
        self.current.lock().as_ref().map(|(mailbox, _)| mailbox.clone())
    }

    fn close(&self) {
        self.current.lock().take();
    }

    /// Runs the actor for one term. The next holder is not known until the actor has stopped, so the actor handles
    /// its backlog itself. The error says why the actor failed.
    pub async fn run(
        &self,
        tenure: &Tenure,
        start: impl FnOnce(Arc<Mailbox>) -> Result<Instance, String>,
    ) -> Result<(), String> {
        let context = self.context.get().ok_or("its member has no mesh")?;
        let serving = Serving(self, Mailbox::new(context.clone(), "".into()));
        let mut activation = Activation::new(start(serving.1.clone())?, serving.1.clone());
        *self.current.lock() = Some((serving.1.clone(), tenure.clone()));
        let stop = pin!(async {
            tenure.ending.cancelled().await;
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
