//! The `status` command.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    Result, Scope, findings,
    output::{self, Format, Table, clean, or_none, print_line},
    survey::{Member, Survey},
};

/// How often `--watch` checks for changes. The members come from a watch, so each check costs only a small list of
/// the Leases.
const REFRESH: Duration = Duration::from_secs(1);

pub async fn run(scope: &Scope, watch: bool, format: Format) -> Result<()> {
    let clusters = scope.observe_to_show(watch).await?;
    let mut shown: Option<Vec<Survey>> = None;
    loop {
        let mut surveys: Vec<Survey> = Vec::new();
        for observed in &clusters {
            surveys.push(Survey::with_singletons(scope, observed).await?);
        }
        if shown.as_ref() != Some(&surveys) {
            if watch && matches!(format, Format::Table | Format::Wide) {
                print_line(&format!("--- {:.0}", Timestamp::now()))?;
            }
            print(&surveys, format)?;
            shown = Some(surveys);
        }
        if !watch {
            return Ok(());
        }
        tokio::time::sleep(REFRESH).await;
    }
}

fn print(surveys: &[Survey], format: Format) -> Result<()> {
    let object = |survey: &Survey| {
        let mut object: Value = json!(survey);
        object["findings"] = json!(findings::all(survey));
        object
    };
    match format {
        Format::Json | Format::Yaml => output::print_value(&surveys.iter().map(object).collect(), format)?,
        Format::Name => surveys
            .iter()
            .flat_map(|survey| &survey.members)
            .try_for_each(|member| output::print_name(&member.pod))?,
        Format::Table | Format::Wide => {
            for (index, survey) in surveys.iter().enumerate() {
                if index > 0 {
                    print_line("")?;
                }
                print_screen(survey, format == Format::Wide)?;
            }
        }
    }
    Ok(())
}

fn print_screen(survey: &Survey, wide: bool) -> Result<()> {
    let Survey { cluster, namespace, members, singletons, .. } = survey;
    let up = survey.count_up();
    print_line(&format!("Cluster {cluster} in namespace {namespace}: {} members, {up} up", members.len()))?;
    let headings =
        ["POD", "NODE", "STATUS", "REASON", "AGE", "PROTOCOL", "KINDS", "ADDRESS", "WITNESSES", "ID"];
    let rows =
        [headings.map(String::from)].into_iter().chain(members.iter().map(|member| row(survey, member)));
    print_table(rows.map(|row| row[..if wide { 10 } else { 7 }].into()).collect())?;

    let rows = singletons
        .iter()
        .map(|singleton| vec![clean(&singleton.name), or_none(&singleton.pod), singleton.token.to_string()]);
    print_table(
        [["SINGLETON", "HOLDER", "TOKEN"].map(String::from).into()].into_iter().chain(rows).collect(),
    )?;
    print_line("")?;
    if let Some(why) = &survey.singletons_unknown {
        print_line(&format!("skipped  the singletons: {why}"))?;
    }
    let findings = findings::all(survey);
    findings.iter().try_for_each(|finding| print_line(&finding.to_string()))?;
    if findings.is_empty() {
        print_line("No problems found.")?;
    }
    Ok(())
}

fn print_table(rows: Vec<Vec<String>>) -> Result<()> {
    if rows.len() > 1 {
        print_line("")?;
        Table::default().print(&rows)?;
    }
    Ok(())
}

fn row(survey: &Survey, member: &Member) -> [String; 10] {
    let Member { namespace, pod, .. } = member;
    [
        clean(&if *namespace == survey.namespace { pod.clone() } else { format!("{namespace}/{pod}") }),
        or_none(&member.node),
        member.status.clone(),
        or_none(&member.reason),
        or_none(&member.started.map(|started| age(Timestamp::now().duration_since(started).as_secs()))),
        member.protocol.to_string(),
        or_none(&member.kinds),
        clean(&member.address),
        or_none(member.witnesses.iter().filter_map(|id| Some(&survey.member(id)?.pod))),
        clean(&member.id),
    ]
}

fn age(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
