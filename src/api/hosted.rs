//! The kinds that the application has registered, and the routes that are built from those kinds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    drain::Runners,
    options::Options,
    placement::{self, EntityKind},
};
use crate::{
    Error, Topology,
    entity::Catalog,
    host::{Factory, KindContext, MemberContext, Route, Router},
    membership::Registration,
    message::{Codec, Role, Settings, protocol::IDENTITY_LIMIT},
    ownership::OwnershipHandle,
    placement::KindPlacement,
    singleton::CallableSingleton,
    text::Escaped,
    worker::Pool,
};

const WORKER_LIMIT: usize = 4096;
/// The most identities of one kind that always run. Each is checked again whenever ownership changes.
const KEPT_LIMIT: usize = 65_536;
const GROUP_NAME_LIMIT: usize = 253;
/// The most bytes that the registrations may add to the record.
const REGISTRATIONS_LIMIT: usize = 16 * 1024;

#[derive(Default)]
pub(super) struct Hosted {
    kinds: Vec<(Settings, Codec, Actors)>,
    /// The identities that always run, by their kind.
    kept: BTreeMap<&'static str, BTreeSet<Arc<str>>>,
}

/// How to start the actors of a kind.
pub(super) enum Actors {
    Entities(Box<Factory>),
    Singleton(Arc<CallableSingleton>),
    Workers(usize, Box<Factory>),
}

impl Actors {
    fn role(&self) -> Role {
        match self {
            Self::Entities(_) => Role::Entity,
            Self::Singleton(_) => Role::Singleton,
            Self::Workers(..) => Role::Worker,
        }
    }
}

impl Hosted {
    pub fn add(&mut self, settings: Settings, codec: Codec, actors: Actors) {
        self.kinds.push((settings, codec, actors));
    }

