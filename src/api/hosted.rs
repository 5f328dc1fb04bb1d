//! The kinds that the application has registered, and the routes that are built from those kinds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use crate::{
    Error,
    entity::{
        Codec, Directory, Factory, IDENTITY_LIMIT, KindContext, MemberContext, Pool, Role, Route, Runner,
        Settings, SingletonHost, WorkerFactory,
    },
    ownership::OwnershipHandle,
    text::Escaped,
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
    Singleton(Arc<SingletonHost>),
    Workers(usize, Box<WorkerFactory>),
}

#[derive(Default)]
pub(super) struct Routes {
    pub routes: Vec<Route>,
    pub directories: Vec<Arc<Directory>>,
    pub pools: Vec<Arc<Pool>>,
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
                } else if kind.max_active == Some(0) {
                    "has a `max_active` of zero"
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

    /// `stop_timeout` is the member's default, for kinds that set none.
    pub fn routes(
        mut self,
        member: &Arc<MemberContext>,
        stop_timeout: Duration,
        ownership: &OwnershipHandle,
    ) -> Routes {
        let mut made = Routes::default();
        for (settings, codec, actors) in self.kinds {
            let context =
                Arc::new(KindContext::new(member.clone(), settings, stop_timeout, actors.role(), codec));
            let runner = match actors {
                Actors::Singleton(host) => Runner::Singleton(host),
                Actors::Entities(factory) => {
                    let kept = self.kept.remove(settings.name).unwrap_or_default();
                    let directory = Directory::new(context.clone(), factory, kept, ownership.clone());
                    Runner::Entities(made.directories.push_mut(Arc::new(directory)).clone())
                }
                Actors::Workers(count, factory) => Runner::Workers(
                    made.pools.push_mut(Arc::new(Pool::new(context.clone(), count, factory))).clone(),
                ),
            };
            made.routes.push(Route::new(context, runner));
        }
        made
    }
}
