//! The `hosts` command, which shows each host's revision, seat, share and load.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Result, Scope,
    output::{self, Format, Table, clean, or_none},
    scope::Observed,
    survey::{KindLoad, Member, Seat, Share, Survey},
};

/// A member writes its load into its record when this annotation of its pod changes.
const LOAD_QUESTION: &str = "ractor-kube/ask-load";
/// How long the members have to answer.
const ANSWER_TIME: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Flags {
    /// Show only this kind
    kind: Option<String>,
    /// Ask each host for its load. This annotates the pods, so it needs the permission to patch pods
    #[arg(long)]
    load: bool,
    /// The format
    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
}

/// One kind on one member.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    cluster: String,
    namespace: String,
    kind: String,
    pod: String,
    status: String,
    revision: Option<String>,
    seat: Option<Seat>,
    /// The part of the kind's identities or jobs that is this member's, from 0 to 1.
    share: f64,
    /// How many of the identities that always run are this member's.
    kept: usize,
    load: Option<KindLoad>,
    waiting_for: Option<&'static str>,
}

pub async fn run(scope: &Scope, flags: Flags) -> Result<()> {
    let question: String = jiff::Timestamp::now().to_string();
    let mut rows: Vec<Row> = Vec::new();
    for observed in scope.observe().await? {
        let survey: Survey = if flags.load {
            ask_for_load(scope, &observed, &question).await?
        } else {
            Survey::of(&observed)?
        };
        for member in &survey.members {
            let kinds =
                member.kinds.iter().filter(|kind| flags.kind.as_ref().is_none_or(|wanted| wanted == *kind));
            rows.extend(kinds.map(|kind| Row::new(&survey, member, kind, &question)));
        }
    }
    rows.sort_by(|one, other| one.sort_key().cmp(&other.sort_key()));
    match (&flags.kind, rows.is_empty()) {
        (Some(kind), true) => {
            return Err(format!("no member lists the kind \"{kind}\"; see `kubectl ractor members`").into());
        }
        (None, true) => scope.say_none_found().await?,
        _ => {}
    }
    match flags.output {
        Format::Json | Format::Yaml => output::print_value(&json!(rows), flags.output)?,
        Format::Name => rows.iter().try_for_each(|row| output::print_name(&row.pod))?,
        Format::Table | Format::Wide if rows.is_empty() => {}
        Format::Table | Format::Wide => {
            let headings = [
                "NAMESPACE",
                "CLUSTER",
                "KIND",
                "POD",
                "STATUS",
                "REVISION",
                "SEAT",
                "SHARE",
                "KEPT",
                "ACTIVE",
                "QUEUED",
                "WAITING FOR",
            ];
            let is_shown = |heading: &str| match heading {
                "NAMESPACE" => scope.all_namespaces,
                "ACTIVE" | "QUEUED" => flags.load,
                _ => true,
            };
            let shown = |cells: [String; 12]| -> Vec<String> {
                cells
                    .iter()
                    .zip(headings)
                    .filter(|(_, heading)| is_shown(heading))
                    .map(|(cell, _)| clean(cell))
                    .collect()
            };
            let lines = [headings.map(String::from)].into_iter().chain(rows.iter().map(Row::cells));
            Table::default().print(&Vec::from_iter(lines.map(shown)))?;
        }
    }
    Ok(())
}

/// The survey, once every member that can answer has done so, or the time is up.
async fn ask_for_load(scope: &Scope, observed: &Observed, question: &str) -> Result<Survey> {
    let can_answer =
        |member: &&Member| !member.registered.is_empty() && !matches!(&*member.status, "down" | "leaving");
    let patch = Patch::Merge(json!({"metadata": {"annotations": {LOAD_QUESTION: question}}}));
    for member in Survey::of(observed)?.members.iter().filter(can_answer) {
        let pods: Api<Pod> = Api::namespaced(scope.client.clone(), &member.namespace);
        let refusal: String =
            match timeout(ANSWER_TIME, pods.patch_metadata(&member.pod, &PatchParams::default(), &patch))
                .await
            {
                Ok(Ok(_)) => continue,
                Ok(Err(kube::Error::Api(status))) if status.is_not_found() => continue,
                Ok(Err(kube::Error::Api(status))) => status.message,
                Ok(Err(error)) => error.to_string(),
                Err(_) => "no answer".into(),
            };
        return Err(format!("cannot ask pod {} for its load: {refusal}", member.pod).into());
    }
    let deadline: Instant = Instant::now() + ANSWER_TIME;
    loop {
        let survey = Survey::of(observed)?;
        let has_answered =
            |member: &Member| member.load.as_ref().is_some_and(|load| load.question == question);
        if survey.members.iter().filter(can_answer).all(has_answered) || deadline <= Instant::now() {
            return Ok(survey);
        }
        // A new load is no event of the cluster.
        sleep(Duration::from_millis(50)).await;
    }
}

impl Row {
    fn new(survey: &Survey, member: &Member, kind: &str, question: &str) -> Self {
        let share: Option<&Share> = member.shares.get(kind);
        let is_entity: bool = member.registered.iter().any(|it| it.kind == kind && it.role == "entity");
        let seat: Option<Seat> = member.seat.clone().filter(|_| is_entity);
        let answer = member.load.as_ref().filter(|load| load.question == question);
        Self {
            cluster: survey.cluster.clone(),
            namespace: member.namespace.clone(),
            kind: kind.into(),
            pod: member.pod.clone(),
            status: member.status.clone(),
            revision: member.revision.clone(),
            share: share.map_or(0.0, |share| 1.0 / share.hosts as f64),
            kept: share.map_or(0, |share| share.kept),
            load: answer.and_then(|load| load.kinds.get(kind).copied()),
            waiting_for: waiting_for(member, seat.as_ref()),
            seat,
        }
    }

    fn sort_key(&self) -> [&str; 4] {
        [&self.cluster, &self.kind, &self.namespace, &self.pod]
    }

    fn cells(&self) -> [String; 12] {
        let held: Option<&Seat> = self.seat.as_ref().filter(|seat| seat.stage == "held");
        let count = |count: Option<usize>| count.map_or("<unknown>".into(), |count| count.to_string());
        [
            self.namespace.clone(),
            self.cluster.clone(),
            self.kind.clone(),
            self.pod.clone(),
            self.status.clone(),
            or_none(&self.revision),
            or_none(&held.map(|seat| seat.number.chars().take(8).collect())),
            format!("{:.1}%", 100.0 * self.share),
            self.kept.to_string(),
            count(self.load.map(|load| load.active)),
            count(self.load.map(|load| load.queued)),
            self.waiting_for.unwrap_or_default().into(),
        ]
    }
}

fn waiting_for(member: &Member, seat: Option<&Seat>) -> Option<&'static str> {
    let is_unseated: bool = seat.is_some_and(|seat| seat.stage == "waiting");
    match &*member.status {
        "leaving" if member.lingering && seat.is_some() => Some("a new pod to take its seat"),
        "leaving" => Some("its actors to stop"),
        "aside" if member.reason.as_deref() == Some("starting") => Some("its links to the other members"),
        "not_ready" => Some("its readiness probe to pass"),
        "up" if is_unseated => Some("an old pod's seat, for up to 30 s"),
        _ => None,
    }
}
