//! A store in PostgreSQL.
//!
//! Each request that takes locks is one `Query` message with a small result. PostgreSQL runs such a message and commits
//! it without waiting for the client. So a member that freezes at any byte holds no lock. That is why the rows travel as
//! literals, and not as parameters.

mod explain;
mod literal;
mod pool;
mod tls;
mod url;

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use tokio_postgres::{error::SqlState, types::Type};

use self::{literal::Call, pool::Pool, url::Address};
use super::{Claim, Content, EXPIRY_MARGIN, Key, Row, Store, StoreError, Write, format};
use crate::Error;

const READ: &str = "
SELECT wanted.place, e.token, e.fence, e.sequence, e.version, e.state,
       (extract(epoch FROM e.expires_at - now()) * 1000)::bigint
FROM unnest($1) WITH ORDINALITY AS wanted (key, place)
CROSS JOIN LATERAL (SELECT * FROM ractor_kube_entities WHERE key = wanted.key LIMIT 1) e";

const SURVEY: &str = "
SELECT concat_ws(' ', current_setting('server_encoding'), current_setting('transaction_read_only'),
                 to_regclass('ractor_kube_format') IS NOT NULL)";

/// A store in PostgreSQL 12 or later (feature `postgres`).
///
/// A member opens up to 5 connections. They may go through PgBouncer in transaction mode.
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
    async fn apply(&self, call: Call, count: usize) -> Result<Vec<bool>, StoreError> {
        let missed: String =
            self.0.run(async |connection| connection.one_value(&call.finish()).await).await?;
        let mut applied: Vec<bool> = vec![true; count];
        for place in missed.split(['{', ',', '}']).filter(|place| !place.is_empty()) {
            let index: Option<usize> = place.parse::<usize>().ok().and_then(|place| place.checked_sub(1));
            *index.and_then(|index| applied.get_mut(index)).ok_or_else(unreadable)? = false;
        }
        Ok(applied)
    }
}

fn unreadable() -> StoreError {
    StoreError::unavailable("PostgreSQL gave an answer that does not fit the library's tables")
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}

fn read_row(row: &tokio_postgres::Row) -> Result<(usize, Row), tokio_postgres::Error> {
    let number = |column: usize| row.try_get::<_, i64>(column).map(i64::cast_unsigned);
    let version: Option<i64> = row.try_get(4)?;
    let state: Option<Vec<u8>> = row.try_get(5)?;
    let expires_in: Option<i64> = row.try_get(6)?;
    let content =
        |state: Vec<u8>| Content { version: version.unwrap_or_default() as u32, state: state.into() };
    let read = Row {
        token: number(1)?,
        fence: number(2)?,
        sequence: number(3)?,
        content: state.map(content),
        expires_in: expires_in.map(|time| Duration::from_millis(time.max(0).cast_unsigned())),
    };
    Ok((number(0)? as usize - 1, read))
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
        let call = Call::new("ractor_kube_claim_1")
            .bytes(claims.iter().map(|claim| Some(&claim.name.key.0[..])))
            .bytes(claims.iter().map(|claim| Some(claim.name.kind.as_bytes())))
            .bytes(claims.iter().map(|claim| Some(claim.name.identity.as_bytes())))
            .numbers(claims.iter().map(|claim| Some(claim.token)))
            .numbers(claims.iter().map(|claim| Some(claim.fence)))
            .numbers(claims.iter().map(|claim| claim.replaces))
            .numbers(claims.iter().map(|claim| Some(millis(claim.empty_lifetime))));
        self.apply(call, claims.len()).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Row>>, StoreError> {
        let wanted: Vec<&[u8]> = keys.iter().map(|key| &key.0[..]).collect();
        let read = self.0.run(async |connection| {
            let mut rows: Vec<Option<Row>> = vec![None; keys.len()];
            for found in connection.client.query_typed(READ, &[(&wanted, Type::BYTEA_ARRAY)]).await? {
                let (index, row) = read_row(&found)?;
                rows[index] = Some(row);
            }
            Ok(rows)
        });
        read.await
    }

    async fn write(&self, writes: &[Write]) -> Result<Vec<bool>, StoreError> {
        let call = Call::new("ractor_kube_write_1")
            .bytes(writes.iter().map(|write| Some(&write.key.0[..])))
            .numbers(writes.iter().map(|write| Some(write.fence)))
            .numbers(writes.iter().map(|write| Some(write.sequence)))
            .numbers(writes.iter().map(|write| write.content.as_ref().map(|content| content.version.into())))
            .bytes(writes.iter().map(|write| write.content.as_ref().map(|content| &content.state[..])))
            .bytes(writes.iter().map(|write| write.summary.as_deref().map(str::as_bytes)))
            .numbers(writes.iter().map(|write| write.lifetime.map(millis)));
        self.apply(call, writes.len()).await
    }

    async fn remove_expired(&self, limit: usize) -> Result<usize, StoreError> {
        let margin: u64 = EXPIRY_MARGIN.as_secs();
        let remove: String = format!(
            "WITH removed AS (
                DELETE FROM ractor_kube_entities WHERE key = ANY (ARRAY(
                    SELECT key FROM ractor_kube_entities
                    WHERE expires_at <= now() AND (state IS NULL OR expires_at <= now() - interval '{margin} s')
                    ORDER BY expires_at LIMIT {limit} FOR UPDATE SKIP LOCKED
                )) RETURNING 1
            ) SELECT count(*) FROM removed"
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
