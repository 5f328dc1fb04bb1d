//! A store in PostgreSQL.
//!
//! Each request that takes locks is one `Query` message with a small result. PostgreSQL runs such a message and commits
//! it without waiting for the client. So a member that freezes at any byte holds no lock. That is why the rows travel as
//! literals, and not as parameters.

mod answers;
mod calls;
mod explain;
mod literal;
mod pool;
mod tls;
mod url;

use std::{fmt, path::PathBuf, sync::Arc};

use tokio_postgres::{
    Row as SqlRow,
    error::SqlState,
    types::{ToSql, Type},
};

use self::{pool::Pool, url::Address};
use super::{
    Claim, Dated, Inspection, Key, KeyAnswer, KeyQuery, Move, Page, Place, READ_LIMIT, Row, Scan, Scanned,
    Store, StoreError, Write, format,
};
use crate::{Error, time::to_micros};

const READ: &str = "
SELECT wanted.place, ractor_kube_micros_1(now()), e.token, e.fence, e.sequence, e.version, e.state, e.receipts,
       ractor_kube_micros_1(e.expires_at)
FROM unnest($1) WITH ORDINALITY AS wanted (key, place)
LEFT JOIN LATERAL (SELECT * FROM ractor_kube_entities WHERE key = wanted.key LIMIT 1) e ON true";

/// Gives the two counts in each row, and at least one row.
const INSPECT: &str = "
SELECT m.*, counts.* FROM (
    SELECT (SELECT count(*) FROM (SELECT FROM ractor_kube_messages WHERE stage = 1 ORDER BY receiver LIMIT 1000000) ready),
           (SELECT count(*) FROM (SELECT FROM ractor_kube_messages WHERE stage = 2 ORDER BY receiver LIMIT 1000000) parked)
    OFFSET 0
) counts LEFT JOIN (
    SELECT stage, receiver, due, id, not_before, attempts, error, reminder, address, NULL::bytea FROM ractor_kube_messages
    WHERE error IS NOT NULL AND (receiver, due, id) > ($1, $2, $3) ORDER BY receiver, due, id LIMIT $4
) m ON true ORDER BY m.receiver, m.due, m.id";

const SURVEY: &str = "
SELECT concat_ws(' ', current_setting('server_encoding'), current_setting('transaction_read_only'),
                 to_regclass('ractor_kube_format') IS NOT NULL)";

/// A store in PostgreSQL 12 or later (feature `postgres`).
///
/// A member opens up to 8 connections. They may go through PgBouncer in transaction mode.
///
/// ```
/// # fn main() -> Result<(), ractor_kube::Error> {
/// let store = ractor_kube::store::Postgres::new("postgres://shop@db.shop.svc/shop?sslmode=verify-full")?
///     .password_file("/secrets/database/password");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Postgres(Arc<Pool>);

impl Postgres {
    /// The SQL that creates the tables and functions. A member runs this SQL by itself if the tables are missing. If the
    /// member's role may not, run the SQL as a role that may.
    pub const SCHEMA: &str = include_str!("postgres/schema.sql");

    /// The store at a URL such as `postgres://user:password@host:5432/database?sslmode=require`. This method does not
    /// connect. `docs/stores.md` lists the URL's parameters.
    ///
    /// # Errors
    /// [`Config`](crate::ErrorKind::Config) if the URL cannot be used. The error never quotes the URL.
    pub fn new(url: impl AsRef<str>) -> Result<Self, Error> {
        let address = Address::parse(url.as_ref())
            .map_err(|fault| Error::config(format!("the PostgreSQL URL cannot be used: {fault}")))?;
        Ok(Self(Arc::new(Pool::new(address))))
    }

    /// Reads the password from this file for each new connection, so that a new password needs no restart.
    #[must_use]
    pub fn password_file(self, path: impl Into<PathBuf>) -> Self {
        Self(Arc::new(Pool::new(Address { password_file: Some(path.into()), ..self.0.address.clone() })))
    }

    /// Calls one of the schema's functions with `count` rows, and says for each row whether it took effect.
    async fn apply(&self, call: String, count: usize) -> Result<Vec<bool>, StoreError> {
        let missed: String = self.0.run(async |connection| connection.one_value(&call).await).await?;
        answers::applied(&missed, count).ok_or_else(unreadable)
    }

    /// Runs a statement that takes no locks.
    async fn query(
        &self,
        sql: &str,
        parameters: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<SqlRow>, StoreError> {
        self.0.run(async |connection| Ok(connection.client.query_typed(sql, parameters).await?)).await
    }
}

fn unreadable() -> StoreError {
    StoreError::unavailable("PostgreSQL gave an answer that does not fit the library's tables")
}

fn slices(keys: &[Key]) -> Vec<&[u8]> {
    keys.iter().map(|key| &key.0[..]).collect()
}

impl Store for Postgres {
    async fn open(&self) -> Result<(), StoreError> {
        let survey: String = self.0.run(async |connection| connection.one_value(SURVEY).await).await?;
        let fault = |fault: &str| {
            self.0.close_idle();
            Err(StoreError::unavailable(format_args!("{}: {fault}", self.0.address)))
        };
        let has_tables: bool = match survey.split(' ').collect::<Vec<&str>>()[..] {
            ["UTF8" | "SQL_ASCII", "off", has_tables] => has_tables == "t",
            [_, "on", _] => return fault("the server is read-only; give the URL of the primary"),
            _ => return fault("the database cannot hold every identity; create it with ENCODING 'UTF8'"),
        };
        let oldest_reader = self.0.run(async |connection| {
            if !has_tables {
                connection.client.batch_execute(Self::SCHEMA).await.map_err(|error| {
                    let lacks_right: bool = error.code() == Some(&SqlState::INSUFFICIENT_PRIVILEGE);
                    if lacks_right { explain::Fault::MayNotCreate(error) } else { error.into() }
                })?;
            }
            connection.one_value("SELECT max(oldest_reader) FROM ractor_kube_format").await
        });
        format::check(oldest_reader.await?.parse().map_err(|_| unreadable())?)
    }

