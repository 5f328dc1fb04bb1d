//! A store in a SQLite file.

mod messages;
mod rows;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use rusqlite::{
    Connection, ErrorCode, OpenFlags, Transaction,
    TransactionBehavior::{self, Deferred, Immediate},
};
use tokio::{sync::Mutex, task::spawn_blocking};

use super::{
    Claim, Dated, Inspection, Key, KeyAnswer, KeyQuery, Move, Page, Place, Row, Scan, Scanned, Store,
    StoreError, Write, format,
};
use crate::time::{from_micros, to_micros};

const SCHEMA: &str = include_str!("sqlite/schema.sql");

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
        work: impl FnOnce(&Transaction<'_>, SystemTime) -> rusqlite::Result<T> + Send + 'static,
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
            let value: T = work(&transaction, from_micros(to_micros(SystemTime::now())))?;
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
    connection.set_prepared_statement_cache_capacity(32);
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")?;
    Ok(connection)
}

/// A time as a column holds it.
fn column(time: SystemTime) -> i64 {
    to_micros(time).cast_signed()
}

fn time_in(column: i64) -> SystemTime {
    from_micros(column.max(0).cast_unsigned())
}

impl Store for Sqlite {
    async fn open(&self) -> Result<(), StoreError> {
        let oldest_reader = self.transact(Immediate, |transaction, _| {
            if !transaction.table_exists(None, "ractor_kube_format")? {
                transaction.execute_batch(SCHEMA)?;
            }
            transaction.query_row("SELECT max(oldest_reader) FROM ractor_kube_format", [], |row| row.get(0))
        });
        format::check(oldest_reader.await?)
    }

    async fn claim(&self, claims: &[Claim]) -> Result<Vec<bool>, StoreError> {
        let claims: Vec<Claim> = claims.to_vec();
        self.transact(Immediate, move |sql, now| {
            claims.iter().map(|claim| rows::claim(sql, claim, now)).collect()
        })
        .await
    }

    async fn read(&self, keys: &[Key]) -> Result<Dated<Vec<Option<Row>>>, StoreError> {
        let keys: Vec<Key> = keys.to_vec();
        self.transact(Deferred, move |sql, now| {
            Ok(Dated { now, value: keys.iter().map(|key| rows::read(sql, key)).collect::<Result<_, _>>()? })
        })
        .await
    }

    async fn write(&self, writes: &[Write]) -> Result<Vec<bool>, StoreError> {
        let writes: Vec<Write> = writes.to_vec();
        self.transact(Immediate, move |sql, now| {
            writes.iter().map(|write| rows::write(sql, write, now)).collect()
        })
        .await
    }

    async fn read_messages(&self, receivers: &[Key], limit: usize) -> Result<Dated<Vec<Page>>, StoreError> {
        let receivers: Vec<Key> = receivers.to_vec();
        self.transact(Deferred, move |sql, now| {
            Ok(Dated { now, value: messages::read(sql, &receivers, limit)? })
        })
        .await
    }

    async fn move_messages(&self, moves: &[Move]) -> Result<Vec<bool>, StoreError> {
        let moves: Vec<Move> = moves.to_vec();
        self.transact(Immediate, move |sql, _| {
            moves.iter().map(|change| messages::apply_move(sql, change)).collect()
        })
        .await
    }

    async fn scan(&self, scan: &Scan) -> Result<Dated<Scanned>, StoreError> {
        let scan: Scan = scan.clone();
        self.transact(Immediate, move |sql, now| {
            let value = Scanned { sequence: rows::beat(sql, &scan)?, ..messages::scan(sql, &scan, now)? };
            Ok(Dated { now, value })
        })
        .await
    }

    async fn inspect(&self, after: Option<Place>, limit: usize) -> Result<Inspection, StoreError> {
        self.transact(Deferred, move |sql, _| messages::inspect(sql, after, limit)).await
    }

    async fn read_keys(&self, queries: &[KeyQuery]) -> Result<Vec<KeyAnswer>, StoreError> {
        let queries: Vec<KeyQuery> = queries.to_vec();
        self.transact(Deferred, move |sql, now| {
            queries.iter().map(|query| rows::read_key(sql, query, now)).collect()
        })
        .await
    }

    async fn remove_expired(&self, limit: usize) -> Result<usize, StoreError> {
        self.transact(Immediate, move |sql, now| rows::remove_expired(sql, limit, now)).await
    }
}
