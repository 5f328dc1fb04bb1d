//! One entity for each device. The entity saves each of the device's reports before it acknowledges the report.

use ractor::{Actor, ActorRef};
use ractor_kube::{Activation, CallError, Kind, PerMessage, Topic};
use serde::{Deserialize, Serialize};

use crate::{
    Outcome,
    analyst::{ANALYST, Analyse, Analysis},
    store::Store,
};

pub const TWIN: Kind<TwinMessage, PerMessage> = Kind::new("devices.v1/Twin");
pub const UPDATES: Topic<Update> = Topic::new("devices.v1/updates");

ractor_kube::messages! {
    pub enum TwinMessage {
        /// Returns the number of reports so far.
        Report(Report) -> u64,
        Read(Read) -> State,
        Diagnose(Diagnose) -> Result<Analysis, CallError>,
        /// The settings in the store have changed.
        Reload(Reload) -> (),
    }
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub temperature: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Read {}

#[derive(Serialize, Deserialize)]
pub struct Diagnose {}

#[derive(Clone, Serialize, Deserialize)]
pub struct Reload {}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub reports: u64,
    /// The last ten temperatures.
    pub recent: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Update {
    pub device: String,
    pub reports: u64,
    pub is_too_hot: bool,
}

pub struct Twin {
    pub activation: Activation,
    pub store: Store,
}

impl Actor for Twin {
    type Msg = TwinMessage;
    /// The device's state, and the temperature limit from the settings.
    type State = (State, f64);
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<TwinMessage>, (): ()) -> Outcome<Self::State> {
        Ok((self.store.claim(&self.activation).await?, self.store.limit().await?))
    }

    async fn handle(
        &self,
        _: ActorRef<TwinMessage>,
        message: TwinMessage,
        (state, limit): &mut Self::State,
    ) -> Outcome {
        let cluster = self.activation.cluster();
        match message {
            TwinMessage::Report(request) => {
                let (Report { temperature }, reply) = request.into_parts();
                state.reports += 1;
                state.recent.insert(0, temperature);
                state.recent.truncate(10);
                self.store.save(&self.activation, state).await?;
                reply.send(state.reports);
                let device = self.activation.identity().into();
                let reports = state.reports;
                cluster
                    .publish(&UPDATES, &Update { device, reports, is_too_hot: temperature > *limit })
                    .await?;
            }
            TwinMessage::Read(request) => request.into_parts().1.send(state.clone()),
            TwinMessage::Diagnose(request) => {
                let (Diagnose {}, reply) = request.into_parts();
                reply
                    .send(cluster.worker(ANALYST).call(Analyse { temperatures: state.recent.clone() }).await);
            }
            TwinMessage::Reload(_) => *limit = self.store.limit().await?,
        }
        Ok(())
    }
}
