//! One snapshot of all that a member knows, for people and their tools.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::Cluster;
use crate::{
    Member, Status, Topology,
    membership::{LoadReport, MemberKey, Profile, Registration, Seat, WaitGroup, link_fault::LinkFault},
    provider::Snapshot,
    text::Escaped,
};

/// What a member or an observer knows at one moment, from [`Cluster::report`]. Serialize it to read it.
///
/// `docs/operating.md` lists the report's fields. Later versions may add fields. The explanations in a report are
/// for people to read, and their wording may change.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    cluster: String,
    id: Option<String>,
    health: String,
    stale: bool,
    members: Vec<Entry>,
    non_members: Vec<NonMember>,
    #[cfg(feature = "cluster")]
    links: Vec<Link>,
    #[cfg(feature = "cluster")]
    #[serde(flatten)]
    actors: Actors,
}

/// What runs on this member.
#[cfg(feature = "cluster")]
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Actors {
    entities: Vec<crate::entity::Census>,
    callable_singletons: Vec<crate::singleton::SingletonCensus>,
    workers: Vec<crate::worker::WorkerCensus>,
    #[serde(flatten)]
    topics: crate::topic::TopicCensus,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    id: String,
    namespace: String,
    pod: String,
    node: Option<String>,
    address: String,
    status: &'static str,
    /// One word, where the status has several causes.
    reason: Option<&'static str>,
    explanation: Option<String>,
    started: Option<Timestamp>,
    protocol: u32,
    kinds: Vec<String>,
    /// The kinds of which the member is one of the hosts now.
    hosting: Vec<String>,
    revision: Option<String>,
    seat: Option<Seat>,
    /// The pod is terminating, and the member hosts entities until a successor takes its seat.
    lingering: bool,
    /// For each kind of which the member owns a share now.
    shares: BTreeMap<String, Share>,
    load: Option<LoadReport>,
    container_guessed: bool,
    witnesses: Vec<String>,
    cannot_reach: Vec<Fault>,
    registered: Vec<Registration>,
    waits: Vec<WaitGroup>,
    /// The id of the member's store.
    store: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
struct Share {
    /// How many hosts share the kind evenly.
    hosts: usize,
    /// How many of the identities that always run are this member's.
    kept: usize,
}

#[derive(Clone, Debug, Serialize)]
struct NonMember {
    namespace: String,
    pod: String,
    explanation: String,
}

#[derive(Clone, Debug, Serialize)]
struct Fault {
    id: String,
    pod: String,
    cause: Option<LinkFault>,
    explanation: Option<String>,
}

#[cfg(feature = "cluster")]
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Link {
    id: String,
    pod: String,
    up: bool,
    cause: Option<LinkFault>,
    explanation: Option<String>,
    queued_bytes: usize,
}

impl Cluster {
    /// A snapshot for operators: the members with their witnesses and faults, and this member's links, topics and
    /// actors, with the actors' states, longest waits and longest queues. The method makes no request, and looks at
    /// every entity once.
    pub fn report(&self) -> Report {
        let Snapshot { topology, profiles, .. } = self.parts.provider.topology.snapshot();
        let member_keys: BTreeMap<MemberKey, &Member> =
            topology.members().map(|member| (MemberKey::of(member.id()), member)).collect();
        let mut members: Vec<Entry> = member_keys
            .iter()
            .map(|(member_key, member)| {
                Entry::new(
                    member,
                    &topology,
                    profiles.get(*member_key).map(|profile| &**profile),
                    &member_keys,
                )
            })
            .collect();
        members.sort_by(|one, other| (&one.namespace, &one.pod).cmp(&(&other.namespace, &other.pod)));
        Report {
            cluster: self.name().into(),
            id: self.id().map(Into::into),
            health: self.health().to_string(),
            stale: topology.is_stale(),
            non_members: self
                .non_members()
                .iter()
                .map(|non_member| NonMember {
                    namespace: non_member.namespace().into(),
                    pod: non_member.pod().into(),
                    explanation: non_member.to_string(),
                })
                .collect(),
            #[cfg(feature = "cluster")]
            links: members.iter().filter_map(|peer| self.link_to(peer)).collect(),
            #[cfg(feature = "cluster")]
            actors: self.actors().unwrap_or_default(),
            members,
        }
    }
}

#[cfg(feature = "cluster")]
impl Cluster {
    /// One page of the identities of `kind` that are active on this member, in sorted order: the first `limit`
    /// identities that sort after `after`. For the next page, pass the last identity of this page as `after`. Each
    /// call looks at every entity of the kind.
    ///
    /// `None` if this member hosts no entities of that kind.
    pub fn identities(&self, kind: &str, after: Option<&str>, limit: usize) -> Option<Vec<String>> {
        let catalog = self
            .parts
            .mesh
            .iter()
            .flat_map(|mesh| &mesh.runners.catalogs)
            .find(|catalog| crate::ownership::Host::kind(&***catalog) == kind);
        catalog.map(|catalog| catalog.identities(after, limit))
    }

    fn actors(&self) -> Option<Actors> {
        let mesh = self.parts.mesh.as_ref()?;
        Some(Actors {
            entities: mesh.runners.catalogs.iter().map(|catalog| catalog.census()).collect(),
            callable_singletons: mesh.runners.singletons.iter().map(|singleton| singleton.census()).collect(),
            workers: mesh.runners.pools.iter().map(|pool| pool.census()).collect(),
            topics: mesh.broker.census(),
        })
    }

    fn link_to(&self, peer: &Entry) -> Option<Link> {
        let member = &self.parts.mesh.as_ref()?.member;
        let link = member.links.get(&peer.id).ok();
        let cause = member.links.fault(&peer.id);
        (peer.id != member.me && peer.protocol > 0).then(|| Link {
            id: peer.id.clone(),
            pod: peer.pod.clone(),
            up: link.is_some(),
            cause,
            explanation: cause.map(|cause| cause.to_string()),
            queued_bytes: link.map_or(0, |link| link.queued()),
        })
    }
}

impl Share {
    /// `None` if another host has the member's seat.
    fn of(member: &Member, kind: &str, topology: &Topology) -> Option<Self> {
        let MemberKey(member) = MemberKey::of(member.id());
        let layout = topology.layout(kind).filter(|layout| layout.index_of(member).is_some())?;
        let kept: usize = layout.pins.iter().filter(|(_, owner)| *owner == member).count();
        Some(Self { hosts: layout.seats.len(), kept })
    }
}

impl Entry {
    fn new(
        member: &Member,
        topology: &Topology,
        profile: Option<&Profile>,
        member_keys: &BTreeMap<MemberKey, &Member>,
    ) -> Self {
        let standing = profile.map(|profile| profile.standing.clone()).unwrap_or_default();
        let unlinked = profile.map_or(&[][..], |profile| &profile.unlinked);
        let (reason, explanation) = match (member.status(), standing.aside) {
            (Status::Aside, Some(aside)) => {
                let store_fault: Option<&String> = profile.and_then(|profile| profile.store_fault.as_ref());
                let of_store =
                    store_fault.map(|fault| format!("it cannot use its store: {}", Escaped(fault)));
                (Some(aside.name()), Some(of_store.unwrap_or_else(|| aside.to_string())))
            }
            (Status::Down, _) => (
                Some("silent"),
                Some("it has stopped answering its peers: it is frozen, dead or cut off".into()),
            ),
            (Status::NotReady, _) => (None, Some("its pod is not Ready".into())),
            _ => (None, None),
        };
        let mut lost: BTreeMap<MemberKey, Option<LinkFault>> =
            standing.lost.iter().map(|member_key| (*member_key, None)).collect();
        lost.extend(unlinked.iter().map(|it| (it.member, Some(it.cause))));
        let fault = |(member_key, cause): (MemberKey, Option<LinkFault>)| {
            member_keys.get(&member_key).map(|peer| Fault {
                id: peer.id().into(),
                pod: peer.pod().into(),
                cause,
                explanation: cause.map(|it| it.to_string()),
            })
        };
        let mut cannot_reach: Vec<Fault> = lost.into_iter().filter_map(fault).collect();
        cannot_reach.sort_by(|one, other| one.pod.cmp(&other.pod));
        // A member that is leaving or down cannot say that a wait has ended.
        let is_current: bool = !matches!(member.status(), Status::Leaving | Status::Down);
        Self {
            id: member.id().into(),
            namespace: member.namespace().into(),
            pod: member.pod().into(),
            node: member.node().map(Into::into),
            address: member.address().to_string(),
            status: member.status().name(),
            reason,
            explanation,
            started: member.started().try_into().ok(),
            protocol: member.protocol(),
            kinds: member.kinds().into(),
            hosting: topology.kinds_hosted_by(member).map(Into::into).collect(),
            revision: member.revision().map(|revision| revision.hash.clone()),
            seat: member.seat(),
            lingering: member.is_lingering(),
            shares: topology
                .kinds_hosted_by(member)
                .filter_map(|kind| Some((kind.into(), Share::of(member, kind, topology)?)))
                .collect(),
            load: profile.and_then(|profile| profile.load.clone()),
            container_guessed: member.has_guessed_container(),
            witnesses: standing
                .witnesses
                .iter()
                .filter_map(|member_key| Some(member_keys.get(member_key)?.id().into()))
                .collect(),
            cannot_reach,
            store: member.store().map(|mark| mark.id.clone()),
            registered: member.registrations().into(),
            waits: profile.filter(|_| is_current).map(|profile| profile.waits.clone()).unwrap_or_default(),
        }
    }
}
