//! Where [durable entities](crate::Durable) keep their state.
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
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod format;
#[cfg(feature = "local")]
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod rows;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(test, feature = "local"))]
mod table;

pub(crate) use erased::AnyStore;
pub use error::StoreError;
#[cfg(feature = "local")]
pub use memory::{Backup, Memory};
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
pub(crate) use rows::displayable;
pub use rows::{Claim, Content, EXPIRY_MARGIN, Key, Name, Row, Write};
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
#[cfg(test)]
pub(crate) use table::Table;

/// A database with one row for each durable entity.
///
/// An activation first *claims* its row, which puts a new *fence* on the row. The activation then reads the row, and
/// names the fence in each write. So once a later activation has claimed the row, an earlier activation cannot write.
///
/// The library batches the rows, sets deadlines and retries. A store has to keep these rules:
///
/// - Each row of a batch takes effect whole or not at all. The rows of a batch are sorted by their keys, and no key
///   comes twice.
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
    fn read(&self, keys: &[Key]) -> impl Future<Output = Result<Vec<Option<Row>>, StoreError>> + Send;

    /// Applies each [`Write`], and says for each write whether it took effect.
    fn write(&self, writes: &[Write]) -> impl Future<Output = Result<Vec<bool>, StoreError>> + Send;

    /// Removes up to `limit` rows that have expired, and returns how many. A row with content is removed only
    /// [`EXPIRY_MARGIN`] after it has expired.
    fn remove_expired(&self, limit: usize) -> impl Future<Output = Result<usize, StoreError>> + Send;
}
