//! Describes one request by its verb and its object, so that every error can say what failed and what to do.

use std::{fmt, time::Duration};

use super::{
    admission::Admission,
    decode::{Decode, Status},
    identity::HOW_TO_SET,
};
use crate::{Error, ErrorKind, error::Answer, text::Escaped};

/// A kind of Kubernetes object, cut down to the fields that we read.
pub(crate) trait Object: Decode + Send {
    /// Empty for the core group.
    const GROUP: &str;
    const RESOURCE: &str;

    fn name(&self) -> &str;

    fn version(&self) -> &str;
}

#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub verb: &'static str,
    pub resource: &'static str,
    group: &'static str,
    namespace: &'a str,
    name: Option<&'a str>,
}

impl<'a> Call<'a> {
    pub fn new<T: Object>(verb: &'static str, namespace: &'a str, name: Option<&'a str>) -> Self {
        Self { verb, resource: T::RESOURCE, group: T::GROUP, namespace, name }
    }

    pub fn path(&self) -> String {
        let Self { resource, namespace, .. } = self;
        let root = if self.group.is_empty() { "/api".into() } else { format!("/apis/{}", self.group) };
        match self.name.filter(|_| self.verb != "create") {
            Some(name) => format!("{root}/v1/namespaces/{namespace}/{resource}/{name}"),
            None => format!("{root}/v1/namespaces/{namespace}/{resource}"),
        }
    }

    /// The error for a request that got no usable answer.
    pub fn failed(&self, cause: impl fmt::Display) -> Error {
        let advice = "Check that the API server is up, and that no network policy or proxy is in the way";
        Error::new(
            ErrorKind::Unavailable,
            format!("cannot {self}: {}. {advice}", Escaped(&cause.to_string())),
        )
    }

    pub fn silent(&self, waited: Duration) -> Error {
        self.failed(format_args!("the connection timed out after {waited:.1?}"))
    }

    pub fn cache_is_ahead(&self) -> Error {
        let cause =
            "the API server's cache is ahead of etcd. Restart every API server after a restore of etcd";
        let mut error = Error::new(ErrorKind::Unavailable, format!("cannot {self}: {cause}"));
        error.answer = Some(Answer { status: 200, ..Answer::default() });
        error
    }

    /// The error for a request that the server rejected with `status`. The body is a `Status` object or, for a 429,
    /// plain text.
    pub fn rejected(&self, status: u16, body: &[u8], retry_after: Option<Duration>) -> Error {
        let parsed = Status::of(body);
        let text = String::from_utf8_lossy(body);
        let said = if parsed.message.is_empty() { text.trim() } else { &parsed.message };
        let named = parsed.details.and_then(|details| details.name);
        let absent = status == 404 && self.name.is_some() && named.as_deref() == self.name;
        let admission: Option<Admission<'_>> = Admission::of(said);
        let kind = match status {
            _ if admission.is_some_and(Admission::is_denial) => ErrorKind::Refused,
            408..=410 | 429 => ErrorKind::Unavailable,
            400..500 => ErrorKind::Refused,
            _ => ErrorKind::Unavailable,
        };
        let advice = admission.map_or_else(|| self.advice(status), Admission::advice);
        let message = format!("cannot {self}: the API server answered {status}: {}. {advice}", Escaped(said));
        let mut error = Error::new(kind, message);
        error.answer = Some(Answer { status, retry_after, absent });
        error
    }

    fn advice(&self, status: u16) -> String {
        let Self { verb, resource, group, namespace, .. } = self;
        match status {
            401 => "Check the service account's token; a pod's token ends with the pod".into(),
            403 => format!(
                "Add this RBAC rule to a Role in namespace \"{namespace}\" that is bound to the pod's service \
                 account: {{apiGroups: [\"{group}\"], resources: [\"{resource}\"], verbs: [\"{verb}\"]}}"
            ),
            404 if group.is_empty() && self.name.is_some() => HOW_TO_SET.into(),
            404 => format!("Check that the namespace exists, and that the server has {}", self.path()),
            409 => "Something else keeps changing the object".into(),
            422 => "Check that the object's annotations total less than 256 KiB".into(),
            429 => "The API server is shedding load: check its priority and fairness settings".into(),
            400..=407 | 411..500 => "The server, or a proxy before it, refuses the request as it is".into(),
            _ => "Check the health of the API server".into(),
        }
    }
}

impl fmt::Display for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        if !self.group.is_empty() {
            write!(f, ".{}", self.group)?;
        }
        if let Some(name) = self.name {
            write!(f, " \"{name}\"")?;
        }
        write!(f, " in namespace \"{}\"", self.namespace)
    }
}

/// The text of an error together with its sources, because hyper and rustls put the real cause in a source.
pub(super) fn chain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |source| source.source()).map(ToString::to_string) {
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    text
}

#[cfg(test)]
mod tests;
