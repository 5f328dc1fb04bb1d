//! The twins' state in SQLite. Only a device's latest activation can write its row.

use std::{
    path::Path,
    sync::{Arc, Mutex},
};

use ractor_kube::Activation;
use rusqlite::{Connection, OptionalExtension, params};

use crate::{Outcome, twin::State};

#[derive(Clone)]
pub struct Store(Arc<Mutex<Connection>>);

impl Store {
    pub fn open(path: &Path) -> Outcome<Self> {
        let connection = Connection::open(path)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL;
             CREATE TABLE IF NOT EXISTS twins (device TEXT PRIMARY KEY, token INTEGER, state TEXT);
             CREATE TABLE IF NOT EXISTS settings (name TEXT PRIMARY KEY, value REAL);",
        )?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// Puts the activation's token on the row. From here on, no earlier activation can write.
    pub async fn claim(&self, activation: &Activation) -> Outcome<State> {
        let device = activation.identity().to_owned();
        let token = activation.token() as i64;
        let claim = "INSERT INTO twins VALUES (?1, ?2, '{}')
                     ON CONFLICT (device) DO UPDATE SET token = ?2 WHERE token < ?2 RETURNING state";
        let state: String =
            self.run(move |db| db.query_row(claim, params![device, token], |row| row.get(0))).await?;
        Ok(serde_json::from_str(&state)?)
    }

    pub async fn save(&self, activation: &Activation, state: &State) -> Outcome {
        let device = activation.identity().to_owned();
        let token = activation.token() as i64;
        let save = "UPDATE twins SET state = ?3 WHERE device = ?1 AND token = ?2";
        let state = serde_json::to_string(state)?;
        match self.run(move |db| db.execute(save, params![device, token, state])).await? {
            0 => Err("a later activation has taken over".into()),
            _ => Ok(()),
        }
    }

    /// The temperature above which a device is too hot.
    pub async fn limit(&self) -> Outcome<f64> {
        let read = "SELECT value FROM settings WHERE name = 'limit'";
        Ok(self.run(|db| db.query_row(read, [], |row| row.get(0)).optional()).await?.unwrap_or(80.0))
    }

    pub async fn set_limit(&self, limit: f64) -> Outcome {
        self.run(move |db| db.execute("REPLACE INTO settings VALUES ('limit', ?1)", [limit])).await.map(drop)
    }

    /// SQLite blocks, and a member whose runtime is blocked loses its lease.
    async fn run<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Outcome<T> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || Ok(query(&*store.0.lock().map_err(|_| "a query panicked")?)?))
            .await?
    }
}
