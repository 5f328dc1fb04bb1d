//! Which server, namespaces and clusters a command is about.

use std::{
    collections::BTreeSet,
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::ListParams};
use ractor_kube::Cluster;

use crate::{
    Result,
    connect::{self, Source},
    output::{clean, or_none},
};

pub const LABEL: &str = "ractor-kube/cluster";
const DAY: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
#[group(id = "scope")]
pub struct Flags {
    /// The ractor-kube cluster, not the kubeconfig's; by default, every one in the namespace
    #[arg(long, global = true)]
    cluster: Option<String>,
    /// The namespace; by default, the context's
    #[arg(short, long, global = true)]
    namespace: Option<String>,
    /// Cover every namespace, each by itself
    #[arg(short = 'A', long, global = true, conflicts_with = "peer_namespaces")]
    all_namespaces: bool,
    /// Another namespace that the cluster spans; may be repeated
    #[arg(long = "peer-namespace", global = true, value_name = "NAMESPACE")]
    peer_namespaces: Vec<String>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    context: Option<String>,
    /// The kubeconfig file to use
    #[arg(long, global = true)]
    kubeconfig: Option<PathBuf>,
    /// The user or service account to act as
    #[arg(long = "as", global = true, value_name = "USER")]
    user: Option<String>,
    /// A group to act as; may be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP", requires = "user")]
    groups: Vec<String>,
    /// How long to wait for the API server, such as 500ms, 30s or 2m; 0 for no limit
    #[arg(long, global = true, default_value = "10s", value_parser = duration)]
    request_timeout: Duration,
}

pub struct Scope {
    pub client: Client,
    /// The main namespace comes first, and then the peer namespaces.
    pub namespaces: Vec<String>,
    pub all_namespaces: bool,
    cluster: Option<String>,
    timeout: Duration,
}

/// An observer of one cluster, and the namespaces that the observer covers. An observer follows the cluster's members
/// without joining.
pub struct Observed {
    pub namespaces: Vec<String>,
    pub cluster: Cluster,
}

/// Parses a timeout. As in kubectl, a bare number is in seconds.
fn duration(text: &str) -> std::result::Result<Duration, &'static str> {
    let with_unit = || text.trim().parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    let time = text
        .trim()
        .parse()
        .ok()
        .map(Duration::from_secs)
        .or_else(with_unit)
        .ok_or("give a time such as 500ms, 30s or 2m")?;
    Ok(if time.is_zero() { DAY } else { time.clamp(Duration::from_millis(1), DAY) })
}

