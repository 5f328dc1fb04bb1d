//! A real etcd and kube-apiserver on loopback, with RBAC on.

use std::{
    fs::{self, File},
    net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU16, Ordering::Relaxed},
};

use kube::{Client, Config, config::Kubeconfig};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::OnceCell;

use crate::{PATIENCE, ensure, eventually, http};

/// A port that nothing listens on. It is below the range from which the system hands out its own.
pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first: u16 = 12_000 + (std::process::id() % 40) as u16 * 500;
    let mut ports = std::iter::repeat_with(|| first + NEXT.fetch_add(1, Relaxed));
    ports.find(|port| TcpListener::bind((Ipv4Addr::UNSPECIFIED, *port)).is_ok()).unwrap()
}

/// The path of a program that `integration/run` has found or installed, such as `kubectl`.
pub fn asset(program: &str) -> PathBuf {
    let assets = std::env::var_os("KUBEBUILDER_ASSETS").expect("start these tests with integration/run");
    Path::new(&assets).join(program)
}

/// A shell that cleans up when its standard input closes, and so also if the tests are killed.
pub(crate) struct Tether(pub Child);

impl Tether {
    pub fn new(script: &str, arguments: &[String], log: Stdio) -> Self {
        Self::with_shell(Command::new("sh"), script, arguments, log)
    }

    pub fn with_shell(mut shell: Command, script: &str, arguments: &[String], log: Stdio) -> Self {
        Self(
            shell
                .args(["-c", script, "sh"])
                .args(arguments)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(log)
                .spawn()
                .unwrap(),
        )
    }

    fn run(directory: &Path, program: &str, flags: &str) -> Self {
        let mut arguments = vec![asset(program).display().to_string()];
        arguments.extend(
            flags.split_whitespace().map(|flag| flag.replace("$D", &directory.display().to_string())),
        );
        let log = File::create(directory.join(format!("{program}.log"))).unwrap();
        Self::new(r#""$@" & read -r _; kill -9 $!; wait"#, &arguments, log.into())
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        drop(self.0.stdin.take());
        self.0.wait().unwrap();
    }
}

/// A new directory for the server on `port`, and the shell that removes the directory.
pub(crate) fn scratch_directory(port: u16) -> (PathBuf, Tether) {
    let directory: PathBuf = std::env::temp_dir().join(format!("ractor-kube-{}-{port}", std::process::id()));
    fs::create_dir_all(&directory).unwrap();
    let script: &str = r#"read -r _; sleep 0.2; rm -rf "$1""#;
    let cleaner = Tether::new(script, &[directory.display().to_string()], Stdio::null());
    (directory, cleaner)
}

/// An API server with two users: `admin`, and `member`, who may do only what a test grants.
pub struct Server {
    apiserver: Mutex<Option<Tether>>,
    etcd: Mutex<Option<Tether>>,
    _directory: Tether,
    /// For files that should go when the server does.
    pub directory: PathBuf,
    address: IpAddr,
    /// The port that it listens on.
    pub port: u16,
    etcd_url: String,
    flags: &'static str,
}

impl Server {
    /// The server for all the tests that leave it running.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Server> = OnceCell::const_new();
        SHARED.get_or_init(|| Self::start("")).await
    }

    /// A server of one's own, with more flags.
    pub async fn start(flags: &'static str) -> Self {
        Self::start_at(Ipv4Addr::LOCALHOST.into(), flags).await
    }

    /// The same at another address of this host.
    pub async fn start_at(address: IpAddr, flags: &'static str) -> Self {
        let port = free_port();
        let (directory, cleaner) = scratch_directory(port);
        let key = rcgen::KeyPair::generate().unwrap();
        fs::write(directory.join("sa.key"), key.serialize_pem()).unwrap();
        fs::write(directory.join("sa.pub"), key.public_key_pem()).unwrap();
        let server = Self {
            apiserver: Mutex::new(None),
            etcd: Mutex::new(None),
            _directory: cleaner,
            directory,
            address,
            port,
            etcd_url: format!("http://127.0.0.1:{}", free_port()),
            flags,
        };
        server.renew_credentials();
        server.launch_etcd();
        server.launch().await;
        server
    }

