//! A namespace on the kind cluster, set up from the manifests that users get.

use std::{collections::BTreeMap, process::Stdio, time::Duration};

use integration::{ensure, eventually, http};
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command, sync::RwLock};

/// Pods start slowly on a small machine. This only bounds a failing test.
pub const SLOW: Duration = Duration::from_secs(240);

/// Tests that disturb a node, or that time something, have the cluster to themselves.
static TURN: RwLock<()> = RwLock::const_new(());

pub async fn run(program: &str, arguments: &[&str], input: &str) -> Result<String, String> {
    let mut command = Command::new(program);
    command.args(arguments).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = tokio::time::timeout(SLOW, child.wait_with_output()).await.unwrap().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

pub fn node(role: &str) -> String {
    format!(
        "{}-{role}",
        std::env::var("KIND_CLUSTER").expect("start these tests with `integration/run kind`")
    )
}

pub async fn on_node(node: &str, script: &str) {
    run("docker", &["exec", node, "sh", "-ec", script], "").await.unwrap();
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn name(pod: &Value) -> &str {
    text(&pod["metadata"]["name"])
}

/// Signals a pod's container `app` from its node, as nothing inside it can.
pub async fn signal(pod: &Value, signal: &str) {
    signal_container(pod, "app", signal).await;
}

pub async fn signal_container(pod: &Value, container: &str, signal: &str) {
    let containers = pod["status"]["containerStatuses"].as_array().unwrap();
    let container = containers.iter().find(|it| it["name"] == container).unwrap();
    let id = text(&container["containerID"]).trim_start_matches("containerd://");
    let node = text(&pod["spec"]["nodeName"]);
    on_node(node, &format!("ctr -n k8s.io task kill -s {signal} {id}")).await;
    if signal == "STOP" {
        // Until its last thread has stopped, the process can still answer.
        let process = format!("$(ctr -n k8s.io task ls | awk '$1 == \"{id}\" {{ print $2 }}')");
        let running = "grep -h ^State /proc/$pid/task/*/status | grep -qv stopped";
        on_node(
            node,
            &format!("pid={process}; test -d /proc/$pid/task; while {running}; do sleep 0.01; done"),
        )
        .await;
    }
}

pub struct Space {
    pub namespace: &'static str,
    pub client: kube::Client,
    _turn: Box<dyn std::any::Any>,
}

impl Space {
    pub async fn shared(namespace: &'static str) -> Self {
        Self::new(namespace, Box::new(TURN.read().await)).await
    }

    pub async fn alone(namespace: &'static str) -> Self {
        Self::new(namespace, Box::new(TURN.write().await)).await
    }

    async fn new(namespace: &'static str, turn: Box<dyn std::any::Any>) -> Self {
        let mut config = kube::Config::infer().await.unwrap();
        assert!(
            run("kubectl", &["get", "node", &node("worker")], "").await.is_ok(),
            "this is not the tests' cluster"
        );
        config.default_retry = false;
        let space = Self { namespace, client: config.try_into().unwrap(), _turn: turn };
        space.kubectl(&format!("create namespace {namespace}")).await;
        // Two tests may race to create the policies, which belong to no namespace.
        eventually(SLOW, async || run("kubectl", &["apply", "-n", namespace, "-k", "deploy"], "").await)
            .await;
        space
    }

    /// Not done on a failure, so that the pods' logs can be saved.
    pub async fn remove(self) {
        self.kubectl("delete deployments,statefulsets --all --wait=false").await;
        self.kubectl("delete pods --all --force --wait=false").await;
    }

    pub async fn kubectl(&self, arguments: &str) -> String {
        let arguments: Vec<_> = ["-n", self.namespace].into_iter().chain(arguments.split(' ')).collect();
        run("kubectl", &arguments, "").await.unwrap()
    }

    pub async fn apply(&self, object: &Value) {
        run("kubectl", &["apply", "-n", self.namespace, "-f", "-"], &object.to_string()).await.unwrap();
    }

    /// The objects of a kustomization.
    pub async fn objects(&self, folder: &str) -> Vec<Value> {
        let objects = self.kubectl(&format!("create --dry-run=client -o json -k {folder}")).await;
        serde_json::Deserializer::from_str(&objects).into_iter().map(Result::unwrap).collect()
    }

    /// The example Deployment, running `examples/member` for the cluster `app`.
    pub async fn members(&self, app: &str, replicas: usize) -> Value {
        let mut objects = self.objects("deploy/example").await.into_iter();
        let mut deployment = objects.find(|object| object["kind"] == "Deployment").unwrap();
        deployment["metadata"] = json!({"name": app});
        let spec = &mut deployment["spec"];
        (spec["replicas"], spec["selector"]["matchLabels"]["app"]) = (json!(replicas), json!(app));
        spec["template"]["metadata"]["labels"]["app"] = json!(app);
        let container = spec["template"]["spec"]["containers"][0].as_object_mut().unwrap();
        container.retain(|field, _| !field.ends_with("Probe") && field != "lifecycle" && field != "ports");
        container["command"] =
            json!(["member", "--cluster", app, "--port", "4697", "--kind=购/a;b", "--json"]);
        container["env"].as_array_mut().unwrap().retain(|variable| variable["name"] != "RACTOR_KUBE_COOKIE");
        deployment
    }

    pub async fn get(&self, rest: &str) -> Result<Value, String> {
        http::json(&self.client, "GET", &self.path(rest), &Value::Null).await
    }

    pub fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.namespace)
    }

    pub async fn pods(&self, app: &str) -> Result<Vec<Value>, String> {
        Ok(self.get(&format!("pods?labelSelector=app%3D{app}")).await?["items"].as_array().unwrap().clone())
    }

    pub async fn log(&self, pod: &str) -> Result<String, String> {
        let (status, log) =
            http::send(&self.client, "GET", &self.path(&format!("pods/{pod}/log?container=app")), "").await;
        ensure(status == 200, &log).map(|()| log)
    }

    /// The events that a pod's present process has printed.
    pub async fn events(&self, pod: &str) -> Result<Vec<Value>, String> {
        Ok(self.log(pod).await?.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    /// What `observer` has been told about `pod`, such as `joined up`, `changed leaving`, `left graceful`.
    pub async fn story(&self, observer: &str, pod: &str) -> Result<Vec<String>, String> {
        let line = |event: &Value| {
            format!("{} {}", text(&event["event"]), text(event.get("reason").unwrap_or(&event["status"])))
        };
        Ok(self.events(observer).await?.iter().filter(|event| event["pod"] == pod).map(line).collect())
    }

    /// Waits until every observer's story of `pod` ends with these lines.
    pub async fn all_tell(&self, observers: &[Value], pod: &Value, ending: &[&str]) {
        for observer in observers {
            eventually(SLOW, async || {
                let story = self.story(name(observer), name(pod)).await?;
                ensure(
                    story.ends_with(&ending.iter().map(|line| line.to_string()).collect::<Vec<_>>()),
                    story,
                )
            })
            .await;
        }
    }

    /// Waits until there are `count` pods, and each reports exactly the processes in them as up.
    pub async fn converge(&self, app: &str, count: usize) -> Vec<Value> {
        eventually(SLOW, async || {
            let pods = self.pods(app).await?;
            let mut truth = BTreeMap::new();
            for pod in &pods {
                let record = text(&pod["metadata"]["annotations"]["ractor-kube/member"]);
                let record: Value =
                    serde_json::from_str(record).map_err(|_| format!("{} has no record", name(pod)))?;
                let address = format!("{}:4697", text(&pod["status"]["podIP"]));
                truth.insert(record["id"].to_string(), json!([name(pod), "up", address, ["购/a;b"]]));
            }
            ensure(truth.len() == count, &truth)?;
            for pod in &pods {
                let mut view = BTreeMap::new();
                let mut synced = false;
                for event in self.events(name(pod)).await? {
                    let member = json!([event["pod"], event["status"], event["address"], event["kinds"]]);
                    match text(&event["event"]) {
                        "joined" => {
                            assert!(view.insert(event["id"].to_string(), member).is_none(), "{event}")
                        }
                        "changed" => {
                            assert!(view.insert(event["id"].to_string(), member).is_some(), "{event}")
                        }
                        "left" => assert!(view.remove(&event["id"].to_string()).is_some(), "{event}"),
                        other => synced = other == "synced",
                    }
                }
                ensure(synced && view == truth, (name(pod), view))?;
            }
            Ok(pods)
        })
        .await
    }
}
