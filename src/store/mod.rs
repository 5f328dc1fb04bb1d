//! Where [durable entities](crate::Durable) keep their state, their messages and their idempotency keys.
//!
//! | Store | Feature | For |
//! |---|---|---|
//! | `Postgres` | `postgres` | Production |
//! | `Sqlite` | `sqlite` | Members on one machine |
//! | `Memory` | `local` | Tests. It can be told to be slow, to fail, and to lose an answer |
//!
//! To use another database, implement [`Store`], and run the `conformance` suite on it (feature `local`).

#[cfg(feature = "local")]
pub mod conformance;
mod erased;
mod error;
mod failing;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod format;
#[cfg(feature = "local")]
mod memory;
mod messages;
#[cfg(feature = "postgres")]
mod postgres;
mod rows;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(test, feature = "local"))]
mod table;

pub(crate) use erased::AnyStore;
pub use error::StoreError;
pub use failing::{FailingMessage, FailingMessages};
#[cfg(feature = "local")]
pub use memory::{Backup, Memory};
pub use messages::{Inspection, Message, Move, Page, Place, Progress, Scan, Scanned, Sighting, Stage};
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
pub(crate) use rows::displayable;
pub use rows::{
    Claim, Content, Dated, EMPTY_LIFETIME, Effects, Key, KeyAnswer, KeyQuery, KeyRecord, Name, NewState, Row,
    Write,
};
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
#[cfg(test)]
pub(crate) use table::Table;

/// A store may leave out the rest of a [`read_messages`](Store::read_messages) once the answer has this many bytes.
pub const READ_LIMIT: usize = 8 << 20;

/// A database with one row for each durable entity, one for each stored message, and one for each idempotency key.
///
/// An activation first *claims* its row, which puts a new *fence* on the row. The activation then reads the row, and
/// names the fence in each write. So once a later activation has claimed the row, an earlier activation cannot write.
///
/// The library batches the rows, sets deadlines and retries. A store has to keep these rules:
///
/// - Each row of a batch takes effect whole or not at all. A batch of claims or of writes is sorted by its keys,
///   and no key comes twice. No batch is empty.
/// - A result of `true` means that the change is durable. A read sees every change that was durable when the read began.
/// - A method's future may be dropped at any point, and the process may freeze at any point. Neither may leave a row
///   locked.
/// - A store may give `false` for a row that another session has locked. The library then tries that row again.
pub trait Store: Send + Sync + 'static {
    /// Creates or migrates the tables. Many members may do that at once.
    fn open(&self) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Applies each [`Claim`], and says for each claim whether it took effect.
    fn claim(&self, claims: &[Claim]) -> impl Future<Output = Result<Vec<bool>, StoreError>> + Send;

    /// Gives the row of each key, in the order of the keys. A row that has expired is given like any other row.
    fn read(&self, keys: &[Key]) -> impl Future<Output = Result<Dated<Vec<Option<Row>>>, StoreError>> + Send;

    /// Applies each [`Write`], and says for each write whether it took effect.
    fn write(&self, writes: &[Write]) -> impl Future<Output = Result<Vec<bool>, StoreError>> + Send;

    /// Gives the first `limit` ready messages of each receiver, in the order of the receivers. Past [`READ_LIMIT`], pages
    /// are cut short or are empty.
    fn read_messages(
        &self,
        receivers: &[Key],
        limit: usize,
    ) -> impl Future<Output = Result<Dated<Vec<Page>>, StoreError>> + Send;

    /// Applies each [`Move`], and says for each move whether it found its message.
    fn move_messages(&self, moves: &[Move]) -> impl Future<Output = Result<Vec<bool>, StoreError>> + Send;

    /// Applies a [`Scan`].
    fn scan(&self, scan: &Scan) -> impl Future<Output = Result<Dated<Scanned>, StoreError>> + Send;

    /// Counts the messages, and lists up to `limit` messages that have an error and whose places are above `after`.
    fn inspect(
        &self,
        after: Option<Place>,
        limit: usize,
    ) -> impl Future<Output = Result<Inspection, StoreError>> + Send;

    /// Answers each [`KeyQuery`], in their order.
    fn read_keys(
        &self,
        queries: &[KeyQuery],
    ) -> impl Future<Output = Result<Vec<KeyAnswer>, StoreError>> + Send;

    /// Clears up to `limit` rows and up to `limit` key records that have expired, and returns the larger count. An empty
    /// row is removed. Any other row is emptied, keeps its receipts, and then expires after [`EMPTY_LIFETIME`].
    fn remove_expired(&self, limit: usize) -> impl Future<Output = Result<usize, StoreError>> + Send;
}
