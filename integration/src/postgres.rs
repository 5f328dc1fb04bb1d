//! A real PostgreSQL and a real PgBouncer on loopback.

use std::{
    fs::{self, File},
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::sync::OnceCell;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use crate::{
    PATIENCE, ensure, eventually, free_port,
    server::{Tether, scratch_directory},
    signal,
};

/// The password of each [`Database`]'s role.
pub const PASSWORD: &str = "correct-horse-battery";
/// Neither program runs as root.
const NOBODY: u32 = 65534;

/// The path of a program that `integration/run` has found beside `postgres`, such as `pgbench`.
pub fn postgres_program(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("POSTGRES_BIN").expect("start these tests with integration/run")).join(name)
}

/// A server. The role `admin` needs no password.
pub struct PostgresServer {
    process: Mutex<Option<Tether>>,
    _directory: Tether,
    /// Holds `ca.crt`, which has signed the server's certificate for `localhost`.
    pub directory: PathBuf,
    /// The port that the server listens on.
    pub port: u16,
    is_root: bool,
}

/// A database, and a role of the same name that owns the database.
#[derive(Clone)]
pub struct Database {
    /// The name of the database and of its role.
    pub name: String,
    /// The server's port.
    pub port: u16,
}

/// A session of `admin`.
pub struct Sql(Client);

/// PgBouncer in transaction mode, with two connections to the server. It stops when it is dropped.
pub struct PgBouncer {
    _process: Tether,
    /// The port that PgBouncer listens on.
    pub port: u16,
}

