//! Uses every public name that the README and the guides show, as a user's program does, and names the traits that
//! each type implements. If this test stops compiling or passing, so do users' programs.

use std::{
    fmt::Debug,
    panic::{RefUnwindSafe, UnwindSafe},
    time::Duration,
};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::Event;

const SOON: Duration = Duration::from_secs(30);

/// Compiles only if each type has all of the traits, and those that every public type has.
macro_rules! implements {
    ($traits:tt for $($type:ty),+) => { $(implements!(@one $traits $type);)+ };
    (@one [$($traits:tt)*] $type:ty) => {
        const _: () = {
            const fn check<T: crate::Debug + Send + Sync + Unpin + 'static + $($traits)*>() {}
            check::<$type>();
        };
    };
}

trait Value: Clone + UnwindSafe + RefUnwindSafe {}
impl<T: Clone + UnwindSafe + RefUnwindSafe> Value for T {}

// These follow the macro, so that they can use it.
#[cfg(all(feature = "cluster", feature = "local"))]
mod actors;
#[cfg(feature = "cluster")]
mod calls;
#[cfg(all(feature = "cluster", feature = "local"))]
mod durable;
mod membership;
#[cfg(feature = "local")]
mod stand_in;
#[cfg(all(feature = "cluster", feature = "local"))]
mod topics;

/// Applications spawn these futures, so they have to stay `Send`.
fn send<T>(future: impl Future<Output = T> + Send) -> impl Future<Output = T> + Send {
    future
}

/// Passes on the events that it gets.
struct Collector(tokio::sync::mpsc::UnboundedSender<Event>);

impl Actor for Collector {
    type Msg = Event;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Event>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<Event>, event: Event, (): &mut ()) -> Result<(), ActorProcessingErr> {
        Ok(self.0.send(event)?)
    }
}
