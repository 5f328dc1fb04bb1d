//! One process of the cluster.

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::SystemTime,
};

use super::{Aside, Pod, Record, Registration, Revision, Seat, Status, StoreMark, priority::Priority};
use crate::{placement::KindPlacement, text::Escaped};

/// What the names of the library's own kinds begin with.
const LIBRARY_KINDS: &str = "ractor-kube/";

/// One process of the cluster, as it was at one moment. Cheap to clone.
///
/// The id, the kinds and the metadata are text that the peer chose, so `Display` and `Debug` escape them.
#[derive(Clone, PartialEq, Eq)]
pub struct Member(Arc<Facts>);

#[derive(Clone, PartialEq, Eq)]
struct Facts {
    id: String,
    pod: String,
    namespace: Arc<str>,
    status: Status,
    /// Never empty. The preferred address comes first.
    addresses: Vec<Address>,
    kinds: Vec<String>,
    /// The priority for each of the kinds, in the same order.
    priorities: Box<[Option<Priority>]>,
    /// The record says `leaving`.
    has_begun_to_leave: bool,
    /// The member can run actors, or is only starting, and has not begun to leave.
    is_staying: bool,
    registered: Box<[Registration]>,
    seat: Option<Seat>,
    revision: Option<Box<Revision>>,
    placement: BTreeMap<String, KindPlacement>,
    meta: BTreeMap<String, String>,
    started: SystemTime,
    node: Option<Box<str>>,
    protocol: u32,
    key: Option<Box<str>>,
    container_guessed: bool,
    store: Option<Box<StoreMark>>,
}

/// Where a member can be dialled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Address {
    /// An IP address and port.
    Ip(SocketAddr),
    /// A DNS name that the member advertised, and its port.
    Dns(String, u16),
}

/// Which address of a dual-stack pod to prefer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AddressFamily {
    /// IPv4.
    V4,
    /// IPv6.
    V6,
}

impl AddressFamily {
    pub(crate) fn of(ip: &IpAddr) -> Self {
        if ip.is_ipv4() { Self::V4 } else { Self::V6 }
    }
}

impl Member {
    /// `pod` must have passed [`Pod::judge`], which ensures that the pod has an address.
    pub(super) fn new(
        namespace: Arc<str>,
        pod: &Pod,
        record: Record,
        status: Status,
        family: Option<AddressFamily>,
    ) -> Self {
        let node = pod.node.as_deref().map(Into::into);
        let container_guessed = !pod.knows_container(&record);
        let priorities = record.kinds.iter().map(|kind| Priority::of(kind, pod, &record, status)).collect();
        let has_begun_to_leave: bool = record.leaving;
        let is_staying: bool = !record.leaving
            && status != Status::Down
            && matches!(record.aside(), None | Some(Aside::Starting));
        let Record {
            id,
            port,
            kinds,
            meta,
            started,
            host,
            protocol,
            key,
            registered,
            seat,
            placement,
            store,
            ..
        } = record;
        let at = |ip: IpAddr| Address::Ip(SocketAddr::new(ip, port));
        let addresses = match host {
            Some(host) => vec![host.parse().map_or(Address::Dns(host, port), at)],
            None => {
                let mut ips = pod.ips.clone();
                ips.sort_by_key(|ip| family.is_some_and(|family| family != AddressFamily::of(ip)));
                ips.into_iter().map(at).collect()
            }
        };
        let revision = pod.revision.clone().map(Box::new);
        let pod = pod.name.clone();
        let started = started.into();
        let protocol = protocol.unwrap_or(1);
        Self(Arc::new(Facts {
            id,
            pod,
            namespace,
            status,
            addresses,
            kinds,
            priorities,
            has_begun_to_leave,
            is_staying,
            registered: registered.into(),
            seat,
            revision,
            placement,
            meta,
            started,
            node,
            protocol,
            key: key.map(Into::into),
            container_guessed,
            store: store.map(Box::new),
        }))
    }

    /// This member once it is declared down, which makes it a host of no kind. A leaving member keeps its status.
    pub(super) fn as_down(&self) -> Self {
        let status = if self.status() == Status::Leaving { Status::Leaving } else { Status::Down };
        let priorities = vec![None; self.kinds().len()].into();
        Self(Arc::new(Facts { status, priorities, is_staying: false, ..Facts::clone(&self.0) }))
    }

    #[cfg(feature = "cluster")]
    pub(super) fn has_begun_to_leave(&self) -> bool {
        self.0.has_begun_to_leave
    }

    /// Whether the member can take over from a member that leaves, at once or when it has started.
    #[cfg(feature = "cluster")]
    pub(super) fn is_staying(&self) -> bool {
        self.0.is_staying
    }

    /// The kinds of which the member can be a host, each with the member's priority.
    pub(super) fn priorities(&self) -> impl Iterator<Item = (&str, Priority)> {
        let kinds = self.kinds().iter().zip(&self.0.priorities);
        kinds.filter_map(|(kind, priority)| Some((kind.as_str(), (*priority)?)))
    }

