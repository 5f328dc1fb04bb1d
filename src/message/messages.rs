//! Several messages to one kind, each with its own reply.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Delivery, Envelope, Request, Tracking,
    codec::{Decoder, decode_as},
    reply_to::Value,
};

/// Defines an actor's type of message, where each message has its own type of reply.
///
/// | A variant written as | Is |
/// |---|---|
/// | `Add(Add) -> usize` | A message that any member can send. The variant holds a `Request<Add, usize>` |
/// | `Log(Line) -> ()` | The same, with nothing to reply |
/// | `Insert(Add) -> usize as "Add"` | A message whose name between members is `Add` |
/// | `Tick`, `Saved(u64)` | A message that only the actor's own code can send, as in any enum |
///
/// Messages and replies implement serde's traits, and no two messages have the same type. The name of
/// the variant is what travels between members. To rename a variant, keep its old name after `as`.
///
/// ```
/// use ractor_kube::{CallError, Cluster, Kind, PerMessage};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Serialize, Deserialize)]
/// struct Add { item: String }
/// #[derive(Serialize, Deserialize)]
/// struct Checkout {}
///
/// ractor_kube::messages! {
///     enum CartMessage {
///         Add(Add) -> usize,
///         Checkout(Checkout) -> Result<Vec<String>, String>,
///         Expire,
///     }
/// }
///
/// const CART: Kind<CartMessage, PerMessage> = Kind::new("cart");
///
/// async fn shop(cluster: &Cluster) -> Result<(), CallError> {
///     let cart = cluster.entity(CART, "user-42");
///     let count: usize = cart.call(Add { item: "tea".into() }).await?;
///     let order: Result<Vec<String>, String> = cart.call(Checkout {}).await?;
///     Ok(())
/// }
/// ```
///
/// Any other message does not compile:
///
/// ```compile_fail,E0277
/// # use ractor_kube::{Cluster, Kind, PerMessage};
/// ractor_kube::messages! { enum Sums { Add(u64) -> u64, Set(i8) -> (), Note(String) } }
/// async fn send(cluster: &Cluster, kind: Kind<Sums, PerMessage>) {
///     cluster.entity(kind, "a").call(String::new()).await;
/// }
/// ```
///
/// Nor do two messages with one name:
///
/// ```compile_fail,E0080
/// ractor_kube::messages! { enum Sums { Add(u64) -> u64, Subtract(i8) -> u64 as "Add" } }
/// ```
#[macro_export]
macro_rules! messages {
    (@name $variant:ident) => { ::core::stringify!($variant) };
    (@name $variant:ident $wire_name:literal) => { $wire_name };
    (@field $message:ty) => { $message };
    (@field $message:ty, $reply:ty) => { $crate::Request<$message, $reply> };
    (
        $(#[$attribute:meta])*
        $visibility:vis enum $name:ident {
            $(
                $(#[$variant_attribute:meta])*
                $variant:ident $(($message:ty $(, $more:ty)*) $(-> $reply:ty $(as $wire_name:literal)?)?)?
            ),* $(,)?
        }
    ) => {
        $(#[$attribute])*
        $visibility enum $name {
            $(
                $(#[$variant_attribute])*
                $variant $(($crate::messages!(@field $message $(, $reply)?) $(, $more)*))?
            ),*
        }

        impl $crate::ractor::Message for $name {}

        impl ::core::convert::From<$crate::Request<$name, $crate::PerMessage>> for $name {
            fn from(request: $crate::Request<$name, $crate::PerMessage>) -> Self {
                request.into_parts().0
            }
        }

        impl $crate::__private::Messages for $name {
            const VARIANTS: &'static [$crate::__private::Variant<Self>] = &[
                $($($($crate::__private::Variant::new::<$message, $reply>(),)?)?)*
            ];

            fn delivery(&mut self) -> $crate::__private::Delivery<'_> {
                match *self {
                    $($($(Self::$variant(ref mut request) => {
                        <$crate::Request<$message, $reply> as $crate::__private::Whole>::delivery(request)
                    })?)?)*
                    #[allow(unreachable_patterns)]
                    _ => $crate::__private::Delivery::NONE,
                }
            }
        }

        const _: () = $crate::__private::Variant::check_names(<$name as $crate::__private::Messages>::VARIANTS);

        $($($(
            impl $crate::Accepts<$message> for $name {
                type Reply = $reply;
                const NAME: &'static str = $crate::messages!(@name $variant $($wire_name)?);

                fn wrap(request: $crate::Request<$message, $reply>) -> Self {
                    Self::$variant(request)
                }
            }
        )?)?)*
    };
}

/// Takes the place of the reply in a [`Kind`](crate::Kind) whose messages are defined by [`messages!`].
#[derive(Clone, Copy, Debug)]
pub enum PerMessage {}

/// Says that `T` is one of the messages of this enum. Only [`messages!`] implements it.
#[diagnostic::on_unimplemented(
    message = "`{T}` is not one of the messages of `{Self}`",
    note = "in `messages!`, a message that others may send is written `Name({T}) -> Reply`"
)]
pub trait Accepts<T>: Messages {
    /// The type of the reply to the message.
    type Reply;

    #[doc(hidden)]
    const NAME: &'static str;

    #[doc(hidden)]
    fn wrap(request: Request<T, Self::Reply>) -> Self;
}

/// An enum that [`messages!`] has defined.
#[diagnostic::on_unimplemented(message = "`{Self}` has to be defined with `ractor_kube::messages!`")]
pub trait Messages: ractor::Message {
    /// The messages that others may send.
    const VARIANTS: &'static [Variant<Self>];

    /// How the request in this variant has come.
    fn delivery(&mut self) -> Delivery<'_>;
}

/// One message of the enum `S`, with its types hidden.
pub struct Variant<S> {
    pub(crate) name: &'static str,
    pub(crate) decode: Decoder,
    pub(crate) holds: fn(&Value) -> bool,
    pub(crate) wrap: fn(Envelope, Tracking) -> Option<S>,
}

impl<S> Variant<S> {
    /// The variant for the message `T`.
    pub const fn new<T, R>() -> Self
    where
        S: Accepts<T, Reply = R>,
        T: DeserializeOwned + Send + 'static,
        R: Serialize + Send + 'static,
    {
        Self {
            name: S::NAME,
            decode: decode_as::<T>,
            holds: |message| message.is::<T>(),
            wrap: |envelope, tracking| Request::new(envelope, tracking).map(S::wrap),
        }
    }

    /// Fails the build if two variants have the same name, because a host could not tell their messages apart.
    pub const fn check_names(mut variants: &[Self]) {
        while let [first, others @ ..] = variants {
            let mut rest: &[Self] = others;
            while let [other, later @ ..] = rest {
                assert!(
                    !is_same(first.name.as_bytes(), other.name.as_bytes()),
                    "two messages have the same name"
                );
                rest = later;
            }
            variants = others;
        }
    }
}

/// `==` cannot be used in a constant.
const fn is_same(mut one: &[u8], mut other: &[u8]) -> bool {
    if one.len() != other.len() {
        return false;
    }
    while let ([a, one_rest @ ..], [b, other_rest @ ..]) = (one, other) {
        if *a != *b {
            return false;
        }
        one = one_rest;
        other = other_rest;
    }
    true
}
