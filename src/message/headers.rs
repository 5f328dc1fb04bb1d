//! Strings that travel with a message, and on through the calls that its handler makes.

pub(crate) mod open;

use std::{collections::BTreeMap, fmt, sync::Arc};

use self::open::Agreed;

/// The most bytes that all the headers of a message may take when encoded.
pub(crate) const SIZE_LIMIT: usize = 8 << 10;
/// W3C trace context.
pub(crate) const TRACE_CONTEXT: [&str; 2] = ["traceparent", "tracestate"];

tokio::task_local! {
    /// The headers of the enclosing `scope`.
    static CHOSEN: Headers;
}

/// Pairs of strings that travel with calls and casts, such as a tenant or a request's id. Cheap to clone.
///
/// A call takes the headers of the enclosing [`scope`](Self::scope). Outside any scope, a handler's call takes the
/// headers of the [`Request`](crate::Request) that the handler has opened, so headers pass through a chain of calls
/// with no further code. If the call could be meant for several requests whose headers differ, the call takes no
/// headers. In that case, choose the headers with [`Reply::headers`](crate::Reply::headers).
///
/// Names and values are kept exactly, with their case. A call with over 8 KiB of headers fails with
/// [`TooLarge`](crate::CallErrorKind::TooLarge).
///
/// ```
/// use ractor_kube::Headers;
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() {
/// let calls = async { assert_eq!(Headers::current().get("tenant"), Some("acme")) };
/// Headers::current().with("tenant", "acme").scope(calls).await;
/// # }
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers(Option<Arc<BTreeMap<String, String>>>);

impl Headers {
    /// The headers of the enclosing [`scope`](Self::scope), or else of the request that this handler has opened.
    ///
    /// The result is empty in a handler that has opened several requests with different headers, and in a spawned
    /// task.
    pub fn current() -> Self {
        match Self::chosen().unwrap_or_else(open::of_hook) {
            Agreed::Same(headers) => headers,
            Agreed::Different => Self::default(),
        }
    }

    /// The headers for a call that is made now.
    pub(crate) fn for_call() -> Agreed {
        Self::chosen().unwrap_or_else(open::for_call)
    }

    fn chosen() -> Option<Agreed> {
        CHOSEN.try_get().ok().map(Agreed::Same)
    }

    /// Adds a header, or replaces the header of that name.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        Arc::make_mut(self.0.get_or_insert_default()).insert(name.into(), value.into());
        self
    }

    /// The value of a header.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.as_ref()?.get(name).map(String::as_str)
    }

    /// Each name with its value, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|pairs| pairs.iter()).map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Runs `work` with exactly these headers on its calls and casts, whatever requests `work` opens.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        CHOSEN.scope(self, work)
    }

    pub(crate) fn without_trace(&self) -> Self {
        let kept = self.iter().filter(|(name, _)| !TRACE_CONTEXT.contains(name));
        kept.fold(Self::default(), |all, (name, value)| all.with(name, value))
    }

    /// The encoded length of the headers. It is 0 only if there are no headers.
    pub(crate) fn size(&self) -> usize {
        self.iter().map(|(name, value)| 8 + name.len() + value.len()).sum()
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
