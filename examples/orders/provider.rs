//! Plays a payment provider. Like a real provider, it charges each idempotency key once.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::sleep;

pub const EMPTY_CARD: &str = "empty";

/// The cents that have been charged, by key.
#[derive(Clone, Default)]
pub struct Provider(Arc<Mutex<BTreeMap<String, u64>>>);

impl Provider {
    /// Returns whether the card has paid.
    pub async fn charge(&self, key: &str, card: &str, cents: u64) -> bool {
        let is_paid: bool = card != EMPTY_CARD;
        if is_paid {
            self.0.lock().insert(key.into(), cents);
        }
        sleep(Duration::from_millis(200)).await;
        is_paid
    }

    pub fn takings(&self) -> u64 {
        self.0.lock().values().sum()
    }
}
