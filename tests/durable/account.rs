//! An account whose messages reach every path of a turn.

use std::time::Duration;

use ractor::ActorProcessingErr;
use ractor_kube::{Activation, CallError, Durable, Kind, PerMessage, Topic, Turn};
use serde::{Deserialize, Serialize};

pub const ACCOUNT: Kind<AccountMessage, PerMessage> =
    Kind::new("account").idle_timeout(Duration::from_secs(60));
pub const NEWS: Topic<i64> = Topic::new("news");

ractor_kube::messages! {
    pub enum AccountMessage {
        Deposit(Deposit) -> i64,
        Balance(Balance) -> i64,
        Exists(Exists) -> bool,
        /// Adds a cent, and answers only by returning.
        Touch(Touch) -> (),
        /// Adds a cent and replies, and then does what it says.
        Misbehave(Misbehave) -> i64,
        /// Adds a cent, and leaves the reply to a task.
        Defer(Defer) -> i64,
        /// Deposits the balance into another account.
        Copy(Copy) -> Result<i64, CallError>,
        /// Calls another account, which replies and then calls back. That account notes how its call has ended.
        Ask(Ask) -> (),
        CallBack(CallBack) -> (),
        /// Fails before it has replied.
        GiveUp(GiveUp) -> i64,
        Publish(Publish) -> (),
        Note(Note) -> (),
        Close(Close) -> i64,
    }
}

#[derive(Serialize, Deserialize)]
pub struct Deposit(pub i64);
#[derive(Serialize, Deserialize)]
pub struct Balance;
#[derive(Serialize, Deserialize)]
pub struct Exists;
#[derive(Serialize, Deserialize)]
pub struct Touch;
#[derive(Serialize, Deserialize)]
pub struct Defer;
#[derive(Serialize, Deserialize)]
pub struct Copy(pub String);
#[derive(Serialize, Deserialize)]
pub struct Ask(pub String);
#[derive(Serialize, Deserialize)]
pub struct CallBack(String);
#[derive(Serialize, Deserialize)]
pub struct GiveUp;
#[derive(Serialize, Deserialize)]
pub struct Publish;
#[derive(Serialize, Deserialize)]
pub struct Note(pub String);
#[derive(Serialize, Deserialize)]
pub struct Close;

#[derive(Serialize, Deserialize)]
pub enum Misbehave {
    Fail,
    Panic,
    Grow,
    MakeUndecodable,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    pub cents: i64,
    note: String,
    padding: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    poison: Option<Poison>,
}

#[derive(Serialize, Deserialize)]
enum Poison {
    #[serde(skip_deserializing)]
    Unreadable,
}

pub struct Teller(pub Activation);

impl Durable for Teller {
    type Msg = AccountMessage;
    type State = Account;

    async fn handle(
        &mut self,
        turn: &mut Turn<Self::Msg>,
        message: AccountMessage,
        account: &mut Account,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            AccountMessage::Deposit(request) => request.respond(|Deposit(cents)| {
                account.cents += cents;
                account.cents
            }),
            AccountMessage::Balance(request) => request.respond(|_| account.cents),
            AccountMessage::Exists(request) => request.respond(|_| turn.exists()),
            AccountMessage::Touch(_) => account.cents += 1,
            AccountMessage::Misbehave(request) => {
                let (how, reply) = request.into_parts();
                account.cents += 1;
                reply.send(account.cents);
                match how {
                    Misbehave::Fail => return Err("a handler's error".into()),
                    Misbehave::Panic => panic!("a handler's bug"),
                    Misbehave::Grow => account.padding = "x".repeat(4 << 20),
                    Misbehave::MakeUndecodable => account.poison = Some(Poison::Unreadable),
                }
            }
            AccountMessage::Defer(request) => {
                account.cents += 1;
                let cents = account.cents;
                tokio::spawn(async move { request.respond(|_| cents) });
            }
            AccountMessage::Copy(request) => {
                let (Copy(to), reply) = request.into_parts();
                reply.send(self.0.cluster().entity(ACCOUNT, to).call(Deposit(account.cents)).await);
            }
            AccountMessage::Ask(request) => {
                let (Ask(other), reply) = request.into_parts();
                self.0.cluster().entity(ACCOUNT, other).call(CallBack(turn.identity().into())).await?;
                reply.send(());
            }
            AccountMessage::CallBack(request) => {
                let (CallBack(caller), reply) = request.into_parts();
                reply.send(());
                let outcome = self.0.cluster().entity(ACCOUNT, caller).call(Balance).await;
                account.note = format!("{:?}", outcome.map_err(|error| error.kind()));
            }
            AccountMessage::GiveUp(request) => {
                let _parts = request.into_parts();
                return Err("a handler's error".into());
            }
            AccountMessage::Publish(_) => self.0.cluster().publish(&NEWS, &account.cents).await?,
            AccountMessage::Note(request) => request.respond(|Note(note)| account.note = note),
            AccountMessage::Close(request) => {
                turn.delete();
                request.respond(|_| account.cents);
            }
        }
        Ok(())
    }

    fn summary(account: &Account) -> Option<impl Serialize> {
        Some(serde_json::json!({"cents": account.cents, "note": account.note}))
    }
}
