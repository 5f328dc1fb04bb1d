//! The way into the actors of one kind, for messages that come typed or encoded.

use std::{any::TypeId, sync::Arc};

use ractor::Message;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Directory, KindContext, Request, SingletonHost,
    directory::Accepted,
    driver,
    letter::{Letter, Refused},
    mailbox::Deliver,
    protocol::Code,
    queue::BYTE_LIMIT,
    reply_to::{CallId, ReplyTo, Value},
};
use crate::{mesh::encoding, runtime::contain};

/// All that depends on the types of a kind.
#[derive(Clone, Copy)]
pub(crate) struct Codec {
    /// Of the message and the reply, as a pair.
    types: TypeId,
    decode: fn(&[u8]) -> Result<Value, String>,
    deliver: Deliver,
}

impl Codec {
    /// `T` is the actor's own type of message.
    pub fn new<M, R, T>() -> Self
    where
        M: DeserializeOwned + Send + 'static,
        R: Serialize + Send + 'static,
        T: Message + From<Request<M, R>>,
    {
        Self {
            types: TypeId::of::<(M, R)>(),
            decode: |bytes| encoding::decode::<M>(bytes).map(|message| Box::new(message) as Value),
            deliver: |letter, ticket, actor| {
                Request::<M, R>::new(letter, ticket).is_none_or(|it| actor.send_message(T::from(it)).is_ok())
            },
        }
    }
}

pub(crate) enum Runner {
    Entities(Arc<Directory>),
    Singleton(Arc<SingletonHost>),
}

/// A kind of entity, or a singleton, that this member can run.
pub(crate) struct Route {
    pub(super) context: Arc<KindContext>,
    codec: Codec,
    runner: Runner,
}

impl Route {
    pub fn new(context: Arc<KindContext>, codec: Codec, runner: Runner) -> Self {
        if let Runner::Singleton(host) = &runner {
            host.set_up(context.clone(), codec.deliver);
        }
        Self { context, codec, runner }
    }

    pub(super) fn has_types<M: 'static, R: 'static>(&self) -> bool {
        self.codec.types == TypeId::of::<(M, R)>()
    }

    pub(super) fn decode(&self, bytes: &[u8]) -> Result<Value, String> {
        contain(|| (self.codec.decode)(bytes))?
    }

    /// Queues a letter from the member `sender`, and starts its actor if need be.
    pub(super) fn deliver(&self, identity: &str, letter: Letter, sender: &str) -> Result<(), Refused> {
        let accepted = match &self.runner {
            Runner::Singleton(host) => host.accept(letter),
            Runner::Entities(directory) => directory.accept(identity, letter, sender, self.codec.deliver),
        };
        match (accepted, &self.runner) {
            (Ok(Accepted::Feed(mailbox)), _) => mailbox.feed(),
            (Ok(Accepted::Drive(mailbox, lease)), Runner::Entities(directory)) => {
                driver::spawn(directory.clone(), mailbox, lease);
            }
            (Ok(_), _) => {}
            // Measuring runs the application's `Serialize`, so it is done here, with no lock held.
            (Err(Refused(Code::Overloaded, mut letter)), _) if letter.envelope.size.is_none() => {
                letter.measure(BYTE_LIMIT);
                return self.deliver(identity, letter, sender);
            }
            (Err(refused), _) => return Err(refused),
        }
        Ok(())
    }

    pub(super) fn withdraw(&self, identity: &str, call: CallId, is_abandoned: bool) {
        let mailbox = match &self.runner {
            Runner::Entities(directory) => directory.mailbox(identity),
            Runner::Singleton(host) => host.mailbox(),
        };
        mailbox.inspect(|mailbox| mailbox.withdraw(call, is_abandoned));
    }

    pub(super) fn answer_when_gone(&self, identity: &str, asker: ReplyTo) {
        if let Runner::Entities(directory) = &self.runner {
            directory.answer_when_gone(identity, asker);
        }
    }
}
