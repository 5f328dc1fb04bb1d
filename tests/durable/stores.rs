//! The conformance of the stores that need no server.

use ractor_kube::store::conformance;

use crate::*;

#[tokio::test(start_paused = true)]
async fn the_store_in_memory_conforms_also_when_it_is_slow() {
    let store = Memory::new();
    conformance::check(&store).await;
    store.slow_down(millis(3));
    conformance::check(&store).await;
}

#[cfg(feature = "sqlite")]
mod sqlite {
    use std::path::PathBuf;

    use ractor_kube::store::{Sqlite, Store};

    use super::*;

    struct Folder(PathBuf);

    impl Folder {
        fn new(name: &str) -> Self {
            let path = std::env::temp_dir().join(format!("ractor-kube {name} é?{}", std::process::id()));
            std::fs::create_dir_all(&path).unwrap();
            Self(path)
        }
    }

    impl Drop for Folder {
        fn drop(&mut self) {
            std::fs::remove_dir_all(&self.0).unwrap();
        }
    }

    #[tokio::test]
    async fn conforms() {
        let folder = Folder::new("conformance");
        conformance::check(&Sqlite::new(folder.0.join("bank.db"))).await;
    }

    /// Builds a file as this release stores it, from SQL and bytes that must never change.
    #[tokio::test(start_paused = true)]
    async fn opens_its_version_1_vector() {
        let began = Instant::now();
        let folder = Folder::new("vector");
        let path = folder.0.join("bank.db");
        rusqlite::Connection::open(&path)
            .unwrap()
            .execute_batch(include_str!("format-1.sqlite.sql"))
            .unwrap();
        let host = Bank::default().host_with("a", |builder| builder.store(Sqlite::new(&path))).await;
        while balance(&host.cluster, "ann").await != 342 {
            assert!(began.elapsed() < seconds(60));
            sleep(millis(100)).await;
        }
        assert_eq!(host.cluster.entity(ACCOUNT, "ann").idempotency_key("k").call(Deposit(2)).await, Ok(42));
        assert_eq!(deposit(&host.cluster, "ann", 1).await, Ok(343));
    }

    #[tokio::test(start_paused = true)]
    async fn a_host_acknowledges_nothing_into_a_file_that_has_been_replaced() {
        let folder = Folder::new("replaced");
        let [path, backup] = ["bank.db", "backup.db"].map(|name| folder.0.join(name));
        let host = Bank::default().host_with("a", |builder| builder.store(Sqlite::new(&path))).await;
        assert_eq!(deposit(&host.cluster, "ann", 1).await, Ok(1));
        rusqlite::Connection::open(&path).unwrap().execute("VACUUM INTO ?1", [backup.to_str()]).unwrap();
        assert_eq!(deposit(&host.cluster, "ann", 10).await, Ok(11));
        let remove = || {
            ["", "-wal", "-shm"]
                .map(|end| std::fs::remove_file(folder.0.join(format!("bank.db{end}"))).unwrap())
        };
        remove();
        std::fs::rename(&backup, &path).unwrap();
        assert_eq!(deposit(&host.cluster, "ann", 100).await, Ok(101));

        remove();
        assert!(deposit(&host.cluster, "ann", 1).await.is_err());
    }

    #[tokio::test]
    async fn names_the_cause_of_each_mistake() {
        let folder = Folder::new("mistakes");
        std::fs::write(folder.0.join("notes.txt"), "These are somebody's notes, and no database.").unwrap();
        let newer = folder.0.join("newer.db");
        Sqlite::new(&newer).open().await.unwrap();
        let migrate = |sql| rusqlite::Connection::open(&newer).unwrap().execute(sql, []).unwrap();
        migrate("INSERT INTO ractor_kube_format VALUES (2, 1)");
        Sqlite::new(&newer).open().await.unwrap();
        migrate("INSERT INTO ractor_kube_format VALUES (3, 3)");
        for (path, words) in [
            (folder.0.join("missing/bank.db"), "check that its folder exists"),
            (folder.0.join("notes.txt"), "not a database"),
            (":memory:".into(), "needs the path of a file"),
            ("".into(), "needs the path of a file"),
            (newer, "a newer release"),
        ] {
            let error = Sqlite::new(path).open().await.unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
