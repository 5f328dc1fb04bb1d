//! The PostgreSQL store by itself: its conformance, TLS, passwords and mistakes.

use std::fs;

use futures::future::join_all;
use integration::*;
use ractor_kube::store::{Postgres, Store, conformance};

use crate::assert_says;

async fn open(url: &str) -> Result<(), String> {
    let outcome = Postgres::new(url).unwrap().open().await.map_err(|error| format!("{error} {error:?}"));
    assert!(!format!("{outcome:?}").contains(PASSWORD), "{outcome:?}");
    outcome
}

#[tokio::test]
async fn the_store_conforms_directly_over_tls_through_pgbouncer_and_under_odd_settings() {
    let server = PostgresServer::shared().await;
    let direct = server.database().await;
    let encrypted = server.database().await;
    let pooled = server.database().await;
    let pgbouncer = server.pgbouncer(&pooled).await;
    let odd = server.database().await;
    for setting in [
        "default_transaction_isolation = serializable",
        "standard_conforming_strings = off",
        "bytea_output = escape",
        "synchronous_commit = off",
        "timezone = 'Pacific/Chatham'",
    ] {
        odd.sql().await.run(&format!("ALTER DATABASE {} SET {setting}", odd.name)).await;
    }
    for url in [
        direct.url(),
        encrypted.url().replace("disable", "require"),
        pooled.url_through(pgbouncer.port),
        odd.url(),
    ] {
        conformance::check(&Postgres::new(url).unwrap()).await;
    }
}

#[tokio::test]
async fn many_members_create_the_tables_at_once() {
    let url = PostgresServer::shared().await.database().await.url();
    assert_eq!(join_all((0..16).map(|_| open(&url))).await, vec![Ok(()); 16]);
}

#[tokio::test]
async fn each_sslmode_checks_what_it_checks_in_libpq() {
    let server = PostgresServer::shared().await;
    let database = server.database().await;
    let pgbouncer = server.pgbouncer(&database).await;
    let ours = format!("sslrootcert={}", server.directory.join("ca.crt").display());
    let theirs = format!("sslrootcert={}", Server::shared().await.directory.join("tls.crt").display());
    let url =
        |host: &str, query: &str| database.url().replace("127.0.0.1", host).replace("sslmode=disable", query);
    let sql = database.sql().await;
    for (host, query) in [
        ("127.0.0.1", "".to_owned()),
        ("127.0.0.1", "sslmode=require&channel_binding=require".into()),
        ("127.0.0.1", format!("sslmode=verify-ca&{ours}")),
        ("localhost", format!("sslmode=verify-full&{ours}")),
    ] {
        let store = Postgres::new(url(host, &query)).unwrap();
        store.open().await.expect(&query);
        let sessions = "pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE usename = current_database()";
        assert_eq!(sql.run(&format!("SELECT bool_and(ssl) FROM {sessions}")).await, "t", "{query}");
    }
    for (url, words) in [
        (url("127.0.0.1", &format!("sslmode=verify-full&{ours}")), "not valid for name"),
        (url("localhost", &format!("sslmode=verify-ca&{theirs}")), "`sslrootcert`"),
        (url("localhost", &format!("sslmode=require&{theirs}")), "`sslrootcert`"),
        (url("localhost", "sslmode=verify-full"), "`sslrootcert`"),
        (url("localhost", "sslmode=verify-full&sslrootcert=/no/such/file"), "cannot read `sslrootcert`"),
        (database.url_through(pgbouncer.port).replace("disable", "require"), "does not support TLS"),
    ] {
        assert_says(open(&url).await.unwrap_err(), &[words]);
    }
}

/// `openssl req -x509` marks its certificate as an authority.
#[tokio::test]
async fn a_self_signed_certificate_is_accepted_if_it_is_the_root_and_has_not_expired() {
    let server = PostgresServer::start("").await;
    let database = server.database().await;
    let root = server.directory.join("data/server.crt");
    let url = database.url().replace("disable", &format!("verify-full&sslrootcert={}", root.display()));
    for (host, year, fault) in
        [("127.0.0.1", 4000, ""), ("other", 4000, "not valid for name"), ("127.0.0.1", 2000, "expired")]
    {
        let key = rcgen::KeyPair::generate().unwrap();
        let mut certificate = rcgen::CertificateParams::new([host.into()]).unwrap();
        certificate.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        certificate.not_after = rcgen::date_time_ymd(year, 1, 1);
        server.kill().await;
        fs::write(&root, certificate.self_signed(&key).unwrap().pem()).unwrap();
        fs::write(root.with_extension("key"), key.serialize_pem()).unwrap();
        server.launch().await;
        match fault {
            "" => open(&url).await.unwrap(),
            _ => assert_says(open(&url).await.unwrap_err(), &[fault]),
        }
        assert!(open(&url.replace("data/server.crt", "ca.crt")).await.is_err());
    }
}

#[tokio::test]
async fn a_rotated_password_is_read_from_its_file_however_the_file_was_saved() {
    let server = PostgresServer::shared().await;
    let database = server.database().await;
    let file = server.directory.join(format!("{}.password", database.name));
    let store = Postgres::new(database.url().replace(PASSWORD, "")).unwrap().password_file(&file);
    assert_says(store.open().await.unwrap_err(), &["cannot read the password file"]);
    let sql = database.sql().await;
    for (password, saved) in [("first", "first\n"), ("sec ond", "\u{feff}sec ond\r\n"), ("thïrd", "thïrd")]
    {
        sql.run(&format!("ALTER ROLE {} PASSWORD '{password}'", database.name)).await;
        sql.until("SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE usename = current_database()", "0")
            .await;
        assert!(store.open().await.is_err());
        fs::write(&file, saved).unwrap();
        store.open().await.unwrap();
    }
}

#[tokio::test]
async fn each_mistake_names_its_cause() {
    let server = PostgresServer::shared().await;
    let database = server.database().await;
    let url = database.url();
    for (url, words) in [
        (url.replace('@', "x@"), "check the user and the password"),
        (url.replace(PASSWORD, ""), "password missing"),
        (url.replace('?', "x?"), "create the database"),
        (database.url_through(free_port()), "that the server is running"),
    ] {
        assert_says(open(&url).await.unwrap_err(), &["PostgreSQL at 127.0.0.1:", words]);
    }
    let newer = format!(
        "{}; INSERT INTO ractor_kube_format VALUES (9, 9); GRANT ALL ON ractor_kube_format TO DB",
        Postgres::SCHEMA
    );
    for (sql, words) in [
        (
            "ALTER DATABASE DB OWNER TO admin; REVOKE CREATE ON SCHEMA public FROM PUBLIC",
            "run `Postgres::SCHEMA`",
        ),
        ("ALTER DATABASE DB SET default_transaction_read_only = on", "the URL of the primary"),
        ("ALTER ROLE DB CONNECTION LIMIT 0", "`max_connections`"),
        ("DROP SCHEMA public", "`search_path`"),
        (Postgres::SCHEMA, "grant the role SELECT"),
        (&newer, "a newer release"),
    ] {
        let database = server.database().await;
        database.sql().await.run(&sql.replace("DB", &database.name)).await;
        assert_says(open(&database.url()).await.unwrap_err(), &[words]);
    }
    let name = &database.name;
    database.sql().await.run(&format!("CREATE DATABASE {name}_1 ENCODING 'LATIN1' TEMPLATE template0")).await;
    assert_says(open(&url.replace('?', "_1?")).await.unwrap_err(), &["ENCODING 'UTF8'"]);
}
