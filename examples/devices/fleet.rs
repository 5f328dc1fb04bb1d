//! One durable actor for the cluster, which follows the updates and knows which devices are too hot.

use std::collections::BTreeSet;

use ractor::ActorRef;
use ractor_kube::{Durable, Kind, Missed, PerMessage, Term, Turn};
use serde::{Deserialize, Serialize};

use crate::{
    Outcome,
    twin::{UPDATES, Update},
};

pub const FLEET: Kind<FleetMessage, PerMessage> = Kind::new("devices.v1/Fleet");

ractor_kube::messages! {
    pub enum FleetMessage {
        TooHot(TooHot) -> BTreeSet<String>,
        Updated(Result<Update, Missed>),
    }
}

#[derive(Serialize, Deserialize)]
pub struct TooHot {}

pub struct Fleet(pub Term);

impl Durable for Fleet {
    type Msg = FleetMessage;
    type State = BTreeSet<String>;

    async fn on_start(
        &mut self,
        _: &mut Turn<Self::Msg>,
        myself: ActorRef<FleetMessage>,
        _: &mut Self::State,
    ) -> Outcome {
        self.0.cluster().subscribe_to(&UPDATES).await?.forward(&myself, FleetMessage::Updated);
        Ok(())
    }

    /// Most updates leave the list as it is, and so write nothing.
    async fn handle(
        &mut self,
        _: &mut Turn<Self::Msg>,
        message: FleetMessage,
        too_hot: &mut Self::State,
    ) -> Outcome {
        match message {
            FleetMessage::TooHot(request) => request.respond(|_| too_hot.clone()),
            FleetMessage::Updated(Ok(Update { device, is_too_hot: true, .. })) => _ = too_hot.insert(device),
            FleetMessage::Updated(Ok(Update { device, .. })) => _ = too_hot.remove(&device),
            // Each device's next report corrects the list.
            FleetMessage::Updated(Err(missed)) => {
                tracing::warn!(%missed, "the list of hot devices may be out of date")
            }
        }
        Ok(())
    }
}
