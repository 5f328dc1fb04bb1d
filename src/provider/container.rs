//! Finds out which container this process runs in. Peers take that container's exit as the member's death.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use crate::{
    Error,
    membership::{Pod, Record, pod::Container},
    text::Escaped,
};

/// How much later than the member its own container may seem to have started. The container runtime notes a start a
/// moment after the process is running.
const START_SLACK: SignedDuration = SignedDuration::from_secs(2);

/// The name of this process's container, if the kubelet has mounted the termination log of exactly one container of
/// this pod. The kubelet mounts that file from `<pod uid>/containers/<name>/<id>`.
fn mounted<'a>(mountinfo: &'a str, uid: &str) -> Option<&'a str> {
    let folder = format!("/{uid}/containers/");
    let roots = mountinfo.lines().filter_map(|line| line.split(' ').nth(3));
    let names: BTreeSet<&str> =
        roots.filter_map(|root| Some(root.split_once(&folder)?.1.split_once('/')?.0)).collect();
    names.first().copied().filter(|_| names.len() == 1)
}

/// Sets the container in a new record. On entry, `record.container` is the name that the application gave, if any.
pub(super) fn identify(record: &mut Record, pod: &Pod, mountinfo: &str) -> Result<(), Error> {
    let given = record.container.as_deref();
    let mounted = mounted(mountinfo, &pod.uid);
    let assumed = pod.container(given).ok_or_else(|| {
        let names: Vec<&String> = pod.containers.iter().map(|container| &container.name).collect();
        let name = Escaped(&pod.name);
        let wanted = Escaped(given.unwrap_or_default());
        Error::config(format!("pod \"{name}\" has no container \"{wanted}\": name one of {names:?}"))
    })?;
    let found = mounted.and_then(|name| pod.container(Some(name)));
    let container = found.unwrap_or(assumed);
    if given.is_some_and(|given| given != container.name) {
        tracing::warn!(
            given,
            found = container.name,
            "`Builder::container` names another container than this one"
        );
    }
    // If the mounted name is not among the pod's containers, this process runs in an ephemeral container.
    record.container_guessed = found.is_none() && (mounted.is_some() || !pod.knows_container(record));
    if record.container_guessed {
        tracing::warn!(
            guess = container.name,
            "this member has to guess its container, so peers will be slow to notice a crash; set `Builder::container`"
        );
    }
    record.container = Some(container.name.clone());
    stamp(record, container);
    Ok(())
}

/// Sets the record's restart count, and moves `record.started` forward to the container's last start or exit if that
/// is later. Otherwise, if the node's clock has stepped back, the previous process's exit could look later than our
/// start.
fn stamp(record: &mut Record, container: &Container) {
    let known = [container.started, container.exit.and_then(|exit| exit.at)];
    record.started = known.into_iter().flatten().fold(record.started, Timestamp::max);
    record.restarts = Some(container.restarts);
}

/// Corrects a record that makes this live process look dead. Returns whether the record was changed.
///
/// That happens if the kubelet reports a restart only after the join, or if the guessed container is not our
/// container.
pub(super) fn mend(record: &mut Record, pod: &Pod) -> bool {
    let Some(named) = pod.container(record.container.as_deref()) else { return false };
    let is_disproved = named.has_exited_since(record.started);
    let container = match better_guess(record, pod, named) {
        Some(other) => other,
        None if named.started.is_some()
            && named.has_outlived(record)
            && (record.container_guessed || !is_disproved) =>
        {
            named
        }
        None => return false,
    };
    record.container = Some(container.name.clone());
    stamp(record, container);
    true
}

/// A better guess than `named` at our container, if the record's container is only a guess.
///
/// A container that is down cannot be our container, unless the kubelet is late to report its restart. So the guess
/// moves to another container at once. It moves back if a container that comes earlier in the pod turns out to have
/// started together with this process.
fn better_guess<'a>(record: &Record, pod: &'a Pod, named: &Container) -> Option<&'a Container> {
    let is_down = named.has_exited_since(record.started) || (!named.running && named.exit.is_some());
    let began_with_us = |container: &Container| {
        container.started.is_some_and(|began| began.duration_since(record.started) <= START_SLACK)
    };
    let mut possible = pod
        .lasting_containers()
        .filter(|container| container.running && !container.has_exited_since(record.started));
    let best = possible
        .clone()
        .find(|container| began_with_us(container))
        .or_else(|| possible.next().filter(|_| is_down))?;
    let precedes = pod
        .lasting_containers()
        .take_while(|container| container.name != named.name)
        .any(|container| container.name == best.name);
    (record.container_guessed && (is_down || precedes)).then_some(best)
}

#[cfg(test)]
mod tests;
