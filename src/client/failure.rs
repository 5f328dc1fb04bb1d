//! Why one attempt at a call failed, and whether another attempt may succeed.

use std::fmt;

use crate::{
    Member,
    message::{
        CallError,
        CallErrorKind::{self, *},
        chain::Chain,
        protocol::{Code, IDENTITY_LIMIT, Load},
    },
    text::Escaped,
};

pub(crate) struct Failure {
    pub kind: CallErrorKind,
    pub cause: String,
    pub delivered: bool,
    /// The message was not delivered, and waiting may help.
    pub transient: bool,
    /// How busy the host's workers are, if the host refused the job because they are busy.
    pub load: Option<Load>,
    /// The id of the host that the job should go to.
    pub redirect: Option<String>,
    /// What the host has answered.
    pub code: Option<Code>,
}

impl Failure {
    pub fn new(kind: CallErrorKind, cause: impl fmt::Display) -> Self {
        let cause = cause.to_string();
        let delivered = kind == OutcomeUnknown;
        Self { kind, cause, delivered, transient: false, load: None, redirect: None, code: None }
    }

    pub fn transient(self, transient: bool) -> Self {
        Self { transient, ..self }
    }

    pub fn of_reply(kind: CallErrorKind, cause: impl fmt::Display) -> Self {
        Self { delivered: true, ..Self::new(kind, cause) }
    }

    pub fn of_cycle(cycle: &Chain) -> Self {
        Self::new(Cycle, format_args!("it would wait for itself: {cycle}"))
    }

    /// `receiver` describes the actor of this `kind` and `identity`.
    pub fn into_error(self, verb: &str, receiver: &str, kind: &str, identity: Option<&str>) -> CallError {
        CallError {
            kind: self.kind,
            delivered: self.delivered,
            message: format!("cannot {verb} {receiver}: {}", self.cause),
            actor_kind: Some(kind.into()),
            identity: identity.filter(|identity| identity.len() <= IDENTITY_LIMIT).map(Into::into),
        }
    }

    /// Whether the message was cut short by a fault of its host or of the link.
    pub fn is_interruption(&self) -> bool {
        self.code == Some(Code::Interrupted)
    }

    pub fn of(code: Code, owner: &Member, body: &[u8]) -> Self {
        Self { code: Some(code), ..Self::explain(code, owner, body) }
    }

    fn explain(code: Code, owner: &Member, body: &[u8]) -> Self {
        let detail = String::from_utf8_lossy(body);
        let detail = Escaped(&detail);
        match code {
            Code::NotHere => Self::new(NotDelivered, format_args!("{owner} could not take it over in time"))
                .transient(true),
            Code::NoSuchKind => {
                let remedy =
                    "Register the kind there with `Builder::entity`, `workers` or `callable_singleton`";
                Self::new(NoHost, format_args!("{owner} has no factory for it. {remedy}"))
            }
            Code::Overloaded => Self::new(Overloaded, format_args!("too much is waiting for it on {owner}")),
            Code::BadMessage => {
                Self::new(Undecodable, format_args!("{owner} cannot decode the message: {detail}"))
            }
            Code::Dropped => Self::new(
                NotDelivered,
                format_args!("it failed to start, or dropped the request unopened, on {owner}"),
            ),
            Code::Withdrawn => Self::new(
                NotDelivered,
                format_args!("its deadline passed while the message waited on {owner}"),
            ),
            Code::UnknownMessage => {
                Self::new(UnknownMessage, format_args!("{owner} does not know the message `{detail}`"))
            }
            Code::Busy => Self {
                load: Load::decode(body),
                ..Self::new(Overloaded, format_args!("no worker is free on {owner}"))
            },
            Code::Redirected => Self {
                redirect: Some(String::from_utf8_lossy(body).into()),
                ..Self::new(NotDelivered, format_args!("no worker was free on {owner} in time"))
                    .transient(true)
            },
            Code::Unsupported => Self::new(
                Unsupported,
                format_args!(
                    "{owner} runs an earlier release of ractor-kube, which cannot do what was asked"
                ),
            ),
            Code::BadState => {
                Self::new(Undecodable, format_args!("{owner} cannot load its stored state: {detail}"))
            }
            Code::StateTooLarge => Self::of_reply(TooLarge, format_args!("on {owner}, its handler {detail}")),
            Code::Cycle => Self::new(Cycle, "it would wait for itself"),
            Code::ReplyRefused => {
                Self::of_reply(Overloaded, format_args!("{owner} has too much queued to send its reply"))
            }
            Code::ReplyTooLarge => Self::of_reply(TooLarge, "its reply is larger than 4 MiB"),
            Code::BadReply => {
                Self::of_reply(Undecodable, format_args!("its reply cannot be encoded: {detail}"))
            }
            Code::NotDurable => Self::new(
                Unsupported,
                format_args!(
                    "the kind is not durable on {owner}, so it cannot recognize a call that it has had before"
                ),
            ),
            Code::KeyReused => Self::new(BadKey, "its idempotency key has been used with another message"),
            Code::NoReply | Code::Interrupted if !body.is_empty() => {
                Self::new(OutcomeUnknown, format_args!("on {owner}, its handler {detail}"))
            }
            Code::NoReply | Code::Interrupted | Code::Done => {
                Self::new(OutcomeUnknown, "it took the message and gave no reply")
            }
        }
    }
}
