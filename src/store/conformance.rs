//! The tests that every [`Store`] has to pass (feature `local`).
//!
//! ```
//! use ractor_kube::store::{Memory, conformance};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! conformance::check(&Memory::new()).await;
//! # }
//! ```

mod messages;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::{join, join_all};

use super::{Claim, Content, Dated, EMPTY_LIFETIME, Name, NewState, Row, Store, Write};

const HOUR: Duration = EMPTY_LIFETIME;

/// Checks a store against the rules of [`Store`] and of the types that it takes. It cannot check that the store's commits
/// survive a crash, or that a frozen process holds no lock.
///
/// Use a database that nothing else uses. The suite leaves rows of the kind `conformance` there.
///
/// # Panics
/// If the store breaks a rule or returns an error. The message names the rule.
pub async fn check(store: &impl Store) {
    for opened in join_all((0..4).map(|_| store.open())).await {
        opened.expect("many members can open the store at once");
    }
    let suite = Suite { store, run: fastrand::u64(..) };
    suite.claims().await;
    suite.writes().await;
    suite.batches().await;
    suite.texts_and_sizes().await;
    suite.expiry().await;
    suite.races().await;
    suite.stored_messages().await;
}

struct Suite<'a, S> {
    store: &'a S,
    /// Keeps this run's rows apart from those of earlier runs.
    run: u64,
}

fn content(state: &[u8]) -> Option<Content> {
    Some(Content { version: 1, state: state.to_vec().into() })
}

fn claim_of(name: &Arc<Name>, token: u64, fence: u64) -> Claim {
    Claim { name: name.clone(), token, fence, replaces: None }
}

fn write_of(name: &Name, fence: u64, sequence: u64, state: &[u8]) -> Write {
    expiring_write(name, fence, sequence, content(state), None)
}

fn expiring_write(
    name: &Name,
    fence: u64,
    sequence: u64,
    content: Option<Content>,
    lifetime: Option<Duration>,
) -> Write {
    let state = NewState { content, summary: None, lifetime };
    Write { receipts: "receipts".into(), ..Write::of_state(name.key, fence, sequence, state) }
}

