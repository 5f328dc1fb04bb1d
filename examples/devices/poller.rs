//! One entity for each site. The entity always runs, and polls the site's thermostat, which cannot report by
//! itself.

use std::time::Duration;

use ractor::{Actor, ActorRef};
use ractor_kube::{Activation, Kind, PerMessage};

use crate::{
    Outcome,
    twin::{Report, TWIN},
};

pub const POLLER: Kind<PollerMessage, PerMessage> = Kind::new("devices.v1/Poller");
pub const SITES: [&str; 3] = ["north", "south", "west"];

ractor_kube::messages! {
    pub enum PollerMessage {
        Poll,
    }
}

pub struct Poller(pub Activation);

impl Actor for Poller {
    type Msg = PollerMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<PollerMessage>, (): ()) -> Outcome {
        Ok(myself.cast(PollerMessage::Poll).map_err(|_| "it has no mailbox")?)
    }

    async fn handle(&self, myself: ActorRef<PollerMessage>, _: PollerMessage, (): &mut ()) -> Outcome {
        // A real poller would ask the thermostat. If the call fails, the poller is restarted.
        let thermostat = self.0.cluster().entity(TWIN, format!("thermostat-{}", self.0.identity()));
        thermostat.call(Report { temperature: 21.0 }).await?;
        // This timer ends with the activation, and the next activation starts its own. For a timer that has to
        // outlive a move, use `cast_after`.
        myself.send_after(Duration::from_millis(250), || PollerMessage::Poll);
        Ok(())
    }
}
