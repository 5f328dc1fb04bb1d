//! The types of message that hold their request whole: a [`Request`], and an enum from [`messages!`](crate::messages).
//!
//! A durable actor needs such a type, because the library has to know which request a turn handles before the turn begins.

use ractor::Message;

use super::{Accepts, Messages, Metadata, Request};

/// A [`Request`], or an enum from [`messages!`](crate::messages).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be the message of a durable actor",
    note = "use `Request<Message, Reply>`, or define the enum with `ractor_kube::messages!`"
)]
pub trait Whole: Message {
    /// How the request in this message has come.
    fn delivery(&mut self) -> Delivery<'_>;
}

/// `None` for a message that the actor has sent to itself.
pub struct Delivery<'a>(pub(crate) Option<&'a mut Metadata>);

/// Says that an actor whose type of message is `Self` can be sent a `T`.
#[diagnostic::on_unimplemented(message = "an actor that handles `{Self}` cannot be sent a `{T}`")]
pub trait Receives<T> {
    #[doc(hidden)]
    const NAME: Option<&'static str>;
}

impl Delivery<'_> {
    /// The message holds no request.
    pub const NONE: Self = Self(None);
}

impl<M: Send + 'static, R: Send + 'static> Whole for Request<M, R> {
    fn delivery(&mut self) -> Delivery<'_> {
        Delivery(self.metadata())
    }
}

impl<S: Messages> Whole for S {
    fn delivery(&mut self) -> Delivery<'_> {
        Messages::delivery(self)
    }
}

impl<M, R> Receives<M> for Request<M, R> {
    const NAME: Option<&'static str> = None;
}

impl<T, S: Messages + Accepts<T>> Receives<T> for S {
    const NAME: Option<&'static str> = Some(<S as Accepts<T>>::NAME);
}
