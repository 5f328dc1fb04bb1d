//! The kinds that the application has registered, and the routes that are built from those kinds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::drain::Runners;
use crate::{
    Error,
    entity::Catalog,
    host::{Factory, KindContext, MemberContext, Route, Router},
    message::{Codec, Role, Settings, protocol::IDENTITY_LIMIT},
    ownership::OwnershipHandle,
    singleton::CallableSingleton,
    text::Escaped,
    worker::Pool,
};

const WORKER_LIMIT: usize = 4096;
/// The most identities of one kind that always run. Each is checked again whenever ownership changes.
const KEPT_LIMIT: usize = 65_536;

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
            // Singletons have a separate set of names, which `Setup` checks for duplicates.
            let fault =
                if actors.role() != Role::Singleton && roles.insert(kind.name, actors.role()).is_some() {
                    "is registered twice"
                } else if kind.start_timeout.is_zero() || kind.stop_timeout.is_some_and(|it| it.is_zero()) {
                    "has a `start_timeout` or a `stop_timeout` of zero"
                } else if kind.max_active == Some(0) || kind.max_starting == 0 {
                    "has a `max_active` or a `max_starting` of zero"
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
        Ok(())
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
