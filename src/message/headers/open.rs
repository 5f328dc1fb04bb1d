//! Decides which headers a hook's calls carry when the application has chosen none.
//!
//! A request is *open* from `into_parts` until its `Reply` is sent or dropped. A hook's call can be meant for any
//! request that the hook has opened or answered, and for any other request that was open at that time. So the call
//! carries headers only if all of these requests have the same headers.

use std::{cell::RefCell, mem};

use super::{Headers, TRACE_CONTEXT};

tokio::task_local! {
    static HOOK: RefCell<HookRequests>;
}

/// The requests that one actor has open.
#[derive(Default)]
pub(crate) struct OpenRequests {
    count: usize,
    /// The headers that all requests have agreed on since the last time that no request was open.
    agreed: Agreed,
}

/// The headers that several requests agree on.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Agreed {
    Same(Headers),
    #[default]
    Different,
}

/// What the requests that one hook has dealt with agree on. A field is `None` until there is such a request.
#[derive(Default)]
struct HookRequests {
    /// The requests that the hook has opened.
    opened: Option<Agreed>,
    /// The requests that were open whenever the hook opened or answered a request.
    seen: Option<Agreed>,
}

impl Agreed {
    /// Requests that differ only in their traces agree on the rest.
    fn and(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Same(one), Self::Same(other)) if one == other => self.clone(),
            (Self::Same(one), Self::Same(other)) if untraced(one).eq(untraced(other)) => {
                Self::Same(one.without_trace())
            }
            _ => Self::Different,
        }
    }
}

fn untraced(headers: &Headers) -> impl Iterator<Item = (&str, &str)> {
    headers.iter().filter(|(name, _)| !TRACE_CONTEXT.contains(name))
}

impl OpenRequests {
    /// Returns what the open requests agree on, now that one more is open.
    pub fn open(&mut self, headers: &Headers) -> Agreed {
        let new = Agreed::Same(headers.clone());
        self.agreed = if self.count == 0 { new } else { self.agreed.and(&new) };
        self.count += 1;
        self.agreed.clone()
    }

    /// Returns what the open requests agreed on while the closed request was among them.
    pub fn close(&mut self) -> Agreed {
        self.count -= 1;
        if self.count == 0 { mem::take(&mut self.agreed) } else { self.agreed.clone() }
    }
}

/// Runs one of an actor's hooks, which begins with no request opened.
pub(crate) fn in_hook<F: Future>(hook: F) -> impl Future<Output = F::Output> {
    HOOK.scope(RefCell::default(), hook)
}

/// The running hook has opened a request with these `headers`. `open` is what [`OpenRequests::open`] has returned.
pub(crate) fn note_opened(headers: &Headers, open: Agreed) {
    let _ = HOOK.try_with(|hook| {
        let hook = &mut *hook.borrow_mut();
        narrow(&mut hook.opened, Agreed::Same(headers.clone()));
        narrow(&mut hook.seen, open);
    });
}

/// A reply was sent or dropped, perhaps by a hook. `open` is what [`OpenRequests::close`] has returned.
pub(crate) fn note_closed(open: Agreed) {
    let _ = HOOK.try_with(|hook| narrow(&mut hook.borrow_mut().seen, open));
}

fn narrow(agreed: &mut Option<Agreed>, further: Agreed) {
    *agreed = Some(match agreed {
        Some(earlier) => earlier.and(&further),
        None => further,
    });
}

/// What the requests that the running hook has opened agree on.
pub(crate) fn of_hook() -> Agreed {
    read(|hook| hook.opened.clone())
}

/// What all the requests agree on that a call from the running hook can be meant for. A hook that has opened no
/// request passes on no headers.
pub(crate) fn for_call() -> Agreed {
    read(|hook| hook.seen.clone().filter(|_| hook.opened.is_some()))
}

fn read(part: fn(&HookRequests) -> Option<Agreed>) -> Agreed {
    HOOK.try_with(|hook| part(&hook.borrow())).ok().flatten().unwrap_or(Agreed::Same(Headers::default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn open_requests_agree_on_all_but_their_traces_or_on_nothing() {
        let acme = Headers::default().with("tenant", "acme");
        let traced = |trace: &str| acme.clone().with("traceparent", trace);
        let mut requests = OpenRequests::default();
        assert_eq!(requests.open(&traced("1")), Agreed::Same(traced("1")));
        assert_eq!(requests.open(&traced("2")), Agreed::Same(acme.clone()));
        assert_eq!(requests.open(&Headers::default()), Agreed::Different);
        assert_eq!(requests.open(&acme), Agreed::Different);
        assert!((0..4).all(|_| requests.close() == Agreed::Different));
        assert_eq!(requests.open(&acme), Agreed::Same(acme));
    }
}