impl<S: Store> Suite<'_, S> {
    fn name(&self, identity: &str) -> Arc<Name> {
        Arc::new(Name::new("conformance", Some(&format!("{identity}{:016x}", self.run))))
    }

    async fn claim(&self, claim: Claim) -> bool {
        self.store.claim(&[claim]).await.expect("a claim gives no error") == [true]
    }

    async fn write(&self, write: Write) -> bool {
        self.store.write(&[write]).await.expect("a write gives no error") == [true]
    }

    async fn read(&self, name: &Name) -> Option<Row> {
        self.store.read(&[name.key]).await.expect("a read gives no error").value.remove(0)
    }

    async fn now(&self) -> SystemTime {
        self.store.read(&[self.name("").key]).await.expect("a read gives no error").now
    }

    async fn expires_in(&self, row: &Row, lifetime: Duration) -> bool {
        let now: SystemTime = self.now().await;
        row.expires_at.is_some_and(|time| (now + lifetime - HOUR / 4..=now + lifetime).contains(&time))
    }

    async fn row(&self, name: &Name) -> Row {
        self.read(name).await.expect("a row that was claimed exists")
    }

    async fn claims(&self) {
        let name: Arc<Name> = self.name("claims");
        let holder = async || self.read(&name).await.map(|row| (row.token, row.fence));
        assert_eq!(holder().await, None, "a row does not exist before its first claim");
        assert!(self.claim(claim_of(&name, 10, 1)).await, "a claim inserts a row");
        let row: Row = self.row(&name).await;
        assert!(
            row.sequence == 0
                && row.content.is_none()
                && row.receipts.is_empty()
                && self.expires_in(&row, HOUR).await,
            "a new row is empty: {row:?}"
        );

        assert!(self.claim(claim_of(&name, 10, 2)).await, "a repeated claim takes effect");
        assert_eq!(holder().await, Some((10, 1)), "a repeated claim keeps the fence");
        assert!(self.claim(claim_of(&name, 20, 3)).await, "a higher token takes the row");
        assert!(!self.claim(claim_of(&name, 15, 4)).await, "a lower token is refused");
        assert!(
            !self.claim(Claim { replaces: Some(21), ..claim_of(&name, 15, 4) }).await,
            "`replaces` is exact"
        );
        assert_eq!(holder().await, Some((20, 3)), "a refused claim changes nothing");
        assert!(
            self.claim(Claim { replaces: Some(20), ..claim_of(&name, 15, 4) }).await,
            "`replaces` takes the row"
        );
        assert_eq!(holder().await, Some((15, 4)), "`replaces` lowers the token");

        let most: u64 = i64::MAX.cast_unsigned();
        assert!(self.claim(claim_of(&name, most, most)).await, "any number below 2^63 can be stored");
        assert_eq!(holder().await, Some((most, most)), "large numbers are exact");
    }

    async fn writes(&self) {
        let name: Arc<Name> = self.name("writes");
        assert!(!self.write(write_of(&name, 1, 1, b"a")).await, "a write never inserts a row");
        assert_eq!(self.read(&name).await, None, "a write never inserts a row");
        self.claim(claim_of(&name, 10, 1)).await;
        assert!(self.write(write_of(&name, 1, 1, b"a")).await, "the next write takes effect");
        assert!(self.write(write_of(&name, 1, 1, b"a")).await, "a repeated write takes effect");
        assert!(self.write(write_of(&name, 1, 2, b"b")).await, "the next write takes effect");
        assert!(
            !self.write(write_of(&name, 1, 1, b"a")).await,
            "an earlier write that comes late is refused"
        );
        assert!(!self.write(write_of(&name, 1, 4, b"d")).await, "a write that skips a number is refused");

        self.claim(claim_of(&name, 20, 2)).await;
        assert!(!self.write(write_of(&name, 1, 3, b"c")).await, "a write with an earlier fence is refused");
        assert!(!self.write(write_of(&name, 1, 2, b"x")).await, "a repeat with an earlier fence is refused");
        let expected = Row {
            token: 20,
            fence: 2,
            sequence: 2,
            content: content(b"b"),
            receipts: "receipts".into(),
            expires_at: None,
        };
        assert_eq!(
            self.row(&name).await,
            expected,
            "a claim keeps the content, the receipts and the sequence"
        );

        assert!(
            self.write(Write { state: None, receipts: "new".into(), ..write_of(&name, 2, 3, b"") }).await
        );
        let expected = Row { sequence: 3, receipts: "new".into(), ..expected };
        assert_eq!(self.row(&name).await, expected, "a write with no state keeps the content and the expiry");

        assert!(self.write(expiring_write(&name, 2, 4, None, None)).await, "a write can empty a row");
        assert_eq!(self.row(&name).await.content, None, "a write can empty a row");
        self.write(Write { state: None, ..write_of(&name, 2, 5, b"") }).await;
        assert!(
            self.expires_in(&self.row(&name).await, HOUR).await,
            "a write with no state renews an empty row"
        );
    }

    async fn batches(&self) {
        let mut names: Vec<Arc<Name>> =
            (0..1000).map(|number| self.name(&format!("batch-{number}-"))).collect();
        names.sort_by_key(|name| name.key);
        let is_free: Vec<bool> = (0..names.len()).map(|index| index % 3 != 0).collect();
        let taken: Vec<Claim> = names.iter().step_by(3).map(|name| claim_of(name, 20, 2)).collect();
        self.store.claim(&taken).await.expect("a batch of claims gives no error");

        let claims: Vec<Claim> = names.iter().map(|name| claim_of(name, 10, 1)).collect();
        assert_eq!(
            self.store.claim(&claims).await.as_ref(),
            Ok(&is_free),
            "each claim of a batch has its own result"
        );
        let writes: Vec<Write> = names.iter().map(|name| write_of(name, 1, 1, &name.key.0)).collect();
        assert_eq!(
            self.store.write(&writes).await.as_ref(),
            Ok(&is_free),
            "each write of a batch has its own result"
        );

        let keys: Vec<_> = names.iter().map(|name| name.key).collect();
        let rows: Vec<Option<Row>> =
            self.store.read(&keys).await.expect("a batch of reads gives no error").value;
        assert_eq!(rows.len(), keys.len(), "a read gives one result for each key");
        for ((key, row), is_free) in keys.iter().zip(rows).zip(is_free) {
            let expected: Option<Content> = content(&key.0).filter(|_| is_free);
            assert_eq!(
                row.map(|row| row.content),
                Some(expected),
                "a read gives the rows in the order of the keys"
            );
        }
    }

    async fn texts_and_sizes(&self) {
        let mut random = fastrand::Rng::with_seed(1);
        let longest: String = (0..65_000).map(|_| random.alphanumeric()).collect();
        let largest: Vec<u8> = (0..4 << 20).map(|_| random.u8(..)).collect();
        let identities: [&str; 6] =
            ["", "a\0b", "a\u{fffd}b", "'); DROP TABLE x; --\\\"{,}$$", "\u{1f980}\n", &longest];
        let states: [&[u8]; 6] = [b"", b"\0", b"\x35\x42\xcb", b"'\\\"", b"\xff\xfe", &largest];
        for (identity, state) in identities.into_iter().zip(states) {
            let name: Arc<Name> = self.name(identity);
            let content = Some(Content { version: u32::MAX, state: state.to_vec().into() });
            let summary = Some(r#"{"text":"'\"\\ \u00e9 é","list":[1,2.5,null]}"#.into());
            assert!(self.claim(claim_of(&name, 10, 1)).await, "any identity can be claimed");
            let write = Write::of_state(
                name.key,
                1,
                1,
                NewState { content: content.clone(), summary, lifetime: None },
            );
            assert!(self.write(write).await, "any state can be written");
            assert!(self.row(&name).await.content == content, "state is kept byte for byte");
        }
    }

    async fn expiry(&self) {
        let [lasting, claimed, cleared, empty] =
            ["lasting", "claimed", "cleared", "empty"].map(|it| self.name(it));
        for (name, content, lifetime) in [
            (&lasting, content(b"a"), 9 * HOUR),
            (&claimed, content(b"a"), Duration::ZERO),
            (&cleared, content(b"a"), Duration::ZERO),
            (&empty, None, Duration::ZERO),
        ] {
            self.claim(claim_of(name, 10, 1)).await;
            self.write(expiring_write(name, 1, 1, content, Some(lifetime))).await;
        }
        let expired: Dated<Vec<Option<Row>>> =
            self.store.read(&[claimed.key]).await.expect("a read gives no error");
        let has_expired = |row: &Row| row.expires_at.is_some_and(|time| time <= expired.now);
        assert!(
            matches!(&expired.value[..], [Some(row)] if row.content.is_some() && has_expired(row)),
            "a read gives a row that has expired, and shows that its time is past"
        );
        self.claim(claim_of(&claimed, 20, 2)).await;
        assert_eq!(self.store.remove_expired(1).await, Ok(1), "a removal keeps to its limit");
        while self.store.remove_expired(1000).await.expect("a removal gives no error") > 0 {}
        assert_eq!(self.read(&empty).await, None, "an empty row is removed as soon as it has expired");
        for name in [&claimed, &cleared] {
            let row: Row = self.row(name).await;
            assert!(
                row.content.is_none() && row.receipts == "receipts" && self.expires_in(&row, HOUR).await,
                "a claim and a removal empty a row that has expired, and keep its receipts: {row:?}"
            );
        }

        self.claim(claim_of(&lasting, 20, 2)).await;
        let row: Row = self.row(&lasting).await;
        assert!(
            row.content.is_some() && self.expires_in(&row, 9 * HOUR).await,
            "a claim keeps the expiry of content: {row:?}"
        );
        self.write(write_of(&lasting, 2, 2, b"b")).await;
        assert_eq!(self.row(&lasting).await.expires_at, None, "a write replaces the expiry");
    }

    /// An old owner writes while a new owner loads.
    async fn races(&self) {
        let name: Arc<Name> = self.name("races");
        self.claim(claim_of(&name, 1, 1)).await;
        for token in 1..100 {
            let sequence: u64 = self.row(&name).await.sequence + 1;
            let load = async {
                for _ in 0..1000 {
                    if self.claim(claim_of(&name, token + 1, token + 1)).await {
                        return self.row(&name).await;
                    }
                }
                panic!("a claim takes effect once no other request holds the row");
            };
            let (was_written, loaded) = join(self.write(write_of(&name, token, sequence, b"a")), load).await;
            assert_eq!(
                was_written,
                loaded.sequence == sequence,
                "a load sees exactly the writes that took effect"
            );
            assert_eq!(
                self.row(&name).await.sequence,
                loaded.sequence,
                "no write takes effect after a later claim"
            );
        }
    }
}
