//! A namespace for one test, in which the test plays the kubelet.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use jiff::Timestamp;
use kube::Client;
use ractor_kube::{
    Builder, Cluster,
    local::{Fault, Kubernetes},
};
use serde_json::{Value, json};

use crate::{PATIENCE, Process, Server, ensure, eventually, http, proxy::Proxy};

/// The mesh's secret, unless a test gives another.
pub const SECRET: &str = "hunter2-hunter2-hunter2";
/// What a member needs on pods.
pub const POD_VERBS: [&str; 4] = ["get", "list", "watch", "patch"];
/// What a candidate for a singleton needs on Leases.
pub const LEASE_VERBS: [&str; 5] = ["get", "list", "watch", "create", "patch"];

/// A namespace on a real server or on the stand-in. Both are driven through their HTTP API alone.
pub struct Bed {
    /// The namespace's name.
    pub namespace: String,
    /// May do anything.
    pub admin: Client,
    /// May do what members need.
    pub member: Client,
    /// The kubeconfig that processes get.
    pub kubeconfig: PathBuf,
    /// The pods whose programs are built from release 2. `integration/run` builds `candidate` and
    /// `examples/counter` that way, and only for the tests in `mixed`.
    pub release_2_pods: Vec<String>,
    stand_in: Option<Kubernetes>,
}

/// A kubelet's time that is `offset` seconds from now.
fn time(offset: i64) -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second() + offset).unwrap()
}

impl Bed {
    /// On the stand-in.
    pub fn stand_in() -> Self {
        let kubernetes = Kubernetes::new();
        let admin = kubernetes.client();
        let member = kubernetes.client();
        Self {
            namespace: "default".into(),
            admin,
            member,
            kubeconfig: PathBuf::new(),
            release_2_pods: Vec::new(),
            stand_in: Some(kubernetes),
        }
    }

    /// On the shared real server.
    pub async fn real() -> Self {
        Self::on(Server::shared().await).await
    }

