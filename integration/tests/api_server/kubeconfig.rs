//! Kubeconfigs and proxy settings, each given to kubectl, to the plugin and to a member.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use integration::{proxy::Proxy, tunnel::Tunnel, *};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::seconds;

type Variables<'a> = &'a [(&'a str, &'a str)];

struct Rig {
    bed: Bed,
    tunnel: Tunnel,
    server: &'static Server,
    token: String,
    /// The cases in which ours did not do as kubectl did.
    differences: Vec<String>,
}

impl Rig {
    async fn new() -> Self {
        let bed = Bed::real().await;
        let server = Server::shared().await;
        tokio::join!(bed.peer("peer"), bed.pod("a"));
        let config: Value = serde_json::from_slice(&fs::read(&bed.kubeconfig).unwrap()).unwrap();
        let token = config["users"][0]["user"]["token"].as_str().unwrap().into();
        Self { tunnel: Tunnel::start(server).await, bed, server, token, differences: Vec::new() }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.server.directory.join(format!("{}-{name}", self.bed.namespace));
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).unwrap();
        path
    }

    /// A working kubeconfig, with these fields of its cluster and its user replaced.
    fn config(&self, cluster: Value, user: Value) -> Value {
        let with = |mut base: Value, changes: Value| {
            base.as_object_mut().unwrap().extend(changes.as_object().cloned().unwrap_or_default());
            base
        };
        let server = format!("https://127.0.0.1:{}", self.server.port);
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u", "namespace": self.bed.namespace}}],
            "clusters": [{"name": "c", "cluster": with(json!({"server": server, "certificate-authority": "tls.crt"}), cluster)}],
            "users": [{"name": "u", "user": with(json!({"token": self.token}), user)}],
        })
    }

    /// Runs all three. kubectl has to work, through the proxy in the way that `route` says.
    async fn compare(&mut self, case: &str, config: &Value, variables: Variables<'_>, route: Option<&str>) {
        let path = self.write("config", config.to_string());
        let programs = [
            (asset("kubectl"), "get pods -o name"),
            (program("kubectl-ractor"), "members"),
            (program("examples/member"), "--cluster shop --port 1"),
        ];
        for (program, arguments) in programs {
            let mut command = Command::new(&program);
            command
                .env_clear()
                .env("HOME", &self.server.directory)
                .env("KUBECONFIG", &path)
                .env("POD_NAME", "a");
            command.envs(variables.iter().copied()).args(arguments.split(' '));
            let mut process = Process::start(&mut command);
            let is_over =
                |process: &Process| process.stdout().contains("peer") || !process.stderr().is_empty();
            eventually(PATIENCE, async || ensure(is_over(&process), case)).await;
            let works = process.stdout().contains("peer");
            let log = process.stderr();
            process.kill().await;
            let taken = self.tunnel.take();
            if !works || taken.as_deref() != route {
                let difference = format!("{case}: {} went by {taken:?}: {log}", program.display());
                assert!(!program.ends_with("kubectl"), "{difference}");
                self.differences.push(difference);
            }
        }
    }
}