    pub(crate) fn seat(&self) -> Option<Seat> {
        self.0.seat
    }

    /// The seat, if seats apply to `kind`.
    pub(super) fn seat_for(&self, kind: &str) -> Option<Seat> {
        self.0.seat.filter(|_| self.registrations().iter().any(|it| it.kind == kind && it.is_entity()))
    }

    /// Of two hosts with the same seat, the host with the lower rank owns the seat's identities.
    pub(super) fn seat_rank(&self) -> (bool, SystemTime, &str) {
        (self.status() == Status::Leaving, self.started(), self.id())
    }

    /// Whether the member's pod is terminating, and the member still hosts entities until a successor takes its seat.
    pub(crate) fn is_lingering(&self) -> bool {
        self.status() == Status::Leaving && self.0.priorities.contains(&Some(Priority::Regular))
    }

    pub(crate) fn revision(&self) -> Option<&Revision> {
        self.0.revision.as_deref()
    }

    /// The application's kinds of entities.
    pub(super) fn entity_kinds(&self) -> impl Iterator<Item = &str> {
        let entities = self.registrations().iter().filter(|registration| registration.is_entity());
        entities
            .map(|registration| registration.kind.as_str())
            .filter(|kind| !kind.starts_with(LIBRARY_KINDS))
    }

    pub(super) fn placement(&self, kind: &str) -> Option<&KindPlacement> {
        self.0.placement.get(kind)
    }

    /// Whether the hash of the member's id may not be all that placement needs for `kind`.
    pub(super) fn has_own_placement(&self, kind: &str) -> bool {
        self.seat_for(kind).is_some() || self.placement(kind).is_some()
    }

    /// Whether placement cannot tell this version of the member from the `other` version.
    pub(super) fn is_placed_like(&self, other: &Self) -> bool {
        self.priorities().eq(other.priorities())
            && self.seat() == other.seat()
            && self.seat_rank() == other.seat_rank()
            && self.0.placement == other.0.placement
            && self.registrations() == other.registrations()
    }

    /// Whether the member may have a mesh. Also true for a member whose record names no protocol.
    #[cfg(feature = "cluster")]
    pub(crate) fn may_have_mesh(&self) -> bool {
        self.0.protocol > 0
    }

    /// The version of the member's mesh protocol, or 0 if it has no mesh. A record that names no protocol counts as
    /// 1.
    pub(crate) fn protocol(&self) -> u32 {
        self.0.protocol
    }

    /// Whether the member may have a mesh that is too old for this build to link with.
    #[cfg(feature = "cluster")]
    pub(crate) fn has_older_protocol(&self) -> bool {
        (1..super::PROTOCOL).contains(&self.0.protocol)
    }

    /// The public key that the member's record names.
    #[cfg(feature = "cluster")]
    pub(crate) fn key(&self) -> Option<&str> {
        self.0.key.as_deref()
    }

    /// The store that the member's record names.
    pub(crate) fn store(&self) -> Option<&StoreMark> {
        self.0.store.as_deref()
    }

    /// How the member runs its kinds, as far as its record says.
    pub(crate) fn registrations(&self) -> &[Registration] {
        &self.0.registered
    }

    pub(crate) fn node(&self) -> Option<&str> {
        self.0.node.as_deref()
    }

    pub(crate) fn has_guessed_container(&self) -> bool {
        self.0.container_guessed
    }

    /// An opaque string that is new for each process.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// The name of the member's pod. Pod names get reused, so tell members apart by [`id`](Self::id).
    pub fn pod(&self) -> &str {
        &self.0.pod
    }

    /// The namespace of the member's pod.
    pub fn namespace(&self) -> &str {
        &self.0.namespace
    }

    /// Whether the member is up, and if not, what state it is in.
    pub fn status(&self) -> Status {
        self.0.status
    }

    /// Where to dial the member: its advertised host, or else its pod's address in the preferred family.
    pub fn address(&self) -> &Address {
        &self.0.addresses[0]
    }

    /// All of the member's addresses, with the preferred address first.
    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.0.addresses.iter()
    }

    /// The kinds of actor that the member hosts, in the order in which the member listed them.
    pub fn kinds(&self) -> &[String] {
        &self.0.kinds
    }

    /// The application's own key-value pairs, such as version and zone.
    pub fn meta(&self) -> &BTreeMap<String, String> {
        &self.0.meta
    }

    /// When the member began to join, by its node's clock.
    pub fn started(&self) -> SystemTime {
        self.0.started
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member")
            .field("id", &self.id())
            .field("pod", &self.pod())
            .field("namespace", &self.namespace())
            .field("status", &self.status())
            .field("address", self.address())
            .field("kinds", &self.kinds())
            .field("meta", self.meta())
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", Escaped(self.pod()), Escaped(self.id()))
    }
}

/// Shows `host:port`, with brackets round an IPv6 address.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ip(address) => address.fmt(f),
            Self::Dns(name, port) => write!(f, "{name}:{port}"),
        }
    }
}
