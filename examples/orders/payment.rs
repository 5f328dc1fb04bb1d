//! Workers that charge cards. A job can reach a worker more than once, and always has the same id.

use ractor::{Actor, ActorProcessingErr, ActorRef};
use ractor_kube::{Cluster, Kind, Request};
use serde::{Deserialize, Serialize};

use crate::{
    order::{Charged, ORDER},
    provider::Provider,
};

pub const PAYMENT: Kind<Charge> = Kind::new("payment");

#[derive(Serialize, Deserialize)]
pub struct Charge {
    pub order: String,
    pub card: String,
    pub cents: u64,
}

pub struct Cashier {
    pub cluster: Cluster,
    pub provider: Provider,
}

impl Actor for Cashier {
    type Msg = Request<Charge>;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Self::Msg>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    /// After an error, the library delivers the job again.
    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        job: Self::Msg,
        (): &mut (),
    ) -> Result<(), ActorProcessingErr> {
        let key: String = job.message_id().ok_or("a charge has to be a stored job")?.to_string();
        let (Charge { order, card, cents }, reply) = job.into_parts();
        let is_paid: bool = self.provider.charge(&key, &card, cents).await;
        self.cluster.entity(ORDER, order).idempotency_key(key).send(Charged { is_paid }).await?;
        reply.send(());
        Ok(())
    }
}
