//! The builder's methods for the actors that other members can call.

use std::sync::Arc;

use ractor::Actor;

use super::Builder;
use crate::{
    Activation, Cluster, DeadLetter, Kind, Replies, Request, Term,
    api::hosted::Actors,
    host::{Factory, Hooks},
    runtime::Instance,
    singleton::CallableSingleton,
};

impl Builder {
    /// Hosts entities of `kind`. When the first message comes for an identity that this member owns, the member
    /// calls `factory`, and starts the returned actor with the returned arguments.
    ///
    /// The factory should only build the actor and its arguments: slow work, such as loading state, belongs in the
    /// actor's `pre_start`. An entity that stops or fails is started again for the next message.
    pub fn entity<M, R, A>(
        mut self,
        kind: Kind<M, R>,
        factory: impl Fn(Activation) -> (A, A::Arguments) + Send + Sync + 'static,
    ) -> Self
    where
        R: Replies<M>,
        A: Actor<Msg: From<Request<M, R>>>,
    {
        let cluster = self.0.cluster.clone();
        let start: Box<Factory> = Box::new(move |mailbox, lease| {
            let activation = |cluster| Activation {
                identity: mailbox.identity.to_string(),
                lease: lease.clone(),
                cluster,
            };
            let (actor, arguments) = cluster.make(|cluster| factory(activation(cluster)))?;
            // The factory may have run for so long that the lease has ended.
            if !lease.is_current() {
                return Err("this member may no longer run the actor".into());
            }
            Instance::start(Hooks { actor, mailbox }, arguments, lease.lease)
        });
        self.0.mesh.hosted.add(kind.settings, R::codec::<A::Msg>(), Actors::Entities(start));
        self.kind(kind.name())
    }

    /// Runs these identities of an [`entity`](Self::entity) kind at all times, such as one consumer for each
    /// partition. A kind can have up to 65,536 of them.
    ///
    /// The hosts' shares differ by one at the most. An identity runs if any host was given it, and runs on such a host.
    /// Both hold for up to 2,048 identities on a member. A kind that is past that limit is placed by the hash alone, and
    /// every host has to be given the same identities.
    ///
    /// Each of these entities starts on its owner without a message, and starts again after a move. An entity that
    /// stops or fails is restarted, after a delay that grows to 5 s while that keeps happening. These entities
    /// never go idle, and do not count towards [`Kind::max_active`].
    pub fn keep_running<M, R>(
        mut self,
        kind: Kind<M, R>,
        identities: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        self.0.mesh.hosted.keep(kind.name(), identities.into_iter().map(|identity| identity.to_string()));
        self
    }

    /// Runs `count` workers of `kind`, from 1 to 4,096, on this member until it leaves the cluster. Any member can
    /// give the workers jobs through [`Cluster::worker`], [`Cluster::worker_on`] and [`Cluster::hosts`].
    ///
    /// The workers share one queue, and a worker that stops or fails is restarted. Workers have no identity and
    /// never move. So only this member's own leave or eviction interrupts a job, when the
    /// [time for the leave](Self::leave_timeout) is up. The handle that `factory` gets does not keep the member from
    /// leaving.
    pub fn workers<M, R, A>(
        mut self,
        kind: Kind<M, R>,
        count: usize,
        factory: impl Fn(Cluster) -> (A, A::Arguments) + Send + Sync + 'static,
    ) -> Self
    where
        R: Replies<M>,
        A: Actor<Msg: From<Request<M, R>>>,
    {
        let cluster = self.0.cluster.clone();
        let start: Box<Factory> = Box::new(move |mailbox, lease| {
            let (actor, arguments) = cluster.make(&factory)?;
            Instance::start(Hooks { actor, mailbox }, arguments, lease.lease)
        });
        self.0.mesh.hosted.add(kind.settings, R::codec::<A::Msg>(), Actors::Workers(count, start));
        self.kind(kind.name())
    }

    /// Like [`singleton`](Self::singleton), for a singleton that any member can call through
    /// [`Cluster::singleton`](crate::Cluster::singleton).
    pub fn callable_singleton<M, R, A>(
        mut self,
        kind: Kind<M, R>,
        factory: impl Fn(Term) -> (A, A::Arguments) + Send + Sync + 'static,
    ) -> Self
    where
        R: Replies<M>,
        A: Actor<Msg: From<Request<M, R>>>,
    {
        let cluster = self.0.cluster.clone();
        let start: Box<Factory> = Box::new(move |mailbox, lease| {
            let term = |cluster| Term { token: lease.token, lease: lease.lease.clone(), cluster };
            let (actor, arguments) = cluster.make(|cluster| factory(term(cluster)))?;
            Instance::start(Hooks { actor, mailbox }, arguments, lease.lease)
        });
        let singleton = Arc::new(CallableSingleton::new(start));
        self.0.mesh.hosted.add(kind.settings, R::codec::<A::Msg>(), Actors::Singleton(singleton.clone()));
        self.0.singletons.push(singleton.registration(kind.name()));
        self
    }

    /// Calls `hook` with each dead letter: a cast that this member has accepted, but that no actor will finish.
    /// Each dead letter is also logged, and counted in `ractor_kube_dead_letters_total`. The hook should be quick,
    /// because a leave waits for it.
    pub fn on_dead_letter(mut self, hook: impl Fn(DeadLetter) + Send + Sync + 'static) -> Self {
        self.0.mesh.on_dead_letter = Some(Box::new(hook));
        self
    }
}
