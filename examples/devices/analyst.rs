//! Workers for the slow job of analysing a device's readings.

use std::time::Duration;

use ractor::{Actor, ActorRef};
use ractor_kube::{Cluster, Headers, Kind, PerMessage};
use serde::{Deserialize, Serialize};

use crate::Outcome;

pub const ANALYST: Kind<AnalystMessage, PerMessage> = Kind::new("devices.v1/Analyst");

ractor_kube::messages! {
    pub enum AnalystMessage {
        Analyse(Analyse) -> Analysis,
        /// Returns the version of the model that a host has.
        Model(Model) -> String,
    }
}

#[derive(Serialize, Deserialize)]
pub struct Analyse {
    pub temperatures: Vec<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Model {}

#[derive(Serialize, Deserialize)]
pub struct Analysis {
    pub mean: Option<f64>,
    pub pod: String,
    /// Comes from a header. The twin passes the header on without knowing of it.
    pub operator: Option<String>,
}

pub struct Analyst(pub Cluster);

impl Actor for Analyst {
    type Msg = AnalystMessage;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<AnalystMessage>, (): ()) -> Outcome {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<AnalystMessage>, message: AnalystMessage, (): &mut ()) -> Outcome {
        match message {
            AnalystMessage::Analyse(request) => {
                let (Analyse { temperatures }, reply) = request.into_parts();
                // The sleep stands for work that takes a while.
                tokio::time::sleep(Duration::from_millis(400)).await;
                let count = temperatures.len() as f64;
                reply.send(Analysis {
                    mean: temperatures.into_iter().reduce(|sum, next| sum + next).map(|sum| sum / count),
                    pod: self.0.me().map(|me| me.pod().to_owned()).unwrap_or_default(),
                    operator: Headers::current().get("operator").map(Into::into),
                });
            }
            AnalystMessage::Model(request) => request.into_parts().1.send("mean-1".into()),
        }
        Ok(())
    }
}
