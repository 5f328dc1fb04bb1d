//! The `doctor` command.

use std::{collections::BTreeSet, process::ExitCode};

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{Api, ResourceExt, api::PostParams};
use ractor_kube::Status;

use crate::{
    Result, Scope,
    output::print_line,
    scope::{LABEL, given, request},
};

#[derive(clap::Args)]
pub struct Flags {
    /// The service account to check; by default, those of the labelled pods
    #[arg(long)]
    service_account: Option<String>,
    /// Also require the permissions that singletons need
    #[arg(long)]
    singletons: bool,
}

/// A service account's namespace and name.
type Account = (String, String);

pub async fn run(scope: &Scope, flags: Flags) -> Result<ExitCode> {
    let (mut findings, mut notes): (Vec<String>, Vec<String>) = Default::default();
    let (mut accounts, mut labelled): (BTreeSet<Account>, usize) = Default::default();
    scope
        .each_pod(|cluster, pod| {
            if cluster.is_empty() {
                findings.push(format!("pod {} is no member: its label {LABEL} is empty", pod.name_any()));
            }
            labelled += 1;
            // A server with no admission of service accounts leaves this empty, and its members use other credentials.
            let account = pod.spec.as_ref().and_then(|spec| given(spec.service_account_name.clone()));
            accounts.extend(pod.namespace().zip(account));
        })
        .await?;
    let named = given(flags.service_account);
    if let Some(account) = &named {
        accounts = [(scope.namespaces[0].clone(), account.clone())].into();
    } else if labelled == 0 {
        findings.push(format!(
            "no pod in namespace {} is labelled for the cluster. A member that lacks a permission never writes its \
             label: read its log, or run this again with --service-account NAME",
            scope.namespaces[0]
        ));
    }

    for cluster in scope.observe().await? {
        let topology = cluster.topology();
        let up = topology.members().filter(|member| member.status() == Status::Up).count();
        notes.push(format!("ok       cluster {}: {} members, {up} up", cluster.name(), topology.len()));
        findings.extend(cluster.non_members().iter().map(ToString::to_string));
    }
    for account in &accounts {
        match missing_rules(scope, account, flags.singletons).await {
            Ok(missing) if missing.is_empty() => {
                notes.push(format!(
                    "ok       service account {}/{} has every permission that it needs",
                    account.0, account.1
                ));
            }
            Ok(missing) => findings.extend(missing),
            Err(error) if named.is_some() => return Err(error),
            // Not every user may ask, and that is no fault of the cluster's.
            Err(error) => {
                notes.push(format!("skipped  the permissions of {}/{}: {error}", account.0, account.1))
            }
        }
    }

    let lines = notes.into_iter();
    let printed = lines
        .chain(findings.iter().map(|it| format!("problem  {it}")))
        .try_for_each(|line| print_line(&line));
    // A finding decides the exit code even if nobody reads it.
    if findings.is_empty() { Ok(printed.map(|()| ExitCode::SUCCESS)?) } else { Ok(ExitCode::FAILURE) }
}

async fn missing_rules(scope: &Scope, (home, name): &Account, singletons: bool) -> Result<Vec<String>> {
    let mut rules: BTreeSet<(&str, &str, &str, &str)> =
        ["get", "patch"].map(|verb| (&**home, "", "pods", verb)).into();
    for namespace in &scope.namespaces {
        rules.extend(["list", "watch"].map(|verb| (&**namespace, "", "pods", verb)));
    }
    if singletons {
        let verbs = ["get", "list", "watch", "create", "patch"];
        rules.extend(verbs.map(|verb| (&*scope.namespaces[0], "coordination.k8s.io", "leases", verb)));
    }
    let reviews: Api<SubjectAccessReview> = Api::all(scope.client.clone());
    let groups =
        ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{home}")]
            .map(String::from);
    let mut missing: Vec<String> = Vec::new();
    for (namespace, group, resource, verb) in rules {
        let spec = SubjectAccessReviewSpec {
            user: Some(format!("system:serviceaccount:{home}:{name}")),
            groups: Some(groups.to_vec()),
            resource_attributes: Some(ResourceAttributes {
                namespace: Some(namespace.into()),
                group: Some(group.into()),
                resource: Some(resource.into()),
                verb: Some(verb.into()),
                ..ResourceAttributes::default()
            }),
            ..SubjectAccessReviewSpec::default()
        };
        let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        let answer =
            request("create subjectaccessreviews", reviews.create(&PostParams::default(), &review)).await?;
        if !answer.status.is_some_and(|status| status.allowed) {
            missing.push(format!(
                "service account {home}/{name} cannot {verb} {resource} in namespace {namespace}. Add this rule to its \
                 Role: {{apiGroups: [\"{group}\"], resources: [\"{resource}\"], verbs: [\"{verb}\"]}}"
            ));
        }
    }
    Ok(missing)
}