#[tokio::test]
async fn kubeconfigs_work_as_they_do_for_kubectl() {
    let mut rig = Rig::new().await;
    let port = rig.server.port;
    let data = |name: &str| tls::base64(&rig.server.directory.join(name));
    let text = |name: &str| fs::read_to_string(rig.server.directory.join(name)).unwrap();
    let plugin = |name: &str, status: Value| {
        let version = "client.authentication.k8s.io/v1beta1";
        let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        let script = rig.write(name, format!("#!/bin/sh\nprintf %s '{answer}'\n"));
        let command = format!("./{}", script.file_name().unwrap().display());
        json!({"token": null, "exec": {"apiVersion": version, "command": command, "env": null}})
    };
    let token_file = rig.write("token", format!("{}\n", rig.token));
    let plain = Proxy::start(rig.bed.member.clone(), seconds(0)).await;
    let no_file = json!(null);
    let cases = [
        (
            "inline CA",
            json!({"certificate-authority": no_file, "certificate-authority-data": data("tls.crt")}),
            json!({}),
        ),
        (
            "no verification",
            json!({"certificate-authority": no_file, "insecure-skip-tls-verify": true}),
            json!({}),
        ),
        ("no scheme", json!({"server": plain.url.strip_prefix("http://")}), json!({})),
        ("trailing slash", json!({"server": format!("https://127.0.0.1:{port}/")}), json!({})),
        (
            "empty fields",
            json!({"certificate-authority-data": "", "tls-server-name": "", "proxy-url": ""}),
            json!({"username": "", "password": "", "as": "", "tokenFile": "", "client-key": "", "client-certificate-data": ""}),
        ),
        ("token file with a newline", json!({}), json!({"token": null, "tokenFile": token_file})),
        ("token file before token", json!({}), json!({"token": "expired", "tokenFile": token_file})),
        (
            "certificate files",
            json!({}),
            json!({"token": "", "client-certificate": "member.crt", "client-key": "tls.key"}),
        ),
        (
            "inline certificate",
            json!({}),
            json!({"token": null, "client-certificate-data": data("member.crt"), "client-key-data": data("tls.key")}),
        ),
        ("plugin with a token", json!({}), plugin("token.sh", json!({"token": rig.token}))),
        (
            "plugin with a certificate",
            json!({}),
            plugin(
                "certificate.sh",
                json!({"clientCertificateData": text("member.crt"), "clientKeyData": text("tls.key")}),
            ),
        ),
    ];
    for (case, cluster, user) in cases {
        rig.compare(case, &rig.config(cluster, user), &[], None).await;
    }

    let config = rig.config(json!({}), json!({}));
    let blank = rig.write("blank", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nclusters: null\n");
    let empty = rig.write("empty", "");
    let real = rig.write("real", config.to_string());
    for list in [vec!["/nonexistent".into(), real.clone()], vec![blank, PathBuf::new(), empty, real]] {
        let list = std::env::join_paths(list).unwrap().into_string().unwrap();
        rig.compare(&list, &config, &[("KUBECONFIG", &list)], None).await;
    }
    let system = rig.config(json!({"certificate-authority": no_file}), json!({}));
    let roots = rig.server.directory.join("tls.crt");
    rig.compare("the system's roots", &system, &[("SSL_CERT_FILE", roots.to_str().unwrap())], None).await;
    assert!(rig.differences.is_empty(), "{:#?}", rig.differences);
}

#[tokio::test]
async fn proxy_settings_work_as_they_do_for_kubectl() {
    let mut rig = Rig::new().await;
    let port = rig.server.port;
    let at = format!("127.0.0.1:{}", rig.tunnel.port);
    let http = &*format!("http://{at}");
    // This address leads to this host too, and is not exempt from proxies as loopback is.
    let far = json!({"server": format!("https://0.0.0.0:{port}"), "tls-server-name": "127.0.0.1"});
    let cases: [(Variables<'_>, Option<&str>); 10] = [
        (&[("HTTPS_PROXY", http)], Some("http")),
        (&[("https_proxy", &at), ("HTTPS_PROXY", "")], Some("http")),
        (&[("HTTPS_PROXY", &format!("http://me:p%40ss@{at}/"))], Some("http bWU6cEBzcw==")),
        (&[("HTTPS_PROXY", &format!("https://{at}"))], Some("https")),
        (&[("HTTPS_PROXY", &format!("socks5://me:p%40ss@{at}"))], Some("socks5 me:p@ss")),
        (&[("HTTP_PROXY", http), ("ALL_PROXY", http)], None),
        (&[("HTTPS_PROXY", http), ("NO_PROXY", "a b, ,.svc,0.0.0.0:1,")], Some("http")),
        (&[("HTTPS_PROXY", http), ("no_proxy", "example.com, 0.0.0.0/8,")], None),
        (&[("HTTPS_PROXY", http), ("NO_PROXY", &format!("0.0.0.0:{port}"))], None),
        (&[("HTTPS_PROXY", http), ("NO_PROXY", "example.com,*")], None),
    ];
    for (variables, route) in cases {
        rig.compare(&format!("{variables:?}"), &rig.config(far.clone(), json!({})), variables, route).await;
    }
    rig.compare("loopback", &rig.config(json!({}), json!({})), &[("HTTPS_PROXY", http)], None).await;
    for scheme in ["http", "socks5"] {
        let config = rig.config(json!({"proxy-url": format!("{scheme}://{at}")}), json!({}));
        rig.compare("proxy-url", &config, &[("NO_PROXY", "*")], Some(scheme)).await;
    }
    assert!(rig.differences.is_empty(), "{:#?}", rig.differences);
}

#[tokio::test]
async fn a_rebuilt_client_stays_with_its_server() {
    let mut rig = Rig::new().await;
    let start = async || Proxy::start(rig.bed.member.clone(), seconds(0)).await;
    let ours = start().await;
    let other = start().await;
    let config = |current: &str, first: &Proxy| {
        let contexts = ["first", "second"].map(|name| json!({"name": name, "context": {"cluster": name}}));
        let clusters = [("first", first), ("second", &other)]
            .map(|(name, it)| json!({"name": name, "cluster": {"server": it.url}}));
        json!({"current-context": current, "contexts": contexts, "clusters": clusters}).to_string()
    };
    rig.bed.kubeconfig = rig.write("config", config("first", &ours));
    let mut a = rig.bed.run("examples/member", "a", &["--cluster", "shop", "--port", "1"]);
    a.line(&["synced"]).await;
    for changed in [config("second", &ours), config("first", &other), "{".into()] {
        rig.write("config", changed);
        ours.once("watch", proxy::Action::Answer(401, "expired".into()));
        ours.cut();
        a.line(&["stale"]).await;
        a.line(&["synced"]).await;
        assert_eq!(other.verbs(), [""; 0]);
    }
}

#[tokio::test]
async fn a_kubeconfig_that_cannot_be_used_names_the_cause_and_shows_no_credential() {
    let mut rig = Rig::new().await;
    let plugin = json!({"command": "./no-such-plugin", "installHint": "Ask the platform team"});
    let cases = [
        (format!("users:\n- name: u\n  user:\n    token: {}\n\tkind: [", rig.token), "line 4"),
        (
            rig.config(json!({}), json!({"token": format!("{0}\n{0}", rig.token)})).to_string(),
            "token has a character",
        ),
        (rig.config(json!({}), json!({"token": null, "exec": plugin})).to_string(), "no-such-plugin"),
    ];
    for (text, cause) in cases {
        rig.bed.kubeconfig = rig.write("config", text);
        for (program, arguments) in
            [("kubectl-ractor", "members"), ("examples/member", "--cluster shop --port 1")]
        {
            let mut process = rig.bed.run(program, "a", &Vec::from_iter(arguments.split(' ')));
            let code = process.exit().await.code();
            let log = process.stderr();
            assert!(
                code == Some(1)
                    && log.contains(cause)
                    && !log.contains(&rig.token)
                    && !log.contains("panicked"),
                "{log}"
            );
        }
    }
}