pub fn given(flag: Option<String>) -> Option<String> {
    flag.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

impl Scope {
    pub fn new(flags: Flags) -> Result<Self> {
        let file = flags.kubeconfig.filter(|path| !path.as_os_str().is_empty());
        let context = given(flags.context);
        let loaded = match (file, context) {
            (None, None) => Source::infer(),
            (file, context) => Source::Kubeconfig { file, context }.load(),
        };
        let (_, mut config) =
            loaded.map_err(|cause| format!("no usable Kubernetes configuration: {cause}"))?;
        if let Some(user) = given(flags.user) {
            config.auth_info.impersonate = Some(user);
            config.auth_info.impersonate_groups = Some(flags.groups);
        }
        let mut namespaces = vec![given(flags.namespace).unwrap_or_else(|| config.default_namespace.clone())];
        namespaces.extend(flags.peer_namespaces.into_iter().filter_map(|name| given(Some(name))));
        if let Some(bad) =
            namespaces.iter().find(|name| !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
        {
            return Err(format!("\"{bad}\" cannot be the name of a namespace").into());
        }
        let client = connect::client(&config).map_err(|cause| format!("cannot make a client: {cause}"))?;
        Ok(Self {
            client,
            namespaces,
            all_namespaces: flags.all_namespaces,
            cluster: given(flags.cluster),
            timeout: flags.request_timeout,
        })
    }

    /// Runs a request with a deadline. If the request fails, the error says `what` was being done.
    pub async fn request<T>(&self, what: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        match tokio::time::timeout(self.timeout, request).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(kube::Error::Api(status))) => Err(format!("cannot {what}: {}", status.message).into()),
            Ok(Err(error)) => {
                let cause =
                    std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source())
                        .last();
                Err(format!("cannot {what}: {}", cause.unwrap_or(&error)).into())
            }
            Err(_) => {
                Err(format!("cannot {what}: the API server gave no answer in {:?}", self.timeout).into())
            }
        }
    }

    /// Calls `visit` for each pod that is labelled for a cluster in scope.
    pub async fn each_pod(&self, mut visit: impl FnMut(&str, &Pod)) -> Result<()> {
        self.each_labelled_pod(|cluster, pod| {
            if self.cluster.as_ref().is_none_or(|wanted| wanted == cluster) {
                visit(cluster, pod);
            }
        })
        .await
    }

    async fn each_labelled_pod(&self, mut visit: impl FnMut(&str, &Pod)) -> Result<()> {
        let namespaced =
            |name: &String| (format!("namespace \"{name}\""), Api::namespaced(self.client.clone(), name));
        let places: Vec<(String, Api<Pod>)> = if self.all_namespaces {
            vec![("all namespaces".into(), Api::all(self.client.clone()))]
        } else {
            self.namespaces.iter().map(namespaced).collect()
        };
        for (place, pods) in places {
            let mut page = ListParams::default().labels(LABEL).limit(500);
            loop {
                let list = self.request(&format!("list pods in {place}"), pods.list(&page)).await?;
                list.items
                    .iter()
                    .for_each(|pod| visit(pod.labels().get(LABEL).map_or("", String::as_str), pod));
                page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
                if page.continue_token.is_none() {
                    break;
                }
            }
        }
        Ok(())
    }

    /// An observer of each cluster in scope.
    pub async fn observe(&self) -> Result<Vec<Observed>> {
        // A name with these characters cannot be a label's value, but is usual for a cluster in a kubeconfig.
        if self.cluster.as_ref().is_some_and(|name| name.contains([':', '/', '@'])) {
            return Err(self.none_found().await?.into());
        }
        let named = self.cluster.iter().filter(|_| !self.all_namespaces);
        let mut found: BTreeSet<(Vec<String>, String)> =
            named.map(|name| (self.namespaces.clone(), name.clone())).collect();
        if found.is_empty() {
            let place = |pod: &Pod| {
                if self.all_namespaces {
                    pod.namespace().into_iter().collect()
                } else {
                    self.namespaces.clone()
                }
            };
            self.each_pod(|cluster, pod| {
                found.extend(given(Some(cluster.into())).map(|name| (place(pod), name)))
            })
            .await?;
        }
        let mut clusters: Vec<Observed> = Vec::new();
        for (namespaces, name) in found {
            let builder = Cluster::builder(name)
                .client(self.client.clone())
                .namespace(&namespaces[0])
                .peer_namespaces(&namespaces);
            // The cause of a failure is known only once a request has ended, so requests time out before the join
            // does.
            let cluster = builder
                .request_timeout(self.timeout.mul_f64(0.9).max(Duration::from_millis(1)))
                .join_timeout(self.timeout)
                .observe()
                .await?;
            clusters.push(Observed { namespaces, cluster });
        }
        Ok(clusters)
    }

    /// Like `observe`, but also tells the user if there are no members. With `watch`, finding no cluster is an error,
    /// because a watch needs a cluster to wait for.
    pub async fn observe_to_show(&self, watch: bool) -> Result<Vec<Observed>> {
        let clusters = self.observe().await?;
        if watch && clusters.is_empty() {
            return Err(format!(
                "{} Name a cluster with --cluster to wait for it.",
                self.none_found().await?
            )
            .into());
        } else if clusters.iter().all(|it| it.cluster.topology().is_empty()) {
            self.say_none_found().await?;
        }
        Ok(clusters)
    }

    /// The message for when there are no members. If `--cluster` matches nothing, the user may have meant kubectl's
    /// flag of that name, so the message explains the difference.
    pub async fn none_found(&self) -> Result<String> {
        let place = if self.all_namespaces { "any" } else { &self.namespaces[0] };
        let mut text = format!("No members found in {place} namespace.");
        let mut names: BTreeSet<String> = BTreeSet::new();
        if let Some(wanted) = &self.cluster {
            self.each_labelled_pod(|cluster, _| names.extend(given(Some(cluster.into())))).await?;
            if !names.contains(wanted) {
                text += &format!(
                    " There is no cluster \"{wanted}\"; the clusters there are: {}. --cluster names a ractor-kube cluster, \
                     unlike kubectl's flag of that name. To choose a Kubernetes cluster, use --context.",
                    or_none(&names)
                );
            }
        }
        Ok(text)
    }

    pub async fn say_none_found(&self) -> Result<()> {
        Ok(writeln!(io::stderr(), "{}", clean(&self.none_found().await?))?)
    }

    pub fn ambiguous<'a>(&self, clusters: impl Iterator<Item = &'a str>) -> String {
        let flags = if self.all_namespaces { "-n and --cluster" } else { "--cluster" };
        format!(
            "several clusters host that kind ({}); choose one with {flags}",
            Vec::from_iter(clusters).join(", ")
        )
    }
}