impl PostgresServer {
    /// The server for all the tests that leave it running.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<PostgresServer> = OnceCell::const_new();
        SHARED.get_or_init(|| Self::start("")).await
    }

    /// A server of one's own, with more lines for `postgresql.conf`.
    pub async fn start(settings: &str) -> Self {
        let port: u16 = free_port();
        let (directory, cleaner) = scratch_directory(port);
        let is_root: bool = fs::metadata(&directory).unwrap().uid() == 0;
        let server = Self { process: Mutex::new(None), _directory: cleaner, directory, port, is_root };
        server.hand_over(&server.directory);
        server.run(postgres_program("initdb"), "-D data -U admin -E UTF8 --no-locale --no-sync").await;
        server.write_certificates();
        server
            .write("data/pg_hba.conf", "host all admin 127.0.0.1/32 trust\nhost all all all scram-sha-256\n");
        let base: String = format!(
            "listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = ''\nmax_connections = 200\n\
             ssl = on\npassword_encryption = 'scram-sha-256'\n"
        );
        server.write("data/postgresql.conf", &(base + settings));
        server.launch().await;
        server
    }

    fn write_certificates(&self) {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(rcgen::DnType::CommonName, "authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &authority).unwrap();
        self.write("ca.crt", &authority.pem());
        self.write("data/server.crt", &leaf.pem());
        self.write("data/server.key", &key.serialize_pem());
    }

    fn write(&self, name: &str, text: &str) {
        let path: PathBuf = self.directory.join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        self.hand_over(&path);
    }

    fn hand_over(&self, path: &Path) {
        if self.is_root {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(&self.directory);
        command
    }

    async fn run(&self, program: impl AsRef<Path>, arguments: &str) {
        let mut command = tokio::process::Command::from(self.command(program));
        let output = command.args(arguments.split(' ')).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    fn keep_running(&self, script: &str, program: &Path, log: &str) -> Tether {
        let log = File::options().create(true).append(true).open(self.directory.join(log)).unwrap();
        Tether::with_shell(self.command("sh"), script, &[program.display().to_string()], log.into())
    }

    /// Starts the server on the data that it has, and returns as soon as the server takes queries.
    pub async fn launch(&self) {
        let script: &str = r#""$1" -D data & read -r _; kill -QUIT $!; wait"#;
        *self.process.lock() = Some(self.keep_running(script, &postgres_program("postgres"), "log"));
        eventually(PATIENCE, async || {
            let log = |_| fs::read_to_string(self.directory.join("log")).unwrap();
            Sql::connect(self.port, "postgres").await.map_err(log)
        })
        .await;
    }

    /// Sends SIGKILL to every process of the server. It needs Linux.
    pub async fn kill(&self) {
        let lock: String = fs::read_to_string(self.directory.join("data/postmaster.pid")).unwrap();
        let postmaster: u32 = lock.lines().next().unwrap().parse().unwrap();
        crate::freeze(postmaster).await;
        let children = fs::read_to_string(format!("/proc/{postmaster}/task/{postmaster}/children")).unwrap();
        let mut all: Vec<u32> = children.split_whitespace().map(|id| id.parse().unwrap()).collect();
        all.push(postmaster);
        all.iter().for_each(|id| signal(*id, "KILL"));
        self.process.lock().take();
        // A new server refuses to start while a process has the old server's shared memory.
        let has_memory = |id: &u32| fs::read(format!("/proc/{id}/maps")).is_ok_and(|maps| !maps.is_empty());
        eventually(PATIENCE, async || ensure(!all.iter().any(has_memory), &all)).await;
    }

    /// Copies the data of a server that is not running.
    pub async fn back_up(&self) {
        self.run("cp", "-a data backup").await;
    }

    /// Replaces the data of a server that is not running by the backup.
    pub fn restore(&self) {
        fs::remove_dir_all(self.directory.join("data")).unwrap();
        fs::rename(self.directory.join("backup"), self.directory.join("data")).unwrap();
    }

    /// Creates an empty database.
    pub async fn database(&self) -> Database {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name: String = format!("bank{}", COUNT.fetch_add(1, Relaxed));
        let sql = Sql::connect(self.port, "postgres").await.unwrap();
        sql.run(&format!("CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'")).await;
        sql.run(&format!("CREATE DATABASE {name} OWNER {name}")).await;
        Database { name, port: self.port }
    }

    /// Starts a PgBouncer for one database.
    pub async fn pgbouncer(&self, Database { name, port: upstream }: &Database) -> PgBouncer {
        let port: u16 = free_port();
        self.write(&format!("{port}.users"), &format!("\"{name}\" \"{PASSWORD}\"\n"));
        let settings: String = format!(
            "[databases]\n{name} = host=127.0.0.1 port={upstream}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {port}.users\n\
             pool_mode = transaction\ndefault_pool_size = 2\n"
        );
        self.write(&format!("{port}.ini"), &settings);
        let program = PathBuf::from(std::env::var_os("PGBOUNCER").unwrap());
        let script: String = format!(r#""$1" {port}.ini & read -r _; kill -9 $!; wait"#);
        let process: Tether = self.keep_running(&script, &program, "pgbouncer.log");
        eventually(PATIENCE, async || {
            let log = |_| fs::read_to_string(self.directory.join("pgbouncer.log")).unwrap();
            tokio::net::TcpStream::connect(("127.0.0.1", port)).await.map_err(log)
        })
        .await;
        PgBouncer { _process: process, port }
    }
}

impl Database {
    /// The URL for the database's role, with no TLS.
    pub fn url(&self) -> String {
        self.url_through(self.port)
    }

    /// The same for a proxy at `port`.
    pub fn url_through(&self, port: u16) -> String {
        format!("postgres://{0}:{PASSWORD}@127.0.0.1:{port}/{0}?sslmode=disable", self.name)
    }

    /// Opens a session.
    pub async fn sql(&self) -> Sql {
        Sql::connect(self.port, &self.name).await.unwrap()
    }
}

impl Sql {
    async fn connect(port: u16, database: &str) -> Result<Self, tokio_postgres::Error> {
        let url: String = format!("postgres://admin@127.0.0.1:{port}/{database}");
        let (client, connection) = tokio_postgres::connect(&url, NoTls).await?;
        tokio::spawn(connection);
        Ok(Self(client))
    }

    /// Runs statements, which have to succeed. Returns the first value of their result, or an empty text.
    pub async fn run(&self, sql: &str) -> String {
        let messages: Vec<SimpleQueryMessage> = self.0.simple_query(sql).await.expect(sql);
        let first = messages.iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0),
            _ => None,
        });
        first.unwrap_or_default().into()
    }

    /// Waits until a query gives `expected`.
    pub async fn until(&self, query: &str, expected: &str) {
        eventually(PATIENCE, async || {
            let found: String = self.run(query).await;
            ensure(found == expected, (query, found))
        })
        .await;
    }
}
