//! The `explain` command.

use std::{collections::BTreeSet, process::ExitCode};

use serde_json::json;

use crate::{
    Result, Scope,
    findings::{self, Finding, Level, problem, warning},
    output::{self, Format, or_none, print_line},
    survey::{Member, Singleton, Survey},
    waits,
};

pub async fn run(scope: &Scope, kind: &str, identity: &str, format: Format) -> Result<ExitCode> {
    let mut matching: Vec<(Survey, Option<String>)> = Vec::new();
    let mut known: BTreeSet<String> = BTreeSet::new();
    let mut doubts: Vec<String> = Vec::new();
    for observed in scope.observe().await? {
        let survey = Survey::with_singletons(scope, &observed).await?;
        doubts.extend(
            survey
                .singletons_unknown
                .iter()
                .map(ToString::to_string)
                .chain(survey.non_members.iter().map(|pod| pod.explanation.clone())),
        );
        let hosted = survey.members.iter().flat_map(|member| &member.kinds);
        let kinds: Vec<String> = hosted.chain(survey.singletons.iter().map(|it| &it.name)).cloned().collect();
        if kinds.iter().any(|it| it == kind) {
            let owner = observed.cluster.topology().owner(kind, identity).map(|owner| owner.id().into());
            matching.push((survey, owner));
        }
        known.extend(kinds);
    }
    let (survey, owner) = match &matching[..] {
        [one] => one,
        [] if known.is_empty() && doubts.is_empty() => return Err(scope.none_found().await?.into()),
        [] => {
            doubts
                .insert(0, format!("no member hosts the kind \"{kind}\"; the kinds are {}", or_none(&known)));
            return Err(doubts.join("; ").into());
        }
        _ => return Err(scope.ambiguous(matching.iter().map(|(survey, _)| &*survey.cluster)).into()),
    };
    let (owner, mut findings) = obstacles(survey, kind, owner.as_deref());
    let waits = waits::of_identity(&survey.members, kind, identity);
    findings.extend(waits.iter().map(|wait| warning(wait.to_string())));
    match format {
        Format::Json | Format::Yaml => {
            output::print_value(
                &json!({"cluster": survey.cluster, "owner": owner, "findings": findings}),
                format,
            )?;
        }
        Format::Name => owner.iter().try_for_each(|owner| output::print_name(&owner.pod))?,
        Format::Table | Format::Wide => {
            print_line(&owner.map_or("owner    <none>".into(), |owner| {
                format!(
                    "owner    pod {} on node {}, {} at {}",
                    owner.pod,
                    or_none(&owner.node),
                    owner.status,
                    owner.address
                )
            }))?;
            findings.iter().try_for_each(|finding| print_line(&finding.to_string()))?;
            if findings.is_empty() {
                print_line(
                    "Nothing on the pods would make a call fail. The owner's own report shows its queues.",
                )?;
            }
        }
    }
    Ok(if findings::has_problem(&findings) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// The member that a call goes to, and the findings that could make the call fail or wait.
fn obstacles<'a>(survey: &'a Survey, kind: &str, owner: Option<&str>) -> (Option<&'a Member>, Vec<Finding>) {
    let is_host = |member: &Member| member.hosts(kind);
    let singleton = survey
        .singletons
        .iter()
        .find(|singleton| singleton.name == kind && !survey.members.iter().any(is_host));
    let owner =
        singleton.map_or(owner, |singleton| singleton.holder.as_deref()).and_then(|id| survey.member(id));
    let mut found: Vec<Finding> =
        singleton.and_then(|singleton| findings::of_singleton(survey, singleton)).into_iter().collect();
    match owner {
        None if singleton.is_none() => found.push(problem(format!("no host of kind \"{kind}\" is up"))),
        Some(Member { protocol: 0, pod, .. }) => {
            found.push(problem(format!("pod {pod} has no mesh, and takes no calls")))
        }
        _ => {}
    }
    let has_lapsed = |held: &&Singleton| {
        held.expired && singleton.is_none() && held.holder.as_ref() == owner.map(|owner| &owner.id)
    };
    found.extend(
        survey
            .singletons
            .iter()
            .filter(has_lapsed)
            .filter_map(|lapsed| findings::of_singleton(survey, lapsed)),
    );
    // While there is an owner, calls from the pods with the owner's protocol still work, so this is only a warning.
    found.extend(findings::mixed_protocols(survey).map(if owner.is_some() { warning } else { problem }));
    found.extend(findings::mixed_roles(survey, kind));
    if let Some(owner) = owner {
        let groups = owner.waits.iter().filter(|group| group.kind == kind);
        found.extend(groups.map(|group| findings::of_waits(owner, group)));
    }
    for member in &survey.members {
        let Some(Finding { level, text }) = findings::of_member(survey, member) else { continue };
        let is_cut_off =
            owner.is_some_and(|owner| member.cannot_reach.iter().any(|fault| fault.id == owner.id));
        if Some(member) == owner || (owner.is_none() && is_host(member)) {
            found.push(Finding { level, text });
        } else if is_cut_off && member.status == "aside" {
            found.push(warning(format!("calls from there fail, because {text}")));
        } else if is_host(member) && matches!(&*member.status, "up" | "not_ready") && level == Level::Problem
        {
            found.push(problem(format!("a new activation has to wait, because {text}")));
        }
    }
    found.sort_by_key(|finding| finding.level);
    (owner, found)
}
