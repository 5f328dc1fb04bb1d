//! Works out from a cluster's survey what is wrong with the cluster. Each problem or warning is a *finding*.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;

use crate::{
    survey::{Fault, ListError, Member, Singleton, Survey},
    waits::WaitGroup,
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// Something fails now.
    Problem,
    /// Nothing fails yet, or the state is intended.
    Warning,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Finding {
    pub level: Level,
    pub text: String,
}

pub fn problem(text: String) -> Finding {
    Finding { level: Level::Problem, text }
}

pub fn warning(text: String) -> Finding {
    Finding { level: Level::Warning, text }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}  {}", if self.level == Level::Problem { "problem" } else { "warning" }, self.text)
    }
}

pub fn has_problem(findings: &[Finding]) -> bool {
    findings.iter().any(|finding| finding.level == Level::Problem)
}

/// All findings about a cluster, with the problems before the warnings.
pub fn all(survey: &Survey) -> Vec<Finding> {
    let mut findings: Vec<Finding> = mixed_protocols(survey).map(problem).into_iter().collect();
    findings.extend(survey.non_members.iter().map(|it| problem(it.explanation.clone())));
    findings.extend(
        survey.members.is_empty().then(|| warning(format!("cluster {} has no members", survey.cluster))),
    );
    if let Some(ListError::Failed(why)) = &survey.singletons_unknown {
        findings.push(problem(why.clone()));
    }
    findings.extend(
        survey
            .stale
            .then(|| problem("the API server does not answer, so all this may be out of date".into())),
    );
    findings.extend(survey.members.iter().filter_map(|member| of_member(survey, member)));
    findings.extend(survey.singletons.iter().filter_map(|singleton| of_singleton(survey, singleton)));
    let kinds: BTreeSet<&String> = survey.members.iter().flat_map(|member| &member.kinds).collect();
    findings.extend(kinds.iter().filter_map(|kind| of_kind(survey, kind)));
    findings.extend(kinds.iter().filter_map(|kind| mixed_roles(survey, kind)));
    for member in &survey.members {
        findings.extend(member.waits.iter().map(|group| of_waits(member, group)));
    }
    findings.extend(survey.members.iter().filter(|member| member.container_guessed).map(|member| {
        warning(format!("pod {} has only guessed its container, so a crash is no proof of death; set `Builder::container`", member.pod))
    }));
    findings.sort_by_key(|finding| finding.level);
    findings
}

/// Names the pods of each protocol and the remedy, if the cluster has members whose protocols cannot link.
pub fn mixed_protocols(survey: &Survey) -> Option<String> {
    let (older, newer): (Vec<&Member>, Vec<&Member>) = survey
        .members
        .iter()
        .filter(|member| has_incompatible_peer(survey, member))
        .partition(|member| member.has_older_protocol());
    if older.is_empty() {
        return None;
    }
    Some(format!(
        "the pods of {} cannot link to {}, so a rolling update between them cannot finish. Deploy once with the \
         `Recreate` strategy, or go back to the version of the pods that are up",
        pods_by_protocol(&older),
        pods_by_protocol(&newer),
    ))
}

fn has_incompatible_peer(survey: &Survey, member: &Member) -> bool {
    survey.members.iter().any(|peer| member.is_incompatible_with(peer))
}

/// Lists the pods by protocol, for example `protocol 3 (a, b) or protocol 4 (c)`.
fn pods_by_protocol(members: &[&Member]) -> String {
    let mut pods: BTreeMap<u32, Vec<&str>> = BTreeMap::new();
    for member in members {
        pods.entry(member.protocol).or_default().push(&member.pod);
    }
    let groups: Vec<String> =
        pods.iter().map(|(protocol, pods)| format!("protocol {protocol} ({})", pods.join(", "))).collect();
    groups.join(" or ")
}

pub fn of_member(survey: &Survey, member: &Member) -> Option<Finding> {
    let pod = &member.pod;
    let why = member.explanation.as_deref().unwrap_or_default();
    match (&*member.status, member.reason.as_deref()) {
        ("leaving", _) => None,
        ("down", _) => Some(problem(format!("pod {pod} is down: {why}"))),
        ("aside", Some("requested")) => Some(warning(format!("pod {pod} stands aside: {why}"))),
        ("aside", reason) => {
            let is_for_links = matches!(reason, Some("starting" | "unreachable" | "protocol"));
            let is_mixed = has_incompatible_peer(survey, member);
            // An older member cannot tell that the protocols differ, so its own explanation blames the secret or the
            // port.
            let why =
                if is_for_links && is_mixed { "it cannot link to the pods of another protocol" } else { why };
            Some(problem(format!("pod {pod} stands aside: {}", causes(survey, member).unwrap_or(why.into()))))
        }
        ("not_ready", _) => unreachable(survey, member).or_else(|| {
            Some(warning(if member.hosting.is_empty() {
                format!("pod {pod} owns nothing: {why}")
            } else {
                format!("pod {pod} hosts {}, although {why}", member.hosting.join(", "))
            }))
        }),
        _ => unreachable(survey, member),
    }
}

