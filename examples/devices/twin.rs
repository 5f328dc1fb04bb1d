//! One durable entity for each device. A report is stored before it is acknowledged.

use ractor::ActorRef;
use ractor_kube::{Activation, CallError, Durable, Kind, PerMessage, Topic, Turn};
use serde::{Deserialize, Serialize};

use crate::{
    Outcome,
    analyst::{ANALYST, Analyse, Analysis},
    settings::{Get, LIMIT, SETTING},
};

pub const TWIN: Kind<TwinMessage, PerMessage> = Kind::new("devices.v1/Twin");
pub const UPDATES: Topic<Update> = Topic::new("devices.v1/updates");
const DEFAULT_LIMIT: f64 = 80.0;

ractor_kube::messages! {
    pub enum TwinMessage {
        /// Returns the number of reports so far.
        Report(Report) -> u64,
        Read(Read) -> State,
        Diagnose(Diagnose) -> Result<Analysis, CallError>,
        /// The settings have changed.
        Reload(Reload) -> (),
        Announce(Update),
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

/// These fields are not stored.
pub struct Twin {
    activation: Activation,
    myself: Option<ActorRef<TwinMessage>>,
    limit: f64,
}

impl Twin {
    pub fn new(activation: Activation) -> Self {
        Self { activation, myself: None, limit: DEFAULT_LIMIT }
    }

    async fn read_limit(&mut self) -> Outcome {
        let limit: Option<f64> = self.activation.cluster().entity(SETTING, LIMIT).call(Get {}).await?;
        self.limit = limit.unwrap_or(DEFAULT_LIMIT);
        Ok(())
    }
}

impl Durable for Twin {
    type Msg = TwinMessage;
    type State = State;

    async fn on_start(
        &mut self,
        _: &mut Turn<Self::Msg>,
        myself: ActorRef<TwinMessage>,
        _: &mut State,
    ) -> Outcome {
        self.myself = Some(myself);
        self.read_limit().await
    }

    async fn handle(
        &mut self,
        turn: &mut Turn<Self::Msg>,
        message: TwinMessage,
        state: &mut State,
    ) -> Outcome {
        let cluster = self.activation.cluster();
        match message {
            TwinMessage::Report(request) => {
                let (Report { temperature }, reply) = request.into_parts();
                state.reports += 1;
                state.recent.insert(0, temperature);
                state.recent.truncate(10);
                reply.send(state.reports);
                // A publish waits only for the earlier turns to be stored, so the update gets a turn of its own.
                let is_too_hot: bool = temperature > self.limit;
                let update = Update { device: turn.identity().into(), reports: state.reports, is_too_hot };
                if let Some(myself) = &self.myself {
                    let _ = myself.cast(TwinMessage::Announce(update));
                }
            }
            TwinMessage::Announce(update) => cluster.publish(&UPDATES, &update).await?,
            TwinMessage::Read(request) => request.respond(|_| state.clone()),
            TwinMessage::Diagnose(request) => {
                let (Diagnose {}, reply) = request.into_parts();
                reply
                    .send(cluster.worker(ANALYST).call(Analyse { temperatures: state.recent.clone() }).await);
            }
            TwinMessage::Reload(_) => self.read_limit().await?,
        }
        Ok(())
    }
}
