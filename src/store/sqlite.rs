//! A store in a SQLite file.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use rusqlite::{
    Connection, ErrorCode, OpenFlags, OptionalExtension, Transaction, TransactionBehavior, params,
};
use tokio::{sync::Mutex, task::spawn_blocking};

use super::{Claim, Content, EXPIRY_MARGIN, Key, Row, Store, StoreError, Write, format};

/// Times are milliseconds since 1970.
const SCHEMA: &str = "
CREATE TABLE IF NOT EXISTS ractor_kube_format (version INTEGER PRIMARY KEY, oldest_reader INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS ractor_kube_entities (
    key BLOB PRIMARY KEY,
    kind TEXT NOT NULL,
    identity TEXT NOT NULL,
    token INTEGER NOT NULL,
    fence INTEGER NOT NULL,
    sequence INTEGER NOT NULL DEFAULT 0,
    version INTEGER,
    state BLOB,
    summary TEXT,
    written_at INTEGER,
    expires_at INTEGER
);
CREATE INDEX IF NOT EXISTS ractor_kube_entities_expiry ON ractor_kube_entities (expires_at) WHERE expires_at IS NOT NULL;
INSERT OR IGNORE INTO ractor_kube_format VALUES (1, 1);
";

const CLAIM: &str = "
INSERT INTO ractor_kube_entities (key, kind, identity, token, fence, expires_at) VALUES (?1, ?2, ?3, ?4, ?5, ?7 + ?8)
ON CONFLICT (key) DO UPDATE SET
    token = ?4,
    fence = iif(token = ?4, fence, ?5),
    version = iif(expires_at <= ?7, NULL, version),
    state = iif(expires_at <= ?7, NULL, state),
    summary = iif(expires_at <= ?7, NULL, summary),
    expires_at = iif(state IS NULL OR expires_at <= ?7, ?7 + ?8, expires_at)
WHERE token <= ?4 OR token = ?6";

const READ: &str = "
SELECT token, fence, sequence, version, state, max(expires_at - ?2, 0) FROM ractor_kube_entities WHERE key = ?1";

const WRITE: &str = "
UPDATE ractor_kube_entities
SET sequence = ?3, version = ?4, state = ?5, summary = ?6, written_at = ?7, expires_at = ?7 + ?8
WHERE key = ?1 AND fence = ?2 AND sequence IN (?3 - 1, ?3)";

const REMOVE_EXPIRED: &str = "
DELETE FROM ractor_kube_entities WHERE rowid IN (
    SELECT rowid FROM ractor_kube_entities WHERE expires_at <= ?1 AND (state IS NULL OR expires_at <= ?1 - ?2) LIMIT ?3
)";

/// How long a request waits while another process writes to the file.
const BUSY_TIMEOUT: Duration = Duration::from_secs(2);

/// A store in a SQLite file, for members on one machine (feature `sqlite`).
///
/// All hosts have to open the same file, on a local disk. SQLite has one lock for the whole file, so a process that
/// freezes in the middle of a write holds up the other members until the process continues or dies.
#[derive(Clone, Debug)]
pub struct Sqlite {
    path: Arc<Path>,
    /// `None` until the first request.
    connection: Arc<Mutex<Option<OpenFile>>>,
}

#[derive(Debug)]
struct OpenFile {
    connection: Connection,
    /// See [`file_id`].
    id: Option<(u64, u64)>,
}

impl Sqlite {
    /// The store in the file at `path`. The member creates the file when it joins, but not the file's folder.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into().into(), connection: Arc::default() }
    }

    /// Runs `work` in one transaction, on a thread that may block. `work` also gets the time.
    async fn transact<T: Send + 'static>(
        &self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Transaction<'_>, i64) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        if self.path.as_os_str().is_empty() || *self.path == *Path::new(":memory:") {
            return Err(StoreError::unavailable(
                "SQLite needs the path of a file; for tests, use `store::Memory`",
            ));
        }
        let mut slot = self.connection.clone().lock_owned().await;
        let path: Arc<Path> = self.path.clone();
        let outcome = spawn_blocking(move || {
            slot.take_if(|file| file.id != file_id(&path));
            let OpenFile { connection, id } = match &mut *slot {
                Some(file) => file,
                empty => empty.insert(OpenFile { connection: connect(&path)?, id: file_id(&path) }),
            };
            let transaction: Transaction<'_> = connection.transaction_with_behavior(behavior)?;
            let value: T = work(&transaction, millis(UNIX_EPOCH.elapsed().unwrap_or_default()))?;
            transaction.commit()?;
            Ok((*id == file_id(&path)).then_some(value))
        });
        let value: Option<T> =
            outcome.await.map_err(StoreError::unavailable)?.map_err(|error| self.explain(&error))?;
        value.ok_or_else(|| StoreError::unavailable("the SQLite file was replaced during a request"))
    }

    fn explain(&self, error: &rusqlite::Error) -> StoreError {
        let text: String = format!("SQLite file {}: {error}", self.path.display());
        match error.sqlite_error_code() {
            Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig) => StoreError::rejected(text),
            Some(ErrorCode::CannotOpen) => {
                StoreError::unavailable(format_args!("{text}; check that its folder exists and is writable"))
            }
            _ => StoreError::unavailable(text),
        }
    }
}

