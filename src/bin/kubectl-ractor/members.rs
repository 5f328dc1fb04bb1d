//! The `members` and `owner` commands.

use std::io::{self, Write};

use futures::{FutureExt, StreamExt};
use ractor_kube::{Event, Member};
use serde_json::{Value, json};

use crate::{
    Result, Scope,
    output::{self, Format, Table, clean, or_none},
    scope::Observed,
    survey::Survey,
    waits::{self, IdentityWait},
};

/// Which columns the table has.
#[derive(Clone, Copy)]
struct Columns {
    namespace: bool,
    wide: bool,
}

impl Columns {
    fn new(scope: &Scope, format: Format) -> Self {
        Self { namespace: scope.all_namespaces, wide: format == Format::Wide }
    }

    fn choose(self, all: [&str; 9]) -> Vec<String> {
        all[usize::from(!self.namespace)..if self.wide { 9 } else { 7 }]
            .iter()
            .map(|cell| clean(cell))
            .collect()
    }

    fn headings(self) -> Vec<String> {
        self.choose(["NAMESPACE", "CLUSTER", "POD", "STATUS", "ADDRESS", "ID", "KINDS", "NODE", "PROTOCOL"])
    }

    fn row(self, survey: &Survey, member: &Member) -> Vec<String> {
        let details = survey.member(member.id());
        let node = or_none(details.and_then(|details| details.node.as_ref()));
        let protocol = or_none(&details.map(|details| details.protocol.to_string()));
        let status = member.status().to_string();
        let address = member.address().to_string();
        let kinds = or_none(member.kinds());
        self.choose([
            member.namespace(),
            &survey.cluster,
            member.pod(),
            &status,
            &address,
            member.id(),
            &kinds,
            &node,
            &protocol,
        ])
    }
}

fn object(cluster: &str, member: &Member) -> Value {
    json!({
        "cluster": cluster, "namespace": member.namespace(), "pod": member.pod(), "id": member.id(),
        "status": member.status().to_string(), "address": member.address().to_string(),
        "kinds": member.kinds(), "meta": member.meta(),
        "started": jiff::Timestamp::try_from(member.started()).ok(),
    })
}

pub async fn list(scope: &Scope, format: Format) -> Result<()> {
    let mut clusters: Vec<(Survey, Vec<Member>)> = Vec::new();
    for observed in scope.observe().await? {
        let mut members: Vec<Member> = observed.cluster.topology().members().cloned().collect();
        members.sort_by(|one, other| one.pod().cmp(other.pod()));
        clusters.push((Survey::of(&observed)?, members));
    }
    let members: Vec<(&Survey, &Member)> =
        clusters.iter().flat_map(|(survey, all)| all.iter().map(move |member| (survey, member))).collect();
    if members.is_empty() {
        scope.say_none_found().await?;
    }
    print(scope, &members, format, Value::Array)
}

/// Prints the members. For JSON and YAML, `whole` combines the members' objects into the document to print.
fn print(
    scope: &Scope,
    members: &[(&Survey, &Member)],
    format: Format,
    whole: impl FnOnce(Vec<Value>) -> Value,
) -> Result<()> {
    match format {
        Format::Json | Format::Yaml => {
            output::print_value(
                &whole(members.iter().map(|(survey, member)| object(&survey.cluster, member)).collect()),
                format,
            )?;
        }
        Format::Name => members.iter().try_for_each(|(_, member)| output::print_name(member.pod()))?,
        Format::Table | Format::Wide if members.is_empty() => {}
        Format::Table | Format::Wide => {
            let columns = Columns::new(scope, format);
            let rows = members.iter().map(|(survey, member)| columns.row(survey, member));
            Table::default().print(&Vec::from_iter([columns.headings()].into_iter().chain(rows)))?;
        }
    }
    Ok(())
}

pub async fn owner(scope: &Scope, kind: &str, identity: &str, format: Format) -> Result<()> {
    let clusters = scope.observe().await?;
    let owners: Vec<(&Observed, Member)> = clusters
        .iter()
        .filter_map(|observed| Some((observed, observed.cluster.topology().owner(kind, identity)?.clone())))
        .collect();
    match &owners[..] {
        [] if clusters.iter().all(|it| it.cluster.topology().is_empty()) => {
            Err(scope.none_found().await?.into())
        }
        [] => {
            Err(format!("no member that is up hosts the kind \"{kind}\"; see `kubectl ractor explain`")
                .into())
        }
        [(observed, member)] => {
            let survey = Survey::of(observed)?;
            let waits: Vec<IdentityWait<'_>> = waits::of_identity(&survey.members, kind, identity);
            print(scope, &[(&survey, member)], format, |mut objects| {
                objects[0]["waits"] = json!(waits);
                objects.remove(0)
            })?;
            if matches!(format, Format::Table | Format::Wide) {
                waits.iter().try_for_each(|wait| output::print_line(&wait.to_string()))?;
            }
            Ok(())
        }
        _ => Err(scope.ambiguous(owners.iter().map(|(observed, _)| observed.cluster.name())).into()),
    }
}

pub async fn watch(scope: &Scope, format: Format) -> Result<()> {
    let clusters = scope.observe_to_show(true).await?;
    let streams =
        clusters.iter().map(|observed| observed.cluster.events().map(move |event| (observed, event)));
    let mut events = futures::stream::select_all(streams);
    let mut table = Table::default();
    let columns = Columns::new(scope, format);
    let is_table = matches!(format, Format::Table | Format::Wide);
    let mut rows: Vec<Vec<String>> = vec![[vec!["EVENT".into()], columns.headings()].concat()];
    let mut survey: Option<Survey> = None;
    loop {
        // Rows that are ready together are printed together, so that they line up.
        let next = match events.next().now_or_never() {
            Some(next) => next,
            None if !is_table => events.next().await,
            None => {
                table.print(&std::mem::take(&mut rows))?;
                events.next().await
            }
        };
        let Some((observed, event)) = next else { return Ok(()) };
        let (what, member) = match &event {
            Event::Joined(member) => ("joined", member),
            Event::Changed(member) => ("changed", member),
            Event::Left(member, _) => ("left", member),
            Event::Stale(_) => {
                writeln!(io::stderr(), "warning: {event}")?;
                continue;
            }
            _ => continue,
        };
        if is_table {
            // The cost of a survey grows with the cluster, so the last survey is reused if it contains the member.
            let known = survey.take().filter(|survey| survey.member(member.id()).is_some());
            let survey = survey.insert(known.map_or_else(|| Survey::of(observed), Ok)?);
            rows.push([vec![what.into()], columns.row(survey, member)].concat());
        } else if format == Format::Name {
            output::print_name(member.pod())?;
        } else {
            let mut line: Value = object(observed.cluster.name(), member);
            line["event"] = json!(what);
            output::print_value(&line, format)?;
        }
    }
}