    /// On a given server.
    pub async fn on(server: &Server) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        Self::named(server, &format!("test-{}", COUNT.fetch_add(1, Relaxed))).await
    }

    /// In a new namespace with this name.
    pub async fn named(server: &Server, namespace: &str) -> Self {
        let admin = server.client("admin").await;
        let member = server.client("member").await;
        let namespace: String = namespace.into();
        let kubeconfig = server.kubeconfig("member");
        let bed = Self { namespace, admin, member, kubeconfig, release_2_pods: Vec::new(), stand_in: None };
        bed.request("POST", "/api/v1/namespaces", json!({"metadata": {"name": bed.namespace}})).await;
        let name = json!({"name": "member"});
        let user = json!({"kind": "User", "name": "member"});
        let subjects = json!([user, {"kind": "ServiceAccount", "name": "default"}]);
        bed.request("POST", &bed.rbac("roles"), json!({"metadata": name})).await;
        let binding =
            json!({"metadata": name, "subjects": subjects, "roleRef": {"kind": "Role", "name": "member"}});
        bed.request("POST", &bed.rbac("rolebindings"), binding).await;
        bed.forbid("", "").await;
        bed
    }

    fn rbac(&self, rest: &str) -> String {
        format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{}/{rest}", self.namespace)
    }

    /// Grants members every verb that they need but this one, and waits until that is in force.
    pub async fn forbid(&self, resource: &str, verb: &'static str) {
        if let Some(kubernetes) = &self.stand_in {
            return kubernetes.break_api(Fault::Forbidden(verb));
        }
        let kinds = [("", "pods", &POD_VERBS[..]), ("coordination.k8s.io", "leases", &LEASE_VERBS[..])];
        let rules = kinds.map(|(group, name, verbs)| {
            let verbs: Vec<&&str> = verbs.iter().filter(|it| (name, **it) != (resource, verb)).collect();
            json!({"apiGroups": [group], "resources": [name], "verbs": verbs})
        });
        self.request("PATCH", &self.rbac("roles/member"), json!({"rules": rules})).await;
        let path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews";
        let ask = json!({"spec": {"namespace": self.namespace}});
        eventually(PATIENCE, async || {
            let review = http::json(&self.member, "POST", path, &ask).await?;
            let in_force = review["status"]["resourceRules"].as_array().unwrap();
            ensure(rules.iter().all(|rule| in_force.contains(rule)), &review)
        })
        .await;
    }

    /// A request as the administrator, which has to succeed.
    pub async fn request(&self, method: &str, path: &str, body: Value) -> Value {
        http::json(&self.admin, method, path, &body).await.unwrap()
    }

    /// The path of the pods, followed by `rest`.
    pub fn pods(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/pods{rest}", self.namespace)
    }

    /// The path of the Leases.
    pub fn leases(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", self.namespace)
    }

    /// The pod as it is stored.
    pub async fn get(&self, pod: &str) -> Value {
        self.request("GET", &self.pods(&format!("/{pod}")), Value::Null).await
    }

    /// The pod's labels and annotations.
    pub async fn keys(&self, pod: &str) -> Value {
        let metadata = &self.get(pod).await["metadata"];
        json!({"labels": metadata["labels"], "annotations": metadata["annotations"]})
    }

    /// The pod's record, or null if it has none.
    pub async fn record(&self, pod: &str) -> Value {
        let keys = self.keys(pod).await;
        serde_json::from_str(keys["annotations"]["ractor-kube/member"].as_str().unwrap_or("null")).unwrap()
    }

    /// Patches a pod's metadata, and returns its new version.
    pub async fn edit(&self, pod: &str, metadata: Value) -> String {
        let pod = self.request("PATCH", &self.pods(&format!("/{pod}")), json!({"metadata": metadata})).await;
        pod["metadata"]["resourceVersion"].as_str().unwrap().into()
    }

    /// Patches a pod's status.
    pub async fn report(&self, pod: &str, status: Value) {
        self.request("PATCH", &self.pods(&format!("/{pod}/status")), json!({"status": status})).await;
    }

    /// Creates a running, Ready pod on loopback, with the container `app`.
    pub async fn pod(&self, name: &str) {
        self.pod_with(name, json!({"labels": {"app": "shop"}}), "node", "127.0.0.1").await;
    }

    /// Like [`pod`](Self::pod), with a container `proxy` that an injector has put before `app`.
    pub async fn pod_behind_proxy(&self, name: &str) {
        self.create(json!({"name": name}), &["proxy", "app"], "node", "127.0.0.1").await;
    }

    /// Like [`pod`](Self::pod), with this metadata, node and address.
    pub async fn pod_with(&self, name: &str, mut metadata: Value, node: &str, ip: &str) {
        metadata["name"] = json!(name);
        self.create(metadata, &["app"], node, ip).await;
    }

    async fn create(&self, metadata: Value, names: &[&str], node: &str, ip: &str) {
        let containers = Vec::from_iter(names.iter().map(|name| json!({"name": name, "image": "none"})));
        let spec = json!({"nodeName": node, "serviceAccountName": "default", "containers": containers});
        self.request("POST", &self.pods(""), json!({"metadata": metadata, "spec": spec})).await;
        let running = |name| json!({"name": name, "state": {"running": {"startedAt": time(-60)}}});
        let status = json!({
            "phase": "Running", "podIP": ip, "conditions": ready_condition(true),
            "containerStatuses": Vec::from_iter(names.iter().map(running)),
        });
        self.report(metadata["name"].as_str().unwrap(), status).await;
    }

    /// Creates a pod that has a record with its name as the id, and no process.
    pub async fn peer(&self, name: &str) {
        let record = json!({"v": 1, "id": name, "port": 1, "kinds": ["cart"], "started": Timestamp::now()});
        self.peer_with(name, &record.to_string()).await;
    }

    /// Creates a labelled pod with any text as its record.
    pub async fn peer_with(&self, name: &str, record: &str) {
        let keys =
            json!({"labels": {"ractor-kube/cluster": "shop"}, "annotations": {"ractor-kube/member": record}});
        self.pod_with(name, keys, "node", "127.0.0.1").await;
    }

    /// Reports the result of the readiness probe.
    pub async fn set_ready(&self, pod: &str, ready: bool) {
        self.report(pod, json!({"conditions": ready_condition(ready)})).await;
    }

    /// Reports that `app` has exited, and with `restarted` that it runs again.
    pub async fn exit(&self, pod: &str, restarted: bool) {
        self.exit_of(pod, "app", restarted).await;
    }

    /// The same for any container.
    pub async fn exit_of(&self, pod: &str, container: &str, restarted: bool) {
        self.report_exit(pod, container, time(1), restarted).await;
    }

    async fn report_exit(&self, pod: &str, container: &str, at: Timestamp, restarted: bool) {
        let mut statuses = self.get(pod).await["status"]["containerStatuses"].take();
        let status = statuses.as_array_mut().unwrap().iter_mut().find(|it| it["name"] == container).unwrap();
        status["lastState"] = json!({"terminated": {"exitCode": 137, "finishedAt": at}});
        status["restartCount"] = json!(status["restartCount"].as_u64().unwrap_or(0) + u64::from(restarted));
        status["state"] = match restarted {
            true => json!({"running": {"startedAt": at}}),
            false => json!({"waiting": {"reason": "CrashLoopBackOff"}}),
        };
        self.report(pod, json!({"conditions": ready_condition(restarted), "containerStatuses": statuses}))
            .await;
    }

    /// Reports that `app` has exited and was started again, both within the second of the `started`
    /// of the pod's record.
    pub async fn restart_at_once(&self, pod: &str) {
        let started: Timestamp = self.record(pod).await["started"].as_str().unwrap().parse().unwrap();
        self.report_exit(pod, "app", Timestamp::from_second(started.as_second()).unwrap(), true).await;
    }

    /// Deletes a pod. With a grace period it stays terminating, because no kubelet finishes the job.
    pub async fn delete(&self, pod: &str, grace: u64) {
        self.request("DELETE", &self.pods(&format!("/{pod}")), json!({"gracePeriodSeconds": grace})).await;
    }

    /// Ends a pod as a Deployment does: sends SIGTERM, waits for a clean exit, and removes the pod.
    pub async fn retire(&self, pod: &str, process: &mut Process) {
        self.delete(pod, 30).await;
        process.signal("TERM");
        assert!(process.exit().await.success(), "{}", process.stderr());
        self.delete(pod, 0).await;
    }

    /// A member of `shop` in an existing pod.
    pub fn builder(&self, pod: &str) -> Builder {
        Cluster::builder("shop").client(self.member.clone()).namespace(&self.namespace).pod_name(pod)
    }

    /// Creates a pod, and joins in it.
    pub async fn join(&self, pod: &str) -> Cluster {
        self.pod(pod).await;
        self.builder(pod).join().await.unwrap()
    }

    /// Sends the processes that start from now on through the proxy.
    pub fn route_through(&mut self, proxy: &Proxy) {
        let config = json!({
            "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": proxy.url}}],
        });
        self.kubeconfig.set_file_name(&self.namespace);
        std::fs::write(&self.kubeconfig, config.to_string()).unwrap();
    }

    /// Starts a program in an existing pod.
    pub fn run(&self, program: &str, pod: &str, arguments: &[&str]) -> Process {
        Process::start(self.command(program, pod).args(arguments))
    }

    /// The command for a program in an existing pod.
    pub fn command(&self, program: &str, pod: &str) -> tokio::process::Command {
        let path = if self.release_2_pods.iter().any(|it| it == pod) {
            crate::program(&format!("release-2/{}", program.trim_start_matches("examples/")))
        } else {
            crate::program(program)
        };
        let mut command = tokio::process::Command::new(path);
        command.env_clear().env("KUBECONFIG", &self.kubeconfig).env("RACTOR_KUBE_COOKIE", SECRET);
        command.env("POD_NAME", pod).env("POD_NAMESPACE", &self.namespace);
        command
    }

    /// Waits until `cluster` has this many members.
    pub async fn wait_for(cluster: &Cluster, count: usize) -> ractor_kube::Topology {
        cluster.wait_for(|topology| topology.len() == count, PATIENCE).await.unwrap()
    }
}

fn ready_condition(ready: bool) -> Value {
    json!([{"type": "Ready", "status": if ready { "True" } else { "False" }}])
}
