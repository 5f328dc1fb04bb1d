//! Stores that watch or change what passes between the library and the store in memory.

use ractor_kube::store::{
    Claim, Dated, Inspection, Key, KeyAnswer, KeyQuery, Move, Page, Place, Row, Scan, Scanned, Store,
    StoreError, Write,
};

use crate::*;

/// [`Counting`] rejects a write whose summary has this number.
pub const REJECTED: i64 = -666;

/// Each method passes its request on, unless a wrapper replaces the method.
pub trait Wrapper: Send + Sync + 'static {
    fn claim(
        &self,
        store: &Memory,
        claims: &[Claim],
    ) -> impl Future<Output = Result<Vec<bool>, StoreError>> + Send {
        store.claim(claims)
    }

    fn write(
        &self,
        store: &Memory,
        writes: &[Write],
    ) -> impl Future<Output = Result<Vec<bool>, StoreError>> + Send {
        store.write(writes)
    }

    fn change_row(&self, _: &mut Row) {}

    /// Called for every request.
    fn note(&self) {}
}

#[derive(Clone)]
pub struct Wrapped<W>(pub Memory, pub W);

impl<W: Wrapper> Wrapped<W> {
    fn inner(&self) -> &Memory {
        self.1.note();
        &self.0
    }
}

impl<W: Wrapper> Store for Wrapped<W> {
    async fn open(&self) -> Result<(), StoreError> {
        self.inner().open().await
    }

    async fn claim(&self, claims: &[Claim]) -> Result<Vec<bool>, StoreError> {
        self.1.claim(self.inner(), claims).await
    }

    async fn read(&self, keys: &[Key]) -> Result<Dated<Vec<Option<Row>>>, StoreError> {
        let mut rows = self.inner().read(keys).await?;
        rows.value.iter_mut().flatten().for_each(|row| self.1.change_row(row));
        Ok(rows)
    }

    async fn write(&self, writes: &[Write]) -> Result<Vec<bool>, StoreError> {
        self.1.write(self.inner(), writes).await
    }

    async fn read_messages(&self, receivers: &[Key], limit: usize) -> Result<Dated<Vec<Page>>, StoreError> {
        self.inner().read_messages(receivers, limit).await
    }

    async fn move_messages(&self, moves: &[Move]) -> Result<Vec<bool>, StoreError> {
        self.inner().move_messages(moves).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Dated<Scanned>, StoreError> {
        self.inner().scan(scan).await
    }

    async fn inspect(&self, after: Option<Place>, limit: usize) -> Result<Inspection, StoreError> {
        self.inner().inspect(after, limit).await
    }

    async fn read_keys(&self, queries: &[KeyQuery]) -> Result<Vec<KeyAnswer>, StoreError> {
        self.inner().read_keys(queries).await
    }

    async fn remove_expired(&self, limit: usize) -> Result<usize, StoreError> {
        self.inner().remove_expired(limit).await
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Counts {
    pub claims: usize,
    /// The writes of entities.
    pub writes: usize,
    pub requests: usize,
}

pub type Counting = Wrapped<Arc<Mutex<Counts>>>;

impl Counting {
    pub fn new(store: Memory) -> Self {
        Self(store, Arc::default())
    }

    pub fn take(&self) -> Counts {
        std::mem::take(&mut self.1.lock().unwrap())
    }
}

impl Wrapper for Arc<Mutex<Counts>> {
    async fn claim(&self, store: &Memory, claims: &[Claim]) -> Result<Vec<bool>, StoreError> {
        assert!(claims.is_sorted_by(|one, next| one.name.key < next.name.key));
        self.lock().unwrap().claims += usize::from(!claims[0].name.kind.is_empty());
        store.claim(claims).await
    }

    async fn write(&self, store: &Memory, writes: &[Write]) -> Result<Vec<bool>, StoreError> {
        assert!(writes.is_sorted_by(|one, next| one.key < next.key));
        let summaries: Vec<_> =
            writes.iter().filter_map(|write| write.state.as_ref()?.summary.clone()).collect();
        self.lock().unwrap().writes += usize::from(!summaries.is_empty());
        if summaries.iter().any(|summary| summary.contains(&REJECTED.to_string())) {
            return Err(StoreError::rejected("a constraint"));
        }
        store.write(writes).await
    }

    fn note(&self) {
        self.lock().unwrap().requests += 1;
    }
}

/// Stores the entities' tokens as a cluster would whose clock is ages ahead.
#[derive(Clone)]
pub struct TokensAhead;

const AHEAD: u64 = 1 << 60;

impl Wrapper for TokensAhead {
    async fn claim(&self, store: &Memory, claims: &[Claim]) -> Result<Vec<bool>, StoreError> {
        let mut claims = claims.to_vec();
        claims.iter_mut().for_each(|claim| claim.token += AHEAD);
        store.claim(&claims).await
    }

    fn change_row(&self, row: &mut Row) {
        row.token -= AHEAD;
    }
}
