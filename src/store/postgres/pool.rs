//! The connections to PostgreSQL. The library bounds how many requests are under way, so the pool needs no limit.

use std::{
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_postgres::{AsyncMessage, Client, Config, SimpleQueryMessage, SimpleQueryRow};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{explain::Fault, url::Address};
use crate::{store::StoreError, text::setting};

/// The statements rely on this level, whatever the database's default is.
const READ_COMMITTED: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;";

pub(super) struct Pool {
    pub address: Address,
    idle: Mutex<Vec<Connection>>,
}

/// Dropping a `Connection` closes its socket.
pub(super) struct Connection {
    pub client: Client,
    /// The server has ended a commit's wait for a synchronous standby. It then reports success with only a warning.
    is_unreplicated: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

/// Closes the idle connections when a request fails or is given up, because they are likely to be dead too.
struct Suspicion<'a>(&'a Pool);

impl Drop for Suspicion<'_> {
    fn drop(&mut self) {
        self.0.close_idle();
    }
}

impl Pool {
    pub fn new(address: Address) -> Self {
        Self { address, idle: Mutex::default() }
    }

    pub fn close_idle(&self) {
        self.idle.lock().clear();
    }

    pub async fn run<T>(
        &self,
        request: impl AsyncFnOnce(&Connection) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        let suspicion = Suspicion(self);
        let connection: Connection = match self.take_idle() {
            Some(connection) => connection,
            None => self.connect().await.map_err(|fault| fault.explain(&self.address))?,
        };
        let outcome: Result<T, StoreError> =
            request(&connection).await.map_err(|fault| fault.explain(&self.address));
        if outcome.as_ref().err().is_none_or(StoreError::is_rejection) {
            std::mem::forget(suspicion);
            self.idle.lock().push(connection);
        }
        outcome
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|connection| !connection.client.is_closed());
        idle.pop()
    }

    async fn connect(&self) -> Result<Connection, Fault> {
        let address: Address = self.address.clone();
        let (config, tls) = spawn_blocking(move || read_files(&address))
            .await
            .map_err(|error| Fault::Setting(error.to_string()))?
            .map_err(Fault::Setting)?;
        let (client, mut messages) = config.connect(tls).await?;
        let is_unreplicated: Arc<AtomicBool> = Arc::default();
        let flag: Arc<AtomicBool> = is_unreplicated.clone();
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| messages.poll_message(context)).await {
                if matches!(message, AsyncMessage::Notice(notice) if notice.routine() == Some("SyncRepWaitForLSN"))
                {
                    flag.store(true, SeqCst);
                }
            }
        });
        Ok(Connection { client, is_unreplicated, _task: AbortOnDropHandle::new(task) })
    }
}

/// The password and the certificates are read for each connection, because they may have been replaced.
fn read_files(address: &Address) -> Result<(Config, MakeRustlsConnect), String> {
    let mut config: Config = address.config.clone();
    if let Some(path) = &address.password_file {
        let text: String = std::fs::read_to_string(path)
            .map_err(|error| format!("cannot read the password file {}: {error}", path.display()))?;
        config.password(
            setting(&text).ok_or_else(|| format!("the password file {} is empty", path.display()))?,
        );
    }
    Ok((config, MakeRustlsConnect::new(address.tls.client_config()?)))
}

impl Connection {
    /// Sends `sql` as one message, which is one transaction, and gives the rows of all its results.
    pub async fn rows(&self, sql: &str) -> Result<Vec<SimpleQueryRow>, Fault> {
        let messages: Vec<SimpleQueryMessage> =
            self.client.simple_query(&[READ_COMMITTED, sql].concat()).await?;
        if self.is_unreplicated.load(SeqCst) {
            return Err(Fault::Unreplicated);
        }
        let row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(messages.into_iter().filter_map(row).collect())
    }

    /// Like [`rows`](Self::rows), for a result of one value.
    pub async fn one_value(&self, sql: &str) -> Result<String, Fault> {
        self.rows(sql)
            .await?
            .iter()
            .find_map(|row| row.try_get(0).ok()?)
            .map(String::from)
            .ok_or(Fault::NoValue)
    }
}