/// The device and the inode of the file that is at `path` now. SQLite would go on writing to a file that has been
/// deleted or replaced. Other systems do not let an open file be replaced.
fn file_id(path: &Path) -> Option<(u64, u64)> {
    cfg_select! {
        unix => {
            use std::os::unix::fs::MetadataExt;
            path.metadata().ok().map(|file| (file.dev(), file.ino()))
        }
        _ => path.exists().then_some((0, 0)),
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    Ok(connection)
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis() as i64
}

fn read_row(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    let number = |column: usize| row.get::<_, i64>(column).map(i64::cast_unsigned);
    let version: Option<u32> = row.get(3)?;
    let state: Option<Vec<u8>> = row.get(4)?;
    let expires_in: Option<i64> = row.get(5)?;
    Ok(Row {
        token: number(0)?,
        fence: number(1)?,
        sequence: number(2)?,
        content: state.map(|state| Content { version: version.unwrap_or_default(), state: state.into() }),
        expires_in: expires_in.map(|time| Duration::from_millis(time.cast_unsigned())),
    })
}

impl Store for Sqlite {
    async fn open(&self) -> Result<(), StoreError> {
        let oldest_reader = self.transact(TransactionBehavior::Immediate, |transaction, _| {
            if !transaction.table_exists(None, "ractor_kube_format")? {
                transaction.execute_batch(SCHEMA)?;
            }
            transaction.query_row("SELECT max(oldest_reader) FROM ractor_kube_format", [], |row| row.get(0))
        });
        format::check(oldest_reader.await?)
    }

    async fn claim(&self, claims: &[Claim]) -> Result<Vec<bool>, StoreError> {
        let claims: Vec<Claim> = claims.to_vec();
        self.transact(TransactionBehavior::Immediate, move |transaction, now| {
            let mut statement = transaction.prepare(CLAIM)?;
            let apply = |Claim { name, token, fence, replaces, empty_lifetime }: &Claim| {
                let changed: usize = statement.execute(params![
                    name.key.0,
                    name.kind,
                    name.identity,
                    token.cast_signed(),
                    fence.cast_signed(),
                    replaces.map(u64::cast_signed),
                    now,
                    millis(*empty_lifetime)
                ])?;
                Ok(changed == 1)
            };
            claims.iter().map(apply).collect()
        })
        .await
    }

    async fn read(&self, keys: &[Key]) -> Result<Vec<Option<Row>>, StoreError> {
        let keys: Vec<Key> = keys.to_vec();
        self.transact(TransactionBehavior::Deferred, move |transaction, now| {
            let mut statement = transaction.prepare(READ)?;
            keys.iter().map(|key| statement.query_row(params![key.0, now], read_row).optional()).collect()
        })
        .await
    }

    async fn write(&self, writes: &[Write]) -> Result<Vec<bool>, StoreError> {
        let writes: Vec<Write> = writes.to_vec();
        self.transact(TransactionBehavior::Immediate, move |transaction, now| {
            let mut statement = transaction.prepare(WRITE)?;
            let apply = |Write { key, fence, sequence, content, summary, lifetime }: &Write| {
                let changed: usize = statement.execute(params![
                    key.0,
                    fence.cast_signed(),
                    sequence.cast_signed(),
                    content.as_ref().map(|content| content.version),
                    content.as_ref().map(|content| &content.state[..]),
                    summary,
                    now,
                    lifetime.map(millis)
                ])?;
                Ok(changed == 1)
            };
            writes.iter().map(apply).collect()
        })
        .await
    }

    async fn remove_expired(&self, limit: usize) -> Result<usize, StoreError> {
        self.transact(TransactionBehavior::Immediate, move |transaction, now| {
            transaction.execute(REMOVE_EXPIRED, params![now, millis(EXPIRY_MARGIN), limit as i64])
        })
        .await
    }
}
