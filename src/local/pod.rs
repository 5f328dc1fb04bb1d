//! A pod of the stand-in, and what its kubelet would report.

use std::{fmt, net::IpAddr, sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    Fault, NAMESPACE, Process, server,
    store::{Key, whole, whole_seconds},
    world::Shared,
};
use crate::membership::record::TEMPLATE_HASH;

/// A pod with one container. Give the pod to [`Builder::local`](crate::Builder::local) to run a member in the pod.
///
/// Once the pod is deleted or replaced, its methods change nothing on the server.
#[derive(Clone)]
pub struct Pod {
    pub(crate) kubernetes: Shared,
    key: Key,
    uid: Value,
    ip: IpAddr,
    container: Arc<Mutex<Container>>,
}

struct Container {
    process: Process,
    started: Timestamp,
    exited: Option<Timestamp>,
    restarts: u32,
    ready: bool,
}

impl Pod {
    pub(super) fn create(kubernetes: Shared, name: &str, ip: IpAddr) -> Self {
        let key = Key { resource: "pods".into(), namespace: NAMESPACE.into(), name: name.into() };
        let object = json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": "app"}]}});
        let created = kubernetes.change(|world| {
            let _ = world.store.delete(&key, Some(Duration::ZERO));
            world.store.create(&key, object)
        });
        let uid = created.unwrap_or_default()["metadata"]["uid"].clone();
        let started = whole(kubernetes.node_time());
        let container =
            Container { process: Process::new(name), started, exited: None, restarts: 0, ready: true };
        let pod = Self { kubernetes, key, uid, ip, container: Arc::new(Mutex::new(container)) };
        pod.report(|_| ());
        pod
    }

    /// Gives the pod this `terminationGracePeriodSeconds` in place of 30 s. A part of a second is rounded up.
    ///
    /// A member takes the time for its [leave](crate::Cluster::leave) from the grace period. Call this before a member
    /// joins in the pod: Kubernetes never changes the setting of a running pod, so a member reads the setting only
    /// once.
    #[must_use]
    pub fn with_grace_period(self, grace: Duration) -> Self {
        let spec = json!({"terminationGracePeriodSeconds": whole_seconds(grace)});
        let patch = json!({"metadata": {"uid": self.uid}, "spec": spec});
        let _ = self.kubernetes.change(|world| world.store.patch(&self.key, &patch));
        self
    }

    /// Makes the pod part of a Deployment, with `revision` as its `pod-template-hash`. Call this before a member joins in
    /// the pod.
    ///
    /// Pods of a new revision take over from the old pods as in a rollout: a new host gets no entities until an old pod is
    /// [terminating](Self::terminate), or until 30 s have passed.
    #[must_use]
    pub fn with_revision(self, revision: &str) -> Self {
        let patch = json!({"metadata": {"uid": self.uid, "labels": {TEMPLATE_HASH: revision}}});
        let _ = self.kubernetes.change(|world| world.store.patch(&self.key, &patch));
        self
    }

    /// The pod's name.
    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// The pod's address.
    pub fn ip(&self) -> IpAddr {
        self.ip
    }

    /// Passes or fails the readiness probe.
    pub fn set_ready(&self, ready: bool) {
        self.report(|container| container.ready = ready);
    }

    /// Kills the pod's process. The member stops without leaving the cluster, and the kubelet reports the exit.
    pub async fn crash(&self) {
        let process = self.process();
        self.kubernetes.change(|_| process.dead.cancel());
        process.members.close();
        process.members.wait().await;
        self.report(|container| container.exited = Some(self.now(container.started)));
    }

    /// Starts the container again after a [`crash`](Self::crash), so that a new member can join in it.
    pub fn restart(&self) {
        self.report(|container| {
            if let Some(exited) = container.exited.filter(|_| container.process.dead.is_cancelled()) {
                container.process = Process::new(self.name());
                container.started = self.now(exited);
                container.restarts += 1;
            }
        });
    }

    /// Marks the pod as terminating. The pod then stays until [`delete`](Self::delete), as it would on a dead node.
    ///
    /// As with `kubectl delete --grace-period`, `grace` takes the place of the pod's own grace period. A later call can
    /// shorten the grace period, which still counts from the first call, but cannot extend it.
    pub fn terminate(&self, grace: Duration) {
        self.kubernetes.change(|world| {
            if world.store.get(&self.key).is_ok_and(|pod| pod["metadata"]["uid"] == self.uid) {
                let _ = world.store.delete(&self.key, Some(grace));
            }
        });
    }

    /// Deletes the pod at once and leaves its process running, as a force delete does.
    pub fn delete(&self) {
        self.terminate(Duration::ZERO);
    }

    /// Makes the API fail for this pod alone, until [`Kubernetes::repair_api`](super::Kubernetes::repair_api).
    pub fn break_api(&self, fault: Fault) {
        self.kubernetes.change(|world| world.faults.insert(Some(self.name().into()), fault));
    }

    pub(crate) fn process(&self) -> Process {
        self.container.lock().process.clone()
    }

    pub(crate) fn client(&self) -> kube::Client {
        server::client(self.kubernetes.clone(), Some(self.process()))
    }

    pub(crate) fn next_id(&self) -> String {
        format!("{}.{}", self.name(), self.kubernetes.next_serial())
    }

    /// The kubelet's time, in whole seconds. The result is never before `earlier`, a time that was already reported.
    fn now(&self, earlier: Timestamp) -> Timestamp {
        whole(self.kubernetes.node_time()).max(earlier)
    }

    /// Changes the container, and writes the pod's new status to the server as a kubelet would.
    fn report(&self, change: impl FnOnce(&mut Container)) {
        let mut container = self.container.lock();
        change(&mut container);
        let exit =
            json!({"terminated": container.exited.map(|at| json!({"exitCode": 137, "finishedAt": at}))});
        let running = !container.process.dead.is_cancelled();
        let (state, last_state) = if running {
            (json!({"running": {"startedAt": container.started}}), exit)
        } else {
            (exit, json!({}))
        };
        let ready = running && container.ready;
        let status = json!({
            "phase": "Running", "podIP": self.ip, "podIPs": [{"ip": self.ip}],
            "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
            "containerStatuses": [{
                "name": "app", "ready": ready, "restartCount": container.restarts, "state": state, "lastState": last_state,
            }],
        });
        let patch = json!({"metadata": {"uid": self.uid}, "status": status});
        let _ = self.kubernetes.change(|world| world.store.patch(&self.key, &patch));
    }
}

impl fmt::Debug for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pod").field("name", &self.name()).field("ip", &self.ip).finish_non_exhaustive()
    }
}
