//! One durable entity for each account. The library stores the balance, the credits on their way and the reminders.

use std::time::Duration;

use ractor::ActorProcessingErr;
use ractor_kube::{Durable, Kind, PerMessage, Schedule, Turn};
use serde::{Deserialize, Serialize};

pub const ACCOUNT: Kind<AccountMessage, PerMessage> = Kind::new("account");

ractor_kube::messages! {
    pub enum AccountMessage {
        Deposit(Deposit) -> Result<Funds, Refusal>,
        /// Returns the sender's funds.
        Transfer(Transfer) -> Result<Funds, Refusal>,
        Later(Later) -> (),
        /// The second half of a transfer, or a deposit that has fallen due.
        Credit(Credit) -> (),
        Balance(Balance) -> Funds,
    }
}

#[derive(Serialize, Deserialize)]
pub struct Deposit {
    pub cents: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Transfer {
    pub to: String,
    pub cents: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Later {
    pub cents: u64,
    pub after_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Credit {
    pub cents: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Balance {}

#[derive(Serialize, Deserialize)]
pub struct Funds {
    pub cents: u64,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the account cannot hold that much")]
    TooMuch,
    #[error("the account has too little")]
    TooLittle,
    #[error("`to` is empty or too long")]
    NoReceiver,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Account {
    cents: u64,
    /// How many deposits have been put off, which gives each its own reminder.
    #[serde(default)]
    reminders: u64,
}

impl Account {
    fn add(&mut self, cents: u64) -> Result<Funds, Refusal> {
        self.cents = self.cents.checked_add(cents).ok_or(Refusal::TooMuch)?;
        Ok(self.funds())
    }

    /// The debit and the credit's message are stored in one transaction.
    fn transfer(
        &mut self,
        turn: &mut Turn<AccountMessage>,
        Transfer { to, cents }: Transfer,
    ) -> Result<Funds, Refusal> {
        let left: u64 = self.cents.checked_sub(cents).ok_or(Refusal::TooLittle)?;
        if to.is_empty() || turn.send(ACCOUNT, to, Credit { cents }).is_err() {
            return Err(Refusal::NoReceiver);
        }
        self.cents = left;
        Ok(self.funds())
    }

    fn funds(&self) -> Funds {
        Funds { cents: self.cents }
    }
}

pub struct Teller;

impl Durable for Teller {
    type Msg = AccountMessage;
    type State = Account;

    /// A caller gets its reply once the turn is stored.
    async fn handle(
        &mut self,
        turn: &mut Turn<Self::Msg>,
        message: AccountMessage,
        account: &mut Account,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            AccountMessage::Deposit(request) => request.respond(|Deposit { cents }| account.add(cents)),
            AccountMessage::Transfer(request) => request.respond(|transfer| account.transfer(turn, transfer)),
            AccountMessage::Later(request) => {
                let (Later { cents, after_ms }, _) = request.into_parts();
                account.reminders += 1;
                let schedule = Schedule::after(Duration::from_millis(after_ms));
                turn.remind(format!("deposit {}", account.reminders), schedule, Credit { cents })?;
            }
            // A credit that does not fit fails its turn. The library tries the credit again, and then parks it.
            AccountMessage::Credit(request) => _ = account.add(request.into_parts().0.cents)?,
            AccountMessage::Balance(request) => request.respond(|_| account.funds()),
        }
        Ok(())
    }

    /// For queries such as `SELECT identity, summary->'cents' FROM ractor_kube_entities`.
    fn summary(account: &Account) -> Option<impl Serialize> {
        Some(account.funds())
    }
}
