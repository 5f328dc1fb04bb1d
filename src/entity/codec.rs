//! The code that depends on a kind's types: decoding the kind's messages, and giving them to its actors.

use ractor::{ActorCell, Message};
use serde::{Serialize, Serializer, de::DeserializeOwned};

use super::{
    PerMessage, Request, letter::Letter, mailbox::Ticket, messages::Messages, protocol::Code, reply_to::Value,
};
use crate::{codec, runtime::contain};

/// Gives a message, or else the status and the cause of its refusal.
pub(super) type Decoder = fn(&[u8]) -> Result<Value, (Code, String)>;

/// How a host handles the messages of one kind.
#[derive(Clone, Copy)]
pub struct Codec {
    decode: Decoder,
    /// Turns a letter into a request, converts the request into the actor's own type of message, and sends that
    /// message. The last argument is called between the conversion and the sending. Returns whether the actor took
    /// the message.
    pub(super) deliver: fn(Letter, Ticket, &ActorCell, &dyn Fn()) -> bool,
}

impl Codec {
    /// An error is the status to answer with, and its text.
    pub(super) fn decode(&self, bytes: &[u8]) -> Result<Value, (Code, String)> {
        contain(|| (self.decode)(bytes)).map_err(|cause| (Code::BadMessage, cause))?
    }
}

/// The bound that a `Kind<M, Self>` has to meet to be hosted. Either `M` implements `Deserialize` and `Self`
/// implements `Serialize`, or `Self` is [`PerMessage`] and `M` is defined by [`messages!`](crate::messages).
#[diagnostic::on_unimplemented(
    message = "a `Kind<{M}, {Self}>` cannot be hosted",
    note = "its message needs `Deserialize` and its reply `Serialize`; with `messages!`, write `Kind<{M}, PerMessage>`"
)]
pub trait Replies<M>: Sized {
    /// `T` is the actor's own type of message.
    #[doc(hidden)]
    fn codec<T: Message + From<Request<M, Self>>>() -> Codec;
}

impl<M: DeserializeOwned + Send + 'static, R: Serialize + Send + 'static> Replies<M> for R {
    fn codec<T: Message + From<Request<M, R>>>() -> Codec {
        Codec {
            decode: decode_as::<M>,
            deliver: |letter, ticket, actor, converted| {
                deliver::<M, R, T>(letter, ticket, actor, converted, Request::new)
            },
        }
    }
}

impl<S: Messages> Replies<S> for PerMessage {
    fn codec<T: Message + From<Request<S, Self>>>() -> Codec {
        Codec {
            decode: decode_variant::<S>,
            deliver: |letter, ticket, actor, converted| {
                deliver::<S, Self, T>(letter, ticket, actor, converted, |letter, ticket| {
                    let variant = S::VARIANTS.iter().find(|variant| (variant.holds)(&letter.message))?;
                    let headers = letter.envelope.headers.clone();
                    Some(Request::around((variant.wrap)(letter, ticket)?, headers))
                })
            },
        }
    }
}

pub(super) fn decode_as<M: DeserializeOwned + Send + 'static>(bytes: &[u8]) -> Result<Value, (Code, String)> {
    codec::decode::<M>(bytes)
        .map(|it| Box::new(it) as Value)
        .map_err(|cause| (Code::BadMessage, cause.to_string()))
}

fn decode_variant<S: Messages>(bytes: &[u8]) -> Result<Value, (Code, String)> {
    let nameless = || (Code::BadMessage, "it has no name, and the kind has several messages".to_owned());
    let (name, bytes) = codec::split_variant(bytes).ok_or_else(nameless)?;
    let variant = S::VARIANTS.iter().find(|variant| variant.name == name);
    (variant.ok_or_else(|| (Code::UnknownMessage, name.to_owned()))?.decode)(bytes)
}

fn deliver<M, R, T: Message + From<Request<M, R>>>(
    letter: Letter,
    ticket: Ticket,
    actor: &ActorCell,
    converted: &dyn Fn(),
    seal: fn(Letter, Ticket) -> Option<Request<M, R>>,
) -> bool {
    #[cfg(feature = "opentelemetry_0_33")]
    let span =
        super::trace::HandlerSpan::new(ticket.mailbox(), &letter.envelope.headers, letter.call().is_some());
    let Some(message) = seal(letter, ticket).map(T::from) else { return true };
    converted();
    let send = || actor.send_message(message);
    #[cfg(feature = "opentelemetry_0_33")]
    let send = || span.around(send);
    send().is_ok()
}

/// A message to encode. A message with a name is encoded as the enum variant of that name.
#[derive(Clone)]
pub(super) struct Named<M>(pub Option<&'static str>, pub M);

impl<M: Serialize> Serialize for Named<M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self(Some(name), message) => serializer.serialize_newtype_variant("", 0, name, message),
            Self(None, message) => message.serialize(serializer),
        }
    }
}
