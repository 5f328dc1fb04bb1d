//! A store whose type is hidden, so that the code that uses a store is compiled once.

use futures::future::BoxFuture;

use super::{Claim, Key, Row, Store, StoreError, Write};

type Answer<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// The methods of [`Store`], with boxed futures.
pub(crate) trait AnyStore: Send + Sync {
    fn open(&self) -> Answer<'_, ()>;
    fn claim<'a>(&'a self, claims: &'a [Claim]) -> Answer<'a, Vec<bool>>;
    fn read<'a>(&'a self, keys: &'a [Key]) -> Answer<'a, Vec<Option<Row>>>;
    fn write<'a>(&'a self, writes: &'a [Write]) -> Answer<'a, Vec<bool>>;
    fn remove_expired(&self, limit: usize) -> Answer<'_, usize>;
}

impl<S: Store> AnyStore for S {
    fn open(&self) -> Answer<'_, ()> {
        Box::pin(Store::open(self))
    }

    fn claim<'a>(&'a self, claims: &'a [Claim]) -> Answer<'a, Vec<bool>> {
        Box::pin(Store::claim(self, claims))
    }

    fn read<'a>(&'a self, keys: &'a [Key]) -> Answer<'a, Vec<Option<Row>>> {
        Box::pin(Store::read(self, keys))
    }

    fn write<'a>(&'a self, writes: &'a [Write]) -> Answer<'a, Vec<bool>> {
        Box::pin(Store::write(self, writes))
    }

    fn remove_expired(&self, limit: usize) -> Answer<'_, usize> {
        Box::pin(Store::remove_expired(self, limit))
    }
}
