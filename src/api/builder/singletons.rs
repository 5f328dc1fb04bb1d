//! The builder's methods for singletons.

use std::time::Duration;

use futures::FutureExt;
use ractor::Actor;

use super::Builder;
use crate::{
    Term,
    runtime::Instance,
    singleton::{Singleton, TermControl},
    text::setting,
};

impl Builder {
    /// Makes this member a candidate for the singleton `name`, which may be any text. The candidates compete for a
    /// Kubernetes Lease. Each time this member wins the Lease, a *term* begins: the member calls `factory`, and
    /// runs the returned actor with the returned arguments for as long as it holds the Lease.
    ///
    /// If the actor stops or fails, the term ends and the candidates compete again. If the actor keeps doing so,
    /// this member waits longer each time before it competes, up to 30 s.
    pub fn singleton<A: Actor>(
        mut self,
        name: impl Into<String>,
        factory: impl Fn(Term) -> (A, A::Arguments) + Send + Sync + 'static,
    ) -> Self {
        let cluster = self.0.cluster.clone();
        let run = Box::new(move |control: TermControl| {
            let token = control.token;
            let lease = &control.lease;
            let made = cluster.make(|cluster| factory(Term { token, lease: lease.clone(), cluster }));
            let instance =
                made.and_then(|(actor, arguments)| Instance::start(actor, arguments, lease.clone()));
            async move { control.run(instance?).await }.boxed()
        });
        self.0.singletons.push(Singleton { name: name.into(), run, inbox: None });
        self
    }

    /// How long the other candidates wait for a Lease's holder that has no mesh and has gone silent. The default
    /// is 10 s, and the minimum is 1 s.
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.0.lease_duration = duration;
        self
    }

    /// The namespace in which the Leases are kept. The default is the pod's namespace. A cluster that spans several
    /// namespaces has to set this.
    pub fn lease_namespace(mut self, name: impl AsRef<str>) -> Self {
        self.0.lease_namespace = setting(name.as_ref());
        self
    }

    /// While this member holds a singleton, sets its pod's `controller.kubernetes.io/pod-deletion-cost` to `cost`.
    /// A scale-down removes the pods with the lowest cost first, and a pod's default cost is 0. The pod's earlier
    /// cost is restored after the term.
    pub fn holder_deletion_cost(self, cost: i32) -> Self {
        self.with(|it| it.settings.deletion_cost = Some(cost))
    }
}
