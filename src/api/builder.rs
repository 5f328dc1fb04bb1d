//! The settings of a member or an observer.

#[cfg(feature = "cluster")]
mod durable;
#[cfg(feature = "cluster")]
mod entities;
#[cfg(feature = "local")]
mod local;
#[cfg(feature = "cluster")]
mod mesh;
mod singletons;

use std::{fmt, time::Duration};

use ractor::ActorCell;

use super::{Cluster, setup::Setup, start::start};
use crate::{AddressFamily, Error, Retry, text::setting};

/// Sets up a member or an observer. Start with [`Cluster::builder`].
///
/// White space around a name is trimmed, and an empty name counts as not given. Kinds and metadata are kept exactly
/// as given. No setting is checked until [`join`](Self::join) or [`observe`](Self::observe).
#[must_use]
pub struct Builder(Setup);

impl Cluster {
    /// Begins to set up a member of the cluster `name`, which must be a valid label value.
    pub fn builder(name: impl AsRef<str>) -> Builder {
        Builder(Setup::new(setting(name.as_ref()).unwrap_or_default()))
    }
}

impl Builder {
    fn with(mut self, change: impl FnOnce(&mut Setup)) -> Self {
        change(&mut self.0);
        self
    }

    /// Adds a kind of actor that this member hosts. The kind may be any non-empty text.
    pub fn kind(self, kind: impl Into<String>) -> Self {
        self.kinds([kind])
    }

    /// Adds several kinds.
    pub fn kinds(self, kinds: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|it| it.settings.kinds.extend(kinds.into_iter().map(Into::into)))
    }

    /// Adds a key and a value to this member's metadata, such as a version or a zone. Peers can read the metadata.
    pub fn meta(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|it| drop(it.settings.meta.insert(key.into(), value.into())))
    }

    /// The port that peers dial, and that a mesh listens on. The default is 4697.
    pub fn port(self, port: u16) -> Self {
        self.with(|it| it.settings.port = port)
    }

    /// A DNS name or an address for peers to dial in place of the pod's IP.
    pub fn advertise(self, host: impl AsRef<str>) -> Self {
        self.with(|it| it.settings.host = setting(host.as_ref()))
    }

    /// Which address to prefer when a peer has both IPv4 and IPv6. By default, a pod with only one address family
    /// prefers that family, and a dual-stack pod prefers the peer's first address.
    pub fn address_family(self, family: AddressFamily) -> Self {
        self.with(|it| it.settings.family = Some(family))
    }

    /// The name of the container that this process runs in. Set it only if the pod has several containers and the
    /// container runtime hides the kubelet's mounts, as gVisor may. The member logs a warning in that case.
    pub fn container(self, name: impl AsRef<str>) -> Self {
        self.with(|it| it.settings.container = setting(name.as_ref()))
    }

    /// The name of this pod. The default is the environment variable `POD_NAME`, or else the host name.
    pub fn pod_name(self, name: impl AsRef<str>) -> Self {
        self.with(|it| it.settings.pod = setting(name.as_ref()))
    }

    /// The namespace of this pod. The default is the environment variable `POD_NAMESPACE`, or else the client's
    /// namespace.
    pub fn namespace(self, name: impl AsRef<str>) -> Self {
        self.with(|it| it.settings.namespace = setting(name.as_ref()))
    }

    /// Also looks for members in these namespaces. Give every member the same namespaces.
    pub fn peer_namespaces(self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.with(|it| {
            it.settings.other_namespaces.extend(names.into_iter().filter_map(|name| setting(name.as_ref())))
        })
    }

    /// Uses this client instead of configuring a client from the environment. Build the client with `default_retry`
    /// off, or kube's own retries will hide the cause of an outage.
    pub fn client(self, client: kube::Client) -> Self {
        self.with(|it| it.settings.client = Some(client))
    }

    /// Links the member's root actor under this supervisor, so the supervisor is told when the member stops. If the
    /// supervisor stops, the member removes its record and stops too.
    pub fn supervisor(self, supervisor: impl Into<ActorCell>) -> Self {
        self.with(|it| it.settings.supervisor = Some(supervisor.into()))
    }

    /// The delays between attempts at a failing request.
    pub fn retry(self, retry: impl Into<Retry>) -> Self {
        self.with(|it| it.settings.policy.retry = retry.into())
    }

    /// How long a join keeps retrying after temporary failures. The default is 60 s.
    pub fn join_timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.join_timeout = timeout)
    }

    /// The deadline of [`Cluster::leave`], [`Cluster::stand_aside`] and [`Cluster::come_back`].
    ///
    /// By default, a leave may last until a second before the pod's grace period ends, and for at least 2 s. Of that
    /// time, it waits at most 10 s for the API server. With this setting, the member ignores the grace period, so keep
    /// the setting below what a preStop hook leaves of that period.
    ///
    /// Actors may use all of the time but the last 2 s, or three quarters of the time if that is more.
    pub fn leave_timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.leave_timeout = Some(timeout))
    }

    /// How long the API server may take to answer a request. The default is 10 s.
    pub fn request_timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.settings.policy.request_timeout = timeout)
    }

    /// The time within which the member notices that a watch has gone silent. The default is 35 s, and the minimum
    /// is 2 s. A healthy watch is renewed a little more often than this.
    pub fn watch_timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.settings.policy.watch_timeout = timeout)
    }

    /// How long an entity or a singleton may take to finish what it has begun and stop, before it is killed. The
    /// default is 5 minutes, or longer while a caller still waits for the running handler. A kind can set its own
    /// timeout. In a leave, the pod's grace period is a further limit.
    pub fn stop_timeout(self, timeout: Duration) -> Self {
        self.with(|it| it.stop_timeout = Some(timeout))
    }

    /// How many members this member has to see before [`Cluster::health`] reports ready. Members of any status
    /// count, and so does this member.
    pub fn min_members(self, count: usize) -> Self {
        self.with(|it| it.min_members = count)
    }

    /// Joins as if [`Cluster::stand_aside`] had been called. Use it for a preview deployment that should own
    /// nothing until [`Cluster::come_back`] is called.
    pub fn stand_aside(self) -> Self {
        self.with(|it| it.stand_aside = true)
    }

    /// Joins the cluster. Returns once the member has listed the cluster's pods, opened a watch on them, and
    /// written its record to its own pod. The join does not wait for the pod to be Ready.
    ///
    /// With a mesh, the join also waits up to 5.5 s until the member may run actors. That usually takes a moment.
    /// The first host of entities needs 3.5 s, because a member that was removed just before may still be running.
    ///
    /// # Errors
    /// A bad setting fails at once. A refusal by the API server fails within 10 s, and any other failure after
    /// [`join_timeout`](Self::join_timeout). A join that fails or is dropped removes its record from the pod.
    pub async fn join(self) -> Result<Cluster, Error> {
        start(self.0, true).await
    }

    /// Watches the cluster without being a member. An observer needs no pod, and only the permissions `list` and
    /// `watch`.
    ///
    /// # Errors
    /// As for [`join`](Self::join). An observer can have no mesh, entities or singletons.
    pub async fn observe(self) -> Result<Cluster, Error> {
        start(self.0, false).await
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("cluster", &self.0.settings.cluster).finish_non_exhaustive()
    }
}
