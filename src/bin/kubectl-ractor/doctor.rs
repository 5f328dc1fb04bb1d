//! The `doctor` command.

use std::{collections::BTreeSet, process::ExitCode};

use k8s_openapi::api::authorization::v1::{
    LocalSubjectAccessReview, ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, PostParams},
};

use crate::{
    Result, Scope,
    findings::{self, Finding, problem},
    output::print_line,
    scope::{LABEL, given},
    survey::Survey,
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
    let mut findings: Vec<Finding> = Vec::new();
    let mut notes: Vec<String> = Vec::new();
    let mut accounts: BTreeSet<Account> = BTreeSet::new();
    let mut labelled: usize = 0;
    scope
        .each_pod(|cluster, pod| {
            if cluster.is_empty() {
                findings.push(problem(format!(
                    "pod {} is no member: its label {LABEL} is empty",
                    pod.name_any()
                )));
            }
            labelled += 1;
            // A server without the ServiceAccount admission controller leaves this field empty. Members on such a
            // server use other credentials.
            let account = pod.spec.as_ref().and_then(|spec| given(spec.service_account_name.clone()));
            accounts.extend(pod.namespace().zip(account));
        })
        .await?;
    let named = given(flags.service_account);
    if let Some(account) = &named {
        accounts = [(scope.namespaces[0].clone(), account.clone())].into();
    } else if labelled == 0 {
        findings.push(problem(format!(
            "no pod is labelled for the cluster. {} A member that lacks a permission never writes its label: read its \
             log, or run this again with --service-account NAME",
            scope.none_found().await?
        )));
    }

    for observed in scope.observe().await? {
        let survey = Survey::with_singletons(scope, &observed).await?;
        let found = findings::all(&survey);
        let up = survey.count_up();
        let name = if scope.all_namespaces {
            format!("{}/{}", survey.namespace, survey.cluster)
        } else {
            survey.cluster
        };
        let mark = if survey.members.is_empty() || findings::has_problem(&found) { "" } else { "ok" };
        notes.push(format!("{mark:8} cluster {name}: {} members, {up} up", survey.members.len()));
        notes
            .extend(survey.singletons_unknown.map(|why| format!("skipped  the singletons of {name}: {why}")));
        let place = if scope.all_namespaces { format!("in {name}, ") } else { String::new() };
        findings.extend(
            found.into_iter().map(|finding| Finding { text: format!("{place}{}", finding.text), ..finding }),
        );
    }
    for account in &accounts {
        match missing_rules(scope, account, flags.singletons).await {
            Ok(missing) if missing.is_empty() => {
                notes.push(format!(
                    "ok       service account {}/{} has every permission that it needs",
                    account.0, account.1
                ));
            }
            Ok(missing) => findings.extend(missing.into_iter().map(problem)),
            Err(error) if named.is_some() => return Err(error),
            // Not every user may ask about an account's permissions, and that is not a problem of the cluster.
            Err(error) => {
                notes.push(format!("skipped  the permissions of {}/{}: {error}", account.0, account.1))
            }
        }
    }

    findings.sort_by_key(|finding| finding.level);
    let printed = notes
        .into_iter()
        .chain(findings.iter().map(ToString::to_string))
        .try_for_each(|line| print_line(&line));
    // A problem decides the exit code even if printing failed because nobody reads the output.
    if findings::has_problem(&findings) {
        Ok(ExitCode::FAILURE)
    } else {
        Ok(printed.map(|()| ExitCode::SUCCESS)?)
    }
}

async fn missing_rules(scope: &Scope, (home, name): &Account, singletons: bool) -> Result<Vec<String>> {
    let mut rules: BTreeSet<(&str, &str, &str, &str)> =
        ["get", "patch"].map(|verb| (&**home, "", "pods", verb)).into();
    let namespaces = if scope.all_namespaces { std::slice::from_ref(home) } else { &scope.namespaces };
    for namespace in namespaces {
        rules.extend(["list", "watch"].map(|verb| (&**namespace, "", "pods", verb)));
    }
    if singletons {
        let verbs = ["get", "list", "watch", "create", "patch"];
        rules.extend(verbs.map(|verb| (&*namespaces[0], "coordination.k8s.io", "leases", verb)));
    }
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
        if !is_allowed(scope, namespace, spec).await? {
            missing.push(format!(
                "service account {home}/{name} cannot {verb} {resource} in namespace {namespace}. Add this rule to its \
                 Role: {{apiGroups: [\"{group}\"], resources: [\"{resource}\"], verbs: [\"{verb}\"]}}"
            ));
        }
    }
    Ok(missing)
}

/// Asks the API server whether `spec` is allowed. A namespace's administrator may ask only in that namespace, and
/// other users may have only the right to ask cluster-wide. So this function tries both ways.
async fn is_allowed(scope: &Scope, namespace: &str, spec: SubjectAccessReviewSpec) -> Result<bool> {
    let client = &scope.client;
    let params = PostParams::default();
    let metadata = ObjectMeta { namespace: Some(namespace.into()), ..ObjectMeta::default() };
    let local =
        LocalSubjectAccessReview { metadata, spec: spec.clone(), ..LocalSubjectAccessReview::default() };
    let status = match scope
        .request(
            "create localsubjectaccessreviews",
            Api::namespaced(client.clone(), namespace).create(&params, &local),
        )
        .await
    {
        Ok(answer) => answer.status,
        Err(first) => {
            let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
            scope
                .request("", Api::all(client.clone()).create(&params, &review))
                .await
                .map_err(|_| first)?
                .status
        }
    };
    Ok(status.is_some_and(|status| status.allowed))
}
