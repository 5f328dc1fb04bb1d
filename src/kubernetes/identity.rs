//! Finds out which pod this process runs in.

use crate::{
    Error,
    text::{Escaped, is_dns_name, setting},
};

pub(super) const HOW_TO_SET: &str = "Set POD_NAME and POD_NAMESPACE from the downward API, as in \
    `env: [{name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]`. Without POD_NAME the \
    host name is used, which with hostNetwork is the node's";

pub(crate) fn variable(name: &str) -> Option<String> {
    setting(&std::env::var_os(name)?.to_string_lossy())
}

pub(crate) fn pod_name(given: Option<String>) -> Result<String, Error> {
    let name = given
        .or_else(|| variable("POD_NAME"))
        .or_else(|| variable("HOSTNAME"))
        .or_else(|| setting(&std::fs::read_to_string("/proc/sys/kernel/hostname").ok()?))
        .ok_or_else(|| Error::config(format!("the name of this pod is unknown. {HOW_TO_SET}")))?;
    checked("pod", name)
}

pub(crate) fn namespace(given: Option<String>, of_client: &str) -> Result<String, Error> {
    let name = given.or_else(|| variable("POD_NAMESPACE")).or_else(|| setting(of_client));
    checked("namespace", name.unwrap_or_else(|| "default".into()))
}

/// Checks the name of a pod or a namespace. Names become parts of URLs, so an invalid name is refused before a
/// request is made.
pub(crate) fn checked(what: &str, name: String) -> Result<String, Error> {
    if is_dns_name(&name) {
        return Ok(name);
    }
    Err(Error::config(format!(
        "\"{}\" cannot be the name of a {what}: use letters, digits, '-' and '.'. It comes from the \
         builder, or else from POD_NAME or POD_NAMESPACE",
        Escaped(&name)
    )))
}