    async fn claim(&self, claims: &[Claim]) -> Result<Vec<bool>, StoreError> {
        self.apply(calls::claim(claims), claims.len()).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Dated<Vec<Option<Row>>>, StoreError> {
        answers::rows(&self.query(READ, &[(&slices(keys), Type::BYTEA_ARRAY)]).await?, keys.len())
            .ok_or_else(unreadable)
    }

    async fn write(&self, writes: &[Write]) -> Result<Vec<bool>, StoreError> {
        self.apply(calls::write(writes), writes.len()).await
    }

    async fn read_messages(&self, receivers: &[Key], limit: usize) -> Result<Dated<Vec<Page>>, StoreError> {
        let sql: String = format!("SELECT * FROM ractor_kube_messages_1($1, {limit}, {READ_LIMIT})");
        let found: Vec<SqlRow> = self.query(&sql, &[(&slices(receivers), Type::BYTEA_ARRAY)]).await?;
        answers::pages(&found, receivers.len(), limit).ok_or_else(unreadable)
    }

    async fn move_messages(&self, moves: &[Move]) -> Result<Vec<bool>, StoreError> {
        self.apply(calls::move_messages(moves), moves.len()).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Dated<Scanned>, StoreError> {
        let sql: String = calls::scan(scan);
        answers::scanned(&self.0.run(async |connection| connection.rows(&sql).await).await?)
            .ok_or_else(unreadable)
    }

    async fn inspect(&self, after: Option<Place>, limit: usize) -> Result<Inspection, StoreError> {
        let receiver: Vec<u8> = after.map(|place| place.receiver.0.into()).unwrap_or_default();
        let due: i64 = after.map_or(0, |place| to_micros(place.due).cast_signed());
        let id: Vec<u8> = after.map(|place| place.id.0.to_be_bytes().into()).unwrap_or_default();
        let limit = limit as i64;
        let found: Vec<SqlRow> = self
            .query(
                INSPECT,
                &[(&receiver, Type::BYTEA), (&due, Type::INT8), (&id, Type::BYTEA), (&limit, Type::INT8)],
            )
            .await?;
        let count =
            |column: usize| found.first().and_then(|row| answers::number(row, column)).ok_or_else(unreadable);
        Ok(Inspection {
            ready: count(10)?,
            parked: count(11)?,
            failing: found.iter().filter_map(answers::message).collect(),
        })
    }

    async fn read_keys(&self, queries: &[KeyQuery]) -> Result<Vec<KeyAnswer>, StoreError> {
        let keys: Vec<&[u8]> = queries.iter().map(|query| &query.key.0[..]).collect();
        let limits: Vec<i64> = queries.iter().map(|query| query.limit as i64).collect();
        let found: Vec<SqlRow> = self
            .query(
                "SELECT * FROM ractor_kube_keys_1($1, $2)",
                &[(&keys, Type::BYTEA_ARRAY), (&limits, Type::INT8_ARRAY)],
            )
            .await?;
        answers::keys(&found, queries.len()).ok_or_else(unreadable)
    }

    async fn remove_expired(&self, limit: usize) -> Result<usize, StoreError> {
        let remove: String = format!(
            "WITH expired AS MATERIALIZED (
                SELECT key, state IS NULL AS is_empty FROM ractor_kube_entities WHERE expires_at <= now()
                ORDER BY expires_at LIMIT {limit} FOR UPDATE SKIP LOCKED
            ), removed AS (
                DELETE FROM ractor_kube_entities WHERE key = ANY (ARRAY(SELECT key FROM expired WHERE is_empty))
            ), emptied AS (
                UPDATE ractor_kube_entities
                SET version = NULL, state = NULL, summary = NULL, expires_at = now() + interval '1 hour'
                WHERE key = ANY (ARRAY(SELECT key FROM expired WHERE NOT is_empty))
            ), keys AS (
                DELETE FROM ractor_kube_keys WHERE key = ANY (ARRAY(
                    SELECT key FROM ractor_kube_keys WHERE expires_at <= now()
                    ORDER BY expires_at LIMIT {limit} FOR UPDATE SKIP LOCKED
                )) RETURNING 1
            ) SELECT greatest((SELECT count(*) FROM expired), (SELECT count(*) FROM keys))"
        );
        let count: String = self.0.run(async |connection| connection.one_value(&remove).await).await?;
        count.parse().map_err(|_| unreadable())
    }
}

/// Shows the server and the database, and never the password.
impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Postgres").field(&format_args!("{}", self.0.address)).finish()
    }
}
