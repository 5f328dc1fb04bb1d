//! A member that bids for the singleton `boss`, and leaves on SIGTERM: `candidate DIRECTORY [mesh]`.
//!
//! With `mesh`, it also hosts one entity that always runs, and one worker. It prints one line of JSON for each actor
//! that begins, and for each view. The singleton and the entity each lock a file in the directory while they run, so
//! the operating system tells whether two of them overlap.
//!
//! `integration/run` also builds this program with the library of release 2, so it uses only what that release has.

use std::{fs::File, path::Path, time::Duration};

use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{Cluster, Error, Event, Kind, Request, Topology};
use serde_json::{Value, json};

const CLOCK: Kind<()> = Kind::new("clock");
const PRINTER: Kind<()> = Kind::new("printer");
/// An actor takes this long to stop, so a successor that starts too early finds the file still locked.
const STOPPING: Duration = Duration::from_millis(300);

struct Role {
    _lock: Option<File>,
}

impl Role {
    /// Begins a role that only one member may have at a time.
    fn exclusive(name: &str, token: u64, directory: &Path) -> Self {
        let lock = File::create(directory.join(name)).unwrap();
        println!("{}", json!({"began": name, "token": token, "overlaps": lock.try_lock().is_err()}));
        Self { _lock: Some(lock) }
    }

    fn worker() -> Self {
        println!("{}", json!({"began": "worker"}));
        Self { _lock: None }
    }
}

impl Actor for Role {
    type Msg = Request<()>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn post_stop(&self, _: ActorRef<Self::Msg>, (): &mut ()) -> Result<(), ActorProcessingErr> {
        tokio::time::sleep(STOPPING).await;
        Ok(())
    }
}

/// The pods of the members, and the owners of some carts.
fn describe(topology: &Topology) -> Value {
    let mut pods: Vec<&str> = topology.members().map(|member| member.pod()).collect();
    pods.sort_unstable();
    let owner = |number: u32| topology.owner("cart", &format!("user-{number}")).map(|member| member.pod());
    json!({"pods": pods, "owners": Vec::from_iter((0..64).map(owner))})
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let directory: &Path = Path::new(arguments[0].clone().leak());
    let mut builder = Cluster::builder("shop")
        .kind("cart")
        .singleton("boss", move |term| (Role::exclusive("singleton", term.token(), directory), ()));
    if arguments.get(1).is_some_and(|argument| argument == "mesh") {
        builder = builder
            .port(0)
            .mesh(std::env::var("RACTOR_KUBE_COOKIE").unwrap())
            .entity(CLOCK, move |activation| (Role::exclusive("entity", activation.token(), directory), ()))
            .keep_running(CLOCK, ["only"])
            .workers(PRINTER, 1, |_| (Role::worker(), ()));
    }
    let cluster = builder.join().await?;
    let observer = cluster.clone();
    tokio::spawn(async move {
        let mut events = observer.events();
        while let Some(event) = events.recv().await {
            if matches!(event, Event::Joined(_) | Event::Changed(_) | Event::Left(..)) {
                println!("{}", describe(&observer.topology()));
            }
        }
    });
    cluster.leave_on_signal().await
}
