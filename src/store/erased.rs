//! A store whose type is hidden, so that the code that uses a store is compiled once.

use futures::future::BoxFuture;

use super::{
    Claim, Dated, Inspection, Key, KeyAnswer, KeyQuery, Move, Page, Place, Row, Scan, Scanned, Store,
    StoreError, Write,
};

type Answer<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// Defines `AnyStore` with these methods of [`Store`], and implements it for every store.
macro_rules! any_store {
    ($($method:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {
        /// The methods of [`Store`], with boxed futures.
        pub(crate) trait AnyStore: Send + Sync {
            $(fn $method<'a>(&'a self, $($argument: $type),*) -> Answer<'a, $answer>;)*
        }

        impl<S: Store> AnyStore for S {
            $(fn $method<'a>(&'a self, $($argument: $type),*) -> Answer<'a, $answer> {
                Box::pin(Store::$method(self, $($argument),*))
            })*
        }
    };
}

any_store! {
    open() -> ();
    claim(claims: &'a [Claim]) -> Vec<bool>;
    read(keys: &'a [Key]) -> Dated<Vec<Option<Row>>>;
    write(writes: &'a [Write]) -> Vec<bool>;
    read_messages(receivers: &'a [Key], limit: usize) -> Dated<Vec<Page>>;
    move_messages(moves: &'a [Move]) -> Vec<bool>;
    scan(scan: &'a Scan) -> Dated<Scanned>;
    inspect(after: Option<Place>, limit: usize) -> Inspection;
    read_keys(queries: &'a [KeyQuery]) -> Vec<KeyAnswer>;
    remove_expired(limit: usize) -> usize;
}
