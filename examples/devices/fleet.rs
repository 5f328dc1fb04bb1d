//! One actor for the cluster, which follows the updates and knows which devices are too hot.

use std::collections::BTreeSet;

use ractor::{Actor, ActorRef};
use ractor_kube::{Kind, Missed, PerMessage, Term};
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

impl Actor for Fleet {
    type Msg = FleetMessage;
    type State = BTreeSet<String>;
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<FleetMessage>, (): ()) -> Outcome<Self::State> {
        self.0.cluster().subscribe_to(&UPDATES).await?.forward(&myself, FleetMessage::Updated);
        Ok(BTreeSet::new())
    }

    async fn handle(
        &self,
        _: ActorRef<FleetMessage>,
        message: FleetMessage,
        too_hot: &mut Self::State,
    ) -> Outcome {
        match message {
            FleetMessage::TooHot(request) => request.into_parts().1.send(too_hot.clone()),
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
