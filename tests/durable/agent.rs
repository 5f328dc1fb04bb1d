//! A durable entity whose messages are scripts, so that a test can say what each turn does.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use ractor::{ActorProcessingErr, ActorRef};
use ractor_kube::{Durable, Headers, Kind, PerMessage, Schedule, Turn};
use serde::{Deserialize, Serialize};

pub use self::Step::*;
use crate::*;

pub const AGENT: Kind<AgentMessage, PerMessage> = Kind::new("agent");
pub const CHIEF: Kind<AgentMessage, PerMessage> = Kind::new("chief");
/// Workers, and ordinary entities.
pub const WORKER: Kind<String> = Kind::new("worker");
pub const PLAIN: Kind<String> = Kind::new("plain");
/// The agent with this identity sets a reminder whenever it starts.
pub const EARLY_BIRD: &str = "early bird";

ractor_kube::messages! {
    pub enum AgentMessage {
        /// Returns the state after the script.
        Run(Script) -> Journal,
        /// Its reply is left to a task.
        Slowly(Slowly) -> Journal,
        Unit(Unit) -> (),
        Labels(BTreeMap<String, u8>) -> (),
        Own(Script),
    }
}

pub type Script = Vec<Step>;
#[derive(Serialize, Deserialize)]
pub struct Slowly(pub Script);
#[derive(Serialize, Deserialize)]
pub struct Unit(pub Script);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Add(i64),
    Log(String),
    LogHeader(String),
    /// Logs the turn's ticks and its time in seconds since 1970.
    LogTick,
    /// Logs a failure if the turn is before this time.
    NotBefore(SystemTime),
    /// Sends the script, followed by a line with the sender and the number of its message.
    Numbered(String, Script),
    Tell(String, Script),
    TellLater(Duration, String, Script),
    TellChief(Script),
    TellPlain(String, String),
    TellMyself(Script),
    Job(String),
    Remind(String, Duration, Script),
    RemindEvery(String, Duration, Script),
    RemindByCron(String, String, Script),
    Cancel(String),
    Delete,
    Sleep(Duration),
    /// Fails while `Outside::is_broken`.
    Fragile,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub cents: i64,
    pub lines: Vec<String>,
    sent: u64,
}

/// What a turn does here is not undone.
#[derive(Clone, Default)]
pub struct Outside {
    lines: Arc<Mutex<Vec<String>>>,
    is_broken: Arc<AtomicBool>,
}

impl Outside {
    pub fn add_agents(&self, builder: Builder) -> Builder {
        let outside = self.clone();
        builder.durable(AGENT, move |_| outside.agent())
    }

    pub fn agent(&self) -> Agent {
        Agent { outside: self.clone(), myself: None }
    }

    pub fn note(&self, line: String) {
        self.lines.lock().unwrap().push(line);
    }

    /// Every line that any turn has logged.
    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().unwrap().clone()
    }

    pub fn set_broken(&self, is_broken: bool) {
        self.is_broken.store(is_broken, Relaxed);
    }

    pub fn check(&self) -> Result<(), ActorProcessingErr> {
        if self.is_broken.load(Relaxed) { Err("it is broken".into()) } else { Ok(()) }
    }
}

pub struct Agent {
    outside: Outside,
    myself: Option<ActorRef<AgentMessage>>,
}

