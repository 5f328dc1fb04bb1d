//! The name of a kind together with the types of its messages.

use std::{fmt, marker::PhantomData, time::Duration};

use crate::placement::KeyRule;

/// A kind of entity or of worker, or a singleton, whose messages are `M` and whose replies are `R`. For
/// several messages with their own replies, see [`messages!`](crate::messages).
///
/// Define a kind once as a constant, and use it both on the members that host the kind and on the members that call
/// it. `M` and `R` are encoded with their field names, so a field with `#[serde(default)]` can be added during a
/// rolling update.
pub struct Kind<M, R = ()> {
    pub(crate) settings: Settings,
    types: PhantomData<fn(M) -> R>,
}

/// A [`Kind`] without its types.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub name: &'static str,
    pub idle_timeout: Duration,
    pub start_timeout: Duration,
    /// `None` means the member's `stop_timeout`.
    pub stop_timeout: Option<Duration>,
    pub max_active: Option<usize>,
    pub max_starting: usize,
    pub placement_group: Option<(&'static str, KeyRule)>,
    pub job_timeout: Option<Duration>,
    /// Set by the builder.
    pub is_durable: bool,
}

impl<M, R> Kind<M, R> {
    /// The name may be any non-empty text.
    pub const fn new(name: &'static str) -> Self {
        let idle_timeout = Duration::from_secs(120);
        let start_timeout = Duration::from_secs(30);
        let settings = Settings {
            name,
            idle_timeout,
            start_timeout,
            stop_timeout: None,
            max_active: None,
            max_starting: 128,
            placement_group: None,
            job_timeout: None,
            is_durable: false,
        };
        Self { settings, types: PhantomData }
    }

    /// How long an entity keeps running after its last call or cast. The default is 2 minutes, and `Duration::MAX`
    /// means forever. Singletons and workers never go idle.
    pub const fn idle_timeout(mut self, idle: Duration) -> Self {
        self.settings.idle_timeout = idle;
        self
    }

    /// How long `pre_start` and `post_start` may take together, before the actor is killed and started
    /// anew. The default is 30 s.
    pub const fn start_timeout(mut self, timeout: Duration) -> Self {
        self.settings.start_timeout = timeout;
        self
    }

    /// How long the actor may take to finish what it has begun and run `post_stop`, before it is killed.
    /// The default is [`Builder::stop_timeout`](crate::Builder::stop_timeout). In a leave, workers have all the time of
    /// the leave instead.
    ///
    /// Calls to a moving entity wait until its old activation has stopped.
    pub const fn stop_timeout(mut self, timeout: Duration) -> Self {
        self.settings.stop_timeout = Some(timeout);
        self
    }

    /// How many entities of the kind may run on one member. To start another entity, the member stops the idle
    /// entity that was least recently used, or waits until an entity is idle. By default there is no cap. A cap of
    /// 0 fails the join.
    ///
    /// An entity that another entity is waiting for may exceed the cap, so that the two cannot deadlock.
    pub const fn max_active(mut self, count: usize) -> Self {
        self.settings.max_active = Some(count);
        self
    }

    /// How many actors of the kind may be in `pre_start` or `post_start` at once on one member. The other actors wait
    /// their turn, so a rollout does not load all entities from your database at the same moment. The default is 128.
    /// A limit of 0 fails the join.
    ///
    /// While a starting actor waits for a call to another actor, it lends its place to an actor that is waited for.
    /// So starts that call each other cannot deadlock.
    pub const fn max_starting(mut self, count: usize) -> Self {
        self.settings.max_starting = count;
        self
    }

    /// Puts the kind's entities into the placement group `name`. Entities of one group share an owner if `rule` takes
    /// the same text from their identities, so calls between them stay within one process. Every member that hosts one
    /// kind of the group should host all of them.
    ///
    /// ```
    /// use ractor_kube::{KeyRule, Kind};
    ///
    /// // The order `order-7` runs on the same member as the payments `order-7/1` and `order-7/2`.
    /// const ORDER: Kind<String> = Kind::new("shop.v1/Order").placement_group("orders", KeyRule::Whole);
    /// const PAYMENT: Kind<u64> = Kind::new("shop.v1/Payment").placement_group("orders", KeyRule::UpTo('/'));
    /// ```
    pub const fn placement_group(mut self, name: &'static str, rule: KeyRule) -> Self {
        self.settings.placement_group = Some((name, rule));
        self
    }

    /// How long a worker's handler may run. The worker is then killed and replaced, even if a caller still waits.
    ///
    /// By default, a worker is replaced only if it is needed for other jobs, and nobody waits for its job: 5 s after the
    /// deadline of a call, or after an hour on a cast.
    pub const fn job_timeout(mut self, timeout: Duration) -> Self {
        self.settings.job_timeout = Some(timeout);
        self
    }

    /// The name, as it appears in [`Member::kinds`](crate::Member::kinds).
    pub const fn name(&self) -> &'static str {
        self.settings.name
    }
}

impl<M, R> Clone for Kind<M, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M, R> Copy for Kind<M, R> {}

impl<M, R> fmt::Debug for Kind<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kind").field(&self.name()).finish()
    }
}
