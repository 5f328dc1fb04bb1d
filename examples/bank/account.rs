//! One durable entity for each account. The library loads and stores the balance.

use ractor::ActorProcessingErr;
use ractor_kube::{Durable, Kind, PerMessage, Turn};
use serde::{Deserialize, Serialize};

pub const ACCOUNT: Kind<AccountMessage, PerMessage> = Kind::new("account");

ractor_kube::messages! {
    pub enum AccountMessage {
        /// Returns the account after the deposit.
        Deposit(Deposit) -> Result<Account, Overflow>,
        Balance(Balance) -> Account,
    }
}

#[derive(Serialize, Deserialize)]
pub struct Deposit {
    pub cents: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Balance {}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("the account cannot hold that much")]
pub struct Overflow {}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Account {
    pub cents: u64,
}

pub struct Teller;

impl Durable for Teller {
    type Msg = AccountMessage;
    type State = Account;

    async fn handle(
        &mut self,
        _: &mut Turn,
        message: AccountMessage,
        account: &mut Account,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            // The caller gets this reply once the new balance is stored.
            AccountMessage::Deposit(request) => request.respond(|Deposit { cents }| {
                account.cents = account.cents.checked_add(cents).ok_or(Overflow {})?;
                Ok(account.clone())
            }),
            AccountMessage::Balance(request) => request.respond(|_| account.clone()),
        }
        Ok(())
    }

    /// For queries such as `SELECT identity, summary->'cents' FROM ractor_kube_entities`.
    fn summary(account: &Account) -> Option<impl Serialize> {
        Some(account)
    }
}