    /// Takes at most one identity more than the limit, because `identities` may be endless.
    pub fn keep(&mut self, kind: &'static str, identities: impl Iterator<Item = String>) {
        self.kept.entry(kind).or_default().extend(identities.take(KEPT_LIMIT + 1).map(Arc::from));
    }

    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty() && self.kept.is_empty()
    }

    pub fn check(&self) -> Result<(), Error> {
        let refuse =
            |kind: &str, fault: &str| Err(Error::config(format!("the kind \"{}\" {fault}", Escaped(kind))));
        let mut roles: BTreeMap<&str, Role> = BTreeMap::new();
        for (kind, _, actors) in &self.kinds {
            let role: Role = actors.role();
            // Singletons have a separate set of names, which `Setup` checks for duplicates.
            let earlier: Option<Role> =
                if role == Role::Singleton { None } else { roles.insert(kind.name, role) };
            let fault = if earlier == Some(role) {
                "is registered twice"
            } else if earlier.is_some() {
                "is registered twice, as entities and as workers; give each role a name of its own"
            } else if role == Role::Worker && kind.max_active.is_some() {
                "has a `max_active`, which limits only entities, but is registered as workers; the count that \
                     `Builder::workers` takes limits their jobs"
            } else if kind.start_timeout.is_zero() || kind.stop_timeout.is_some_and(|it| it.is_zero()) {
                "has a `start_timeout` or a `stop_timeout` of zero"
            } else if kind.max_active == Some(0) || kind.max_starting == 0 {
                "has a `max_active` or a `max_starting` of zero"
            } else if kind.job_timeout.is_some_and(|timeout| timeout.is_zero()) {
                "has a `job_timeout` of zero"
            } else if kind
                .placement_group
                .is_some_and(|(name, _)| !(1..=GROUP_NAME_LIMIT).contains(&name.len()))
            {
                "needs a name of 1 to 253 bytes for its placement group"
            } else if matches!(actors, Actors::Workers(count, _) if !(1..=WORKER_LIMIT).contains(count)) {
                "needs from 1 to 4,096 workers"
            } else {
                continue;
            };
            return refuse(kind.name, fault);
        }
        for (kind, identities) in &self.kept {
            if roles.get(kind) != Some(&Role::Entity) {
                return refuse(kind, "is given to `keep_running`, so register it with `entity` too");
            } else if identities.len() > KEPT_LIMIT {
                return refuse(kind, "has over 65,536 identities to keep running");
            } else if identities.iter().any(|identity| identity.len() > IDENTITY_LIMIT) {
                return refuse(kind, "has an identity of over 64 KiB to keep running");
            }
        }
        self.warn_of_likely_mistakes(&roles);
        Ok(())
    }

    /// Warns of registrations that do no harm. `roles` has the kinds of the entities and of the workers.
    fn warn_of_likely_mistakes(&self, roles: &BTreeMap<&str, Role>) {
        for (settings, _, actors) in &self.kinds {
            if settings.job_timeout.is_some() && actors.role() != Role::Worker {
                let kind = Escaped(settings.name);
                let noun: &str = actors.role().noun();
                tracing::warn!(%kind, "`Kind::job_timeout` is only for workers, and has no effect on {noun}; remove it");
            }
        }
        for (settings, _, actors) in self.kinds.iter().filter(|(.., actors)| actors.role() != Role::Entity) {
            let kind = Escaped(settings.name);
            let noun: &str = actors.role().noun();
            let options: BTreeMap<String, String> = Options::of(settings).changed();
            for option in ["idle_timeout", "max_active", "placement_group"]
                .into_iter()
                .filter(|it| options.contains_key(*it))
            {
                tracing::warn!(%kind, "`Kind::{option}` is only for entities, and has no effect on {noun}; remove it");
            }
            if let Some(other) = roles.get(settings.name).filter(|role| **role != actors.role()) {
                tracing::warn!(
                    %kind,
                    "one name is registered as {noun} and as {}, which are separate actors; give each role a name of \
                     its own",
                    other.noun()
                );
            }
        }
    }

    /// What the record says about the kinds. It says nothing if they are too many, because a reader would take a
    /// partial list for the whole.
    pub fn registrations(&self) -> Vec<Registration> {
        let register = |(settings, _, actors): &(Settings, Codec, Actors)| Registration {
            kind: settings.name.into(),
            role: actors.role().name().into(),
            durable: settings.is_durable,
            options: Options::of(settings).changed(),
        };
        let all: Vec<Registration> = self.kinds.iter().map(register).collect();
        let fits: bool = serde_json::to_vec(&all).is_ok_and(|text| text.len() <= REGISTRATIONS_LIMIT);
        if fits { all } else { Vec::new() }
    }

    pub fn placement(&self) -> BTreeMap<String, KindPlacement> {
        let entities = self.kinds.iter().filter(|(.., actors)| actors.role() == Role::Entity);
        let kinds: Vec<EntityKind<'_>> =
            entities.map(|(settings, ..)| (settings, self.kept.get(settings.name))).collect();
        placement::describe(&kinds)
    }

    /// `stop_timeout` is the member's setting, for kinds that have none.
    pub fn build(
        mut self,
        member: &Arc<MemberContext>,
        stop_timeout: Option<Duration>,
        ownership: &OwnershipHandle,
    ) -> (Router, Runners) {
        let mut routes: Vec<Box<dyn Route>> = Vec::new();
        let mut runners = Runners::default();
        for (mut settings, codec, actors) in self.kinds {
            settings.stop_timeout = settings.stop_timeout.or(stop_timeout);
            let context = Arc::new(KindContext::new(member.clone(), settings, actors.role(), codec));
            routes.push(match actors {
                Actors::Singleton(singleton) => {
                    singleton.set_up(context);
                    Box::new(runners.singletons.push_mut(singleton).clone())
                }
                Actors::Entities(factory) => {
                    let kept = self.kept.remove(settings.name).unwrap_or_default();
                    let catalog = Arc::new(Catalog::new(context, factory, kept, ownership.clone()));
                    Box::new(runners.catalogs.push_mut(catalog).clone())
                }
                Actors::Workers(count, factory) => {
                    Box::new(runners.pools.push_mut(Arc::new(Pool::new(context, count, factory))).clone())
                }
            });
        }
        (Router::new(routes), runners)
    }
}

/// Warns of each kind that a peer runs in another role. That is no error, because a rolling update that changes a
/// kind's role has to get past it.
pub(super) fn warn_of_other_roles(runners: &Runners, topology: &Topology) {
    let entities = runners.catalogs.iter().map(Route::context);
    let workers = runners.pools.iter().map(Route::context);
    for context in entities.chain(workers).chain(runners.singletons.iter().map(Route::context)) {
        let kind: &str = context.settings.name;
        let conflict = topology.members().find_map(|peer| Some((peer, context.role.other_on(peer, kind)?)));
        if let Some((peer, other)) = conflict {
            tracing::warn!(
                kind = %Escaped(kind),
                "this member runs the kind as {}, and {peer} runs it as {}; a call fails if it reaches a member of \
                 the wrong role. Unless a rolling update is changing the role, give each role a name of its own",
                context.role.noun(),
                other.noun()
            );
        }
    }
}
