//! The code that depends on a kind's types: decoding the kind's messages, and giving them to its actors.

use ractor::{ActorCell, Message};
use serde::{Serialize, Serializer, de::DeserializeOwned};

use super::{Envelope, Messages, PerMessage, Request, Tracking, protocol::Code, reply_to::Value};
use crate::{codec, runtime::contain};

/// Gives a message, or else the status and the cause of its refusal.
pub(crate) type Decoder = fn(&[u8]) -> Result<Value, (Code, String)>;

/// Sends a message of the actor's own type. Returns whether the actor took the message.
pub(crate) type Converted = Box<dyn FnOnce(&ActorCell) -> bool>;

/// How a host handles the messages of one kind.
#[derive(Clone, Copy)]
pub struct Codec {
    decode: Decoder,
    /// Turns an envelope into a request, and the request into the actor's own type of message. `None` if the envelope
    /// holds a message of another kind.
    pub(crate) convert: fn(Envelope, Tracking) -> Option<Converted>,
}

impl Codec {
    /// An error is the status to answer with, and its text.
    pub(crate) fn decode(&self, bytes: &[u8]) -> Result<Value, (Code, String)> {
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
    /// The type of message of a [`Durable`](crate::Durable) of this kind: `Request<M, Self>`, or the enum `M`.
    type Whole;

    /// `T` is the actor's own type of message.
    #[doc(hidden)]
    fn codec<T: Message + From<Request<M, Self>>>() -> Codec;
}

impl<M: DeserializeOwned + Send + 'static, R: Serialize + Send + 'static> Replies<M> for R {
    type Whole = Request<M, R>;

    fn codec<T: Message + From<Request<M, R>>>() -> Codec {
        Codec {
            decode: decode_as::<M>,
            convert: |envelope, tracking| Some(sendable(T::from(Request::new(envelope, tracking)?))),
        }
    }
}

impl<S: Messages> Replies<S> for PerMessage {
    type Whole = S;

    fn codec<T: Message + From<Request<S, Self>>>() -> Codec {
        Codec {
            decode: decode_variant::<S>,
            convert: |envelope, tracking| {
                let variant = S::VARIANTS.iter().find(|variant| (variant.holds)(&envelope.message))?;
                let headers = envelope.metadata.headers.clone();
                Some(sendable(T::from(Request::around((variant.wrap)(envelope, tracking)?, headers))))
            },
        }
    }
}

pub(crate) fn decode_as<M: DeserializeOwned + Send + 'static>(bytes: &[u8]) -> Result<Value, (Code, String)> {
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

fn sendable<T: Message>(message: T) -> Converted {
    Box::new(|actor: &ActorCell| actor.send_message(message).is_ok())
}

/// A message to encode. A message with a name is encoded as the enum variant of that name.
#[derive(Clone)]
pub(crate) struct Named<M>(pub Option<&'static str>, pub M);

impl<M: Serialize> Serialize for Named<M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self(Some(name), message) => serializer.serialize_newtype_variant("", 0, name, message),
            Self(None, message) => message.serialize(serializer),
        }
    }
}
