//! The `members` and `owner` commands.

use std::io::{self, Write};

use futures::{FutureExt, StreamExt};
use ractor_kube::{Cluster, Event, Member};
use serde_json::{Value, json};

use crate::{
    Result, Scope,
    output::{self, Format, HEADINGS, Table},
};

pub async fn list(scope: &Scope, format: Format) -> Result<()> {
    let clusters = scope.observe().await?;
    let mut members: Vec<(&str, Member)> = Vec::new();
    for cluster in &clusters {
        members.extend(cluster.topology().members().map(|member| (cluster.name(), member.clone())));
    }
    members.sort_by(|(a, one), (b, other)| (a, one.pod()).cmp(&(b, other.pod())));
    match format {
        Format::Json => {
            output::print_json(&members.iter().map(|(name, it)| output::object(name, it)).collect())?
        }
        Format::Table if members.is_empty() => {
            writeln!(io::stderr(), "No members found in {} namespace.", scope.namespaces[0])?;
        }
        Format::Table => print_table(&members)?,
    }
    Ok(())
}

fn print_table(members: &[(&str, Member)]) -> io::Result<()> {
    let mut rows: Vec<Vec<String>> = vec![HEADINGS.map(String::from).into()];
    rows.extend(members.iter().map(|(cluster, member)| output::row(cluster, member)));
    Table::default().print(&rows)
}

pub async fn owner(scope: &Scope, kind: &str, identity: &str, format: Format) -> Result<()> {
    let clusters = scope.observe().await?;
    let owner = |cluster: &Cluster| cluster.topology().owner(kind, identity).cloned();
    let owners: Vec<(&str, Member)> =
        clusters.iter().filter_map(|it| Some((it.name(), owner(it)?))).collect();
    match (&owners[..], format) {
        ([], _) => {
            Err(format!("no member that is up hosts the kind \"{kind}\"; see `kubectl ractor members`")
                .into())
        }
        ([_], Format::Table) => Ok(print_table(&owners)?),
        ([(cluster, member)], Format::Json) => Ok(output::print_json(&output::object(cluster, member))?),
        _ => {
            let names: Vec<&str> = owners.iter().map(|(cluster, _)| *cluster).collect();
            Err(format!("several clusters host that kind ({}); choose one with --cluster", names.join(", "))
                .into())
        }
    }
}

pub async fn watch(scope: &Scope, format: Format) -> Result<()> {
    let clusters = scope.observe().await?;
    if clusters.is_empty() {
        let namespace = &scope.namespaces[0];
        return Err(format!(
            "no cluster found in {namespace} namespace; name one with --cluster to wait for it"
        )
        .into());
    }
    let streams = clusters.iter().map(|cluster| cluster.events().map(move |event| (cluster.name(), event)));
    let (mut events, mut table) = (futures::stream::select_all(streams), Table::default());
    let mut rows: Vec<Vec<String>> = vec![["EVENT"].into_iter().chain(HEADINGS).map(String::from).collect()];
    loop {
        // Rows that are ready together are printed together, so that they line up.
        let next = match events.next().now_or_never() {
            Some(next) => next,
            None if format == Format::Json => events.next().await,
            None => {
                table.print(&std::mem::take(&mut rows))?;
                events.next().await
            }
        };
        let Some((cluster, event)) = next else { return Ok(()) };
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
        if format == Format::Json {
            let mut line: Value = output::object(cluster, member);
            line["event"] = json!(what);
            output::print_json(&line)?;
        } else {
            rows.push([what.into()].into_iter().chain(output::row(cluster, member)).collect());
        }
    }
}