/// Reports `member` if its peers cannot reach it. A peer that stands aside is ignored, because the fault is more
/// likely with that peer, which gets its own finding. But if no peer at all can link to `member`, the fault may be
/// with `member`, so those peers count too.
pub fn unreachable(survey: &Survey, member: &Member) -> Option<Finding> {
    let peers = survey
        .members
        .iter()
        .filter(|peer| peer.id != member.id && matches!(&*peer.status, "up" | "aside"))
        .filter(|peer| peer.has_mesh() && !peer.is_incompatible_with(member));
    let losses: Vec<(&Member, &Fault)> = peers
        .clone()
        .filter_map(|peer| Some((peer, peer.cannot_reach.iter().find(|fault| fault.id == member.id)?)))
        .collect();
    let is_alone = losses.len() == peers.count();
    let losses: Vec<(&Member, &Fault)> =
        losses.into_iter().filter(|(peer, _)| is_alone || peer.status == "up").collect();
    let pods: Vec<&str> = losses.iter().map(|(peer, _)| &*peer.pod).collect();
    let cause = losses.iter().find_map(|(_, fault)| fault.explanation.as_deref());
    let cause = cause.unwrap_or("it is frozen or dead, or the network between them is broken");
    (!pods.is_empty())
        .then(|| problem(format!("pod {} is unreachable from {}: {cause}", member.pod, pods.join(", "))))
}

/// Says why `member` cannot link to its peers, with the commonest cause first. If any of those peers is up, the peers
/// that are not up are left out, because they would only add noise. Peers of an incompatible protocol are always left
/// out, because [`mixed_protocols`] gives the true cause for them.
fn causes(survey: &Survey, member: &Member) -> Option<String> {
    let is_up = |fault: &&Fault| survey.member(&fault.id).is_some_and(|peer| peer.status == "up");
    let is_incompatible =
        |fault: &&Fault| survey.member(&fault.id).is_some_and(|peer| peer.is_incompatible_with(member));
    let has_up = member.cannot_reach.iter().any(|fault| is_up(&fault));
    let mut pods: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for fault in
        member.cannot_reach.iter().filter(|fault| (!has_up || is_up(fault)) && !is_incompatible(fault))
    {
        pods.entry(fault.explanation.as_deref().unwrap_or("no answer comes")).or_default().push(&fault.pod);
    }
    let mut causes: Vec<(&str, Vec<&str>)> = pods.into_iter().collect();
    causes.sort_by_key(|(_, pods)| Reverse(pods.len()));
    let parts: Vec<String> = causes
        .iter()
        .map(|(cause, pods)| format!("it cannot link to {}: {cause}", pods.join(", ")))
        .collect();
    (!parts.is_empty()).then(|| parts.join("; "))
}

pub fn of_singleton(survey: &Survey, singleton: &Singleton) -> Option<Finding> {
    let pod = singleton.pod.as_deref().unwrap_or_default();
    let why = match singleton.holder.as_ref().map(|id| survey.member(id)) {
        None => format!(
            "it keeps failing, or no candidate is up. If it is no longer in use, delete the Lease {}",
            singleton.lease
        ),
        Some(None) => {
            format!("the member in pod {pod} has left with its Lease, and no candidate has taken over")
        }
        Some(Some(member)) if member.status == "down" => {
            format!("pod {pod} is down, and no candidate has taken over")
        }
        Some(Some(_)) if singleton.expired => {
            format!("pod {pod} has let its Lease run out: it is frozen, dead or cut off from the API server")
        }
        Some(Some(_)) => return None,
    };
    Some(problem(format!("singleton \"{}\" has no holder: {why}", singleton.name)))
}

/// A long wait is only a warning, because a slow handler or a full `max_active` may be intended.
pub fn of_waits(member: &Member, group: &WaitGroup) -> Finding {
    warning(format!("on pod {}, {group}", member.pod))
}

/// Reports a kind that has both entities and workers. Placement then gives identities to members that have no entities.
pub fn mixed_roles(survey: &Survey, kind: &str) -> Option<Finding> {
    let pod_with = |role: &str| {
        let has_role =
            |member: &&Member| member.registered.iter().any(|it| it.kind == kind && it.role == role);
        survey.members.iter().find(has_role).map(|member| &member.pod)
    };
    Some(problem(format!(
        "pod {} runs kind \"{kind}\" as entities and pod {} as workers, so some calls to its entities fail. Unless a \
         rolling update is changing the role, give each role a name of its own",
        pod_with("entity")?,
        pod_with("worker")?
    )))
}

pub fn of_kind(survey: &Survey, kind: &str) -> Option<Finding> {
    let hosts = survey.members.iter().filter(|member| member.hosting.iter().any(|hosted| hosted == kind));
    let nodes: Vec<Option<&String>> = hosts.clone().map(|host| host.node.as_ref()).collect();
    match nodes[..] {
        [] => Some(problem(format!("no host of kind \"{kind}\" is up"))),
        _ if hosts.clone().all(|host| host.status != "up") => Some(warning(format!(
            "no host of kind \"{kind}\" is up, so pods that are not Ready or are leaving host it"
        ))),
        [Some(node), _, ..] if nodes.iter().all(|other| *other == Some(node)) => Some(warning(format!(
            "all {} hosts of kind \"{kind}\" are on one node, {node}; spread the pods",
            nodes.len()
        ))),
        _ => None,
    }
}