    /// Makes a new certificate and new tokens, which count from the next launch.
    pub fn renew_credentials(&self) {
        // rcgen's default, P-384, is far slower to verify than what clusters use, and would skew the benchmark.
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let certificate =
            rcgen::CertificateParams::new([self.address.to_string()]).unwrap().self_signed(&key).unwrap();
        let write = |name: &str, text: String| fs::write(self.directory.join(name), text).unwrap();
        let random = || format!("{:x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0));
        let admin = random();
        let member = random();
        write("tls.crt", certificate.pem());
        write("tls.key", key.serialize_pem());
        let mut client = rcgen::CertificateParams::default();
        client.distinguished_name.push(rcgen::DnType::CommonName, "member");
        write("member.crt", client.self_signed(&key).unwrap().pem());
        write("tokens", format!("{admin},admin,1,system:masters\n{member},member,2\n"));
        for (user, token) in [("admin", admin), ("member", member)] {
            let server = format!("https://{}", SocketAddr::new(self.address, self.port));
            let config = json!({
                "current-context": "test",
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
                "clusters": [{"name": "test", "cluster": {"server": server, "certificate-authority": "tls.crt"}}],
                "users": [{"name": user, "user": {"token": token}}],
            });
            write(&format!("{user}.kubeconfig"), config.to_string());
        }
    }

    /// Starts the API server, and waits until it is ready.
    pub async fn launch(&self) {
        let Self { etcd_url, address, port, flags, .. } = self;
        let flags = format!(
            "--etcd-servers={etcd_url} --cert-dir=$D --secure-port={port} --tls-cert-file=$D/tls.crt \
             --tls-private-key-file=$D/tls.key --bind-address={address} --advertise-address=127.0.0.1 \
             --endpoint-reconciler-type=none --token-auth-file=$D/tokens --authorization-mode=RBAC \
             --client-ca-file=$D/member.crt \
             --disable-admission-plugins=ServiceAccount --service-account-key-file=$D/sa.pub \
             --service-account-signing-key-file=$D/sa.key --service-account-issuer=https://test.invalid \
             --service-cluster-ip-range=10.96.0.0/24 {flags}"
        );
        *self.apiserver.lock() = Some(Tether::run(&self.directory, "kube-apiserver", &flags));
        let admin = self.client("admin").await;
        eventually(2 * PATIENCE, async || {
            let (status, body) = http::send(&admin, "GET", "/readyz", "").await;
            let log = || fs::read_to_string(self.directory.join("kube-apiserver.log")).unwrap();
            ensure(status == 200, (body, log().lines().last()))
        })
        .await;
    }

    /// Sends the API server SIGKILL.
    pub fn kill(&self) {
        self.apiserver.lock().take();
    }

    /// The ids of the API server's process and of etcd's. It needs Linux.
    pub fn pids(&self) -> [u32; 2] {
        [&self.apiserver, &self.etcd].map(|tether| {
            let shell = tether.lock().as_ref().unwrap().0.id();
            std::fs::read_to_string(format!("/proc/{shell}/task/{shell}/children"))
                .unwrap()
                .trim()
                .parse()
                .unwrap()
        })
    }

    /// Starts etcd on the data that it has.
    pub fn launch_etcd(&self) {
        let client = &self.etcd_url;
        let peer = free_port();
        let flags = format!(
            "--data-dir $D/etcd --unsafe-no-fsync --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls http://127.0.0.1:{peer}"
        );
        *self.etcd.lock() = Some(Tether::run(&self.directory, "etcd", &flags));
    }

    /// Sends etcd SIGKILL.
    pub fn kill_etcd(&self) {
        self.etcd.lock().take();
    }

    /// Takes a snapshot of etcd.
    pub async fn back_up(&self) {
        self.etcdctl(&["--endpoints", &self.etcd_url, "snapshot", "save", "snapshot"]).await;
    }

    /// Replaces etcd by one that starts from the snapshot.
    pub async fn restore(&self) {
        self.kill_etcd();
        fs::remove_dir_all(self.directory.join("etcd")).unwrap();
        self.etcdctl(&["snapshot", "restore", "snapshot", "--data-dir", "etcd"]).await;
        self.launch_etcd();
    }

    async fn etcdctl(&self, arguments: &[&str]) {
        let mut command = tokio::process::Command::new(asset("etcdctl"));
        let output = command.args(arguments).current_dir(&self.directory).output().await.unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    /// Makes etcd forget all that came before `version`.
    pub async fn compact(&self, version: &str) {
        let request = json!({"revision": version, "physical": true}).to_string();
        let (status, body) =
            http::send(&http::client(&self.etcd_url), "POST", "/v3/kv/compaction", &request).await;
        assert_eq!(status, 200, "{body}");
    }

    /// The kubeconfig file of `admin` or `member`.
    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.directory.join(format!("{user}.kubeconfig"))
    }

    /// A client of `admin` or `member`, with kube's own retries off.
    pub async fn client(&self, user: &str) -> Client {
        let mut config = Config::try_from(Kubeconfig::read_from(self.kubeconfig(user)).unwrap()).unwrap();
        config.default_retry = false;
        config.try_into().unwrap()
    }
}
