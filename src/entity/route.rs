//! Passes messages to the actors of one kind, whether they are entities, a singleton or workers.

use std::sync::Arc;

use super::{
    Directory, KindContext, Pool, SingletonHost, broadcast,
    directory::Accepted,
    driver,
    letter::{Letter, Refused},
    protocol::{Addressee, Code, Head},
    reply_to::{CallId, ReplyTo},
};

pub(crate) enum Runner {
    Entities(Arc<Directory>),
    Singleton(Arc<SingletonHost>),
    Workers(Arc<Pool>),
}

/// A kind of entity or of worker, or a singleton, that this member can run.
pub(crate) struct Route {
    pub(super) context: Arc<KindContext>,
    runner: Runner,
}

impl Route {
    pub fn new(context: Arc<KindContext>, runner: Runner) -> Self {
        if let Runner::Singleton(host) = &runner {
            host.set_up(context.clone());
        }
        Self { context, runner }
    }

    /// Queues a letter from the member `sender`, and starts its actor if need be.
    pub(super) fn deliver(&self, head: &Head<'_>, letter: Letter, sender: &str) -> Result<(), Refused> {
        let accepted = match &self.runner {
            Runner::Singleton(host) => host.accept(letter),
            Runner::Entities(directory) => directory.accept(head.identity, letter, sender),
            Runner::Workers(pool) => {
                pool.accept(letter, head.to == Addressee::FreeWorker).map(|()| Accepted::Nothing)
            }
        };
        match (accepted, &self.runner) {
            (Ok(Accepted::Feed(mailbox)), _) => mailbox.feed(),
            (Ok(Accepted::Drive(mailbox, lease)), Runner::Entities(directory)) => {
                driver::spawn(directory.clone(), mailbox, lease);
            }
            (Ok(_), _) => {}
            (Err(refused), _) => return Err(refused),
        }
        Ok(())
    }

    /// The bytes that follow the status code in the response to a refused letter.
    pub(super) fn detail(&self, code: Code) -> Vec<u8> {
        match &self.runner {
            Runner::Workers(pool) if code == Code::Busy => pool.load().encode(),
            _ => Vec::new(),
        }
    }

    pub(super) fn withdraw(&self, identity: &str, call: CallId, is_abandoned: bool) {
        let mailbox = match &self.runner {
            Runner::Entities(directory) => directory.mailbox(identity),
            Runner::Singleton(host) => host.mailbox(),
            Runner::Workers(pool) => return pool.withdraw(call, is_abandoned),
        };
        mailbox.inspect(|mailbox| mailbox.withdraw(call, is_abandoned));
    }

    pub(super) fn answer_when_gone(&self, identity: &str, asker: ReplyTo) {
        if let Runner::Entities(directory) = &self.runner {
            directory.answer_when_gone(identity, asker);
        }
    }

    pub(super) fn cast_to_active(&self, head: &Head<'_>, message: &[u8], reply_to: ReplyTo) {
        if let Runner::Entities(directory) = &self.runner {
            broadcast::start(directory, message, &head.headers, reply_to);
        }
    }
}