impl Agent {
    async fn run(
        &self,
        turn: &mut Turn<AgentMessage>,
        script: Script,
        journal: &mut Journal,
    ) -> Result<(), ActorProcessingErr> {
        for step in script {
            let mut log = |line: String| self.outside.note(journal.lines.push_mut(line).clone());
            match step {
                Add(cents) => journal.cents += cents,
                Log(line) => log(line),
                LogHeader(name) => log(format!("{:?}", Headers::current().get(&name))),
                LogTick => log(format!(
                    "{} {}",
                    turn.ticks(),
                    turn.now().duration_since(SystemTime::UNIX_EPOCH)?.as_secs()
                )),
                NotBefore(time) if turn.now() < time => log("early".into()),
                NotBefore(_) => {}
                Numbered(to, mut script) => {
                    journal.sent += 1;
                    script.push(Log(format!("from {} {}", turn.identity(), journal.sent)));
                    turn.send(AGENT, to, script)?;
                }
                Tell(to, script) => _ = turn.send(AGENT, to, script)?,
                TellLater(delay, to, script) => turn.send(AGENT, to, script)?.after(delay),
                TellChief(script) => _ = turn.send_to_singleton(CHIEF, script)?,
                TellPlain(to, text) => _ = turn.send(PLAIN, to, text)?,
                TellMyself(script) => _ = self.myself.as_ref().unwrap().cast(AgentMessage::Own(script)),
                Job(text) => _ = turn.send_job(WORKER, text)?,
                Remind(name, delay, script) => turn.remind(name, Schedule::after(delay), script)?,
                RemindEvery(name, period, script) => turn.remind(name, Schedule::every(period)?, script)?,
                RemindByCron(expression, zone, script) => {
                    turn.remind("cron", Schedule::cron(&expression, &zone)?, script)?
                }
                Cancel(name) => turn.cancel_reminder(name),
                Delete => turn.delete(),
                Sleep(time) => sleep(time).await,
                Fragile => self.outside.check()?,
            }
        }
        Ok(())
    }
}

impl Durable for Agent {
    type Msg = AgentMessage;
    type State = Journal;

    async fn on_start(
        &mut self,
        turn: &mut Turn<AgentMessage>,
        myself: ActorRef<AgentMessage>,
        _: &mut Journal,
    ) -> Result<(), ActorProcessingErr> {
        self.myself = Some(myself);
        if turn.identity() == EARLY_BIRD {
            turn.remind(
                "worm",
                Schedule::every(seconds(3600))?,
                vec![log(format!("worm {}", self.outside.lines().len()))],
            )?;
        }
        Ok(())
    }

    async fn handle(
        &mut self,
        turn: &mut Turn<AgentMessage>,
        message: AgentMessage,
        journal: &mut Journal,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            AgentMessage::Run(request) => {
                let (script, reply) = request.into_parts();
                self.run(turn, script, journal).await?;
                reply.send(journal.clone());
            }
            AgentMessage::Slowly(request) => {
                let (Slowly(script), reply) = request.into_parts();
                self.run(turn, script, journal).await?;
                let journal = journal.clone();
                tokio::spawn(async move {
                    sleep(seconds(1)).await;
                    reply.send(journal);
                });
            }
            AgentMessage::Unit(request) => {
                let script = request.into_parts().0.0;
                self.run(turn, script, journal).await?;
            }
            AgentMessage::Labels(_) => journal.cents += 1,
            AgentMessage::Own(script) => self.run(turn, script, journal).await?,
        }
        Ok(())
    }

    fn summary(journal: &Journal) -> Option<impl Serialize> {
        Some(journal.cents)
    }
}

pub fn log(line: impl ToString) -> Step {
    Log(line.to_string())
}

pub fn tell(to: &str, script: impl Into<Script>) -> Step {
    Tell(to.into(), script.into())
}

pub fn remind(name: &str, delay: Duration, script: impl Into<Script>) -> Step {
    Remind(name.into(), delay, script.into())
}

pub async fn run(cluster: &Cluster, agent: &str, script: impl Into<Script>) -> Journal {
    cluster.entity(AGENT, agent).call(script.into()).await.unwrap()
}

pub async fn lines(cluster: &Cluster, agent: &str) -> Vec<String> {
    run(cluster, agent, []).await.lines
}

pub fn agent_of(owner: &Cluster) -> String {
    let topology = owner.topology();
    let is_owned = |name: &String| Some(topology.owner(AGENT.name(), name).unwrap().id()) == owner.id();
    (0..).map(|number| format!("agent-{number}")).find(is_owned).unwrap()
}

pub fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| number.to_string()).collect()
}
