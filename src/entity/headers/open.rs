//! Decides which headers a hook's calls carry when the application has chosen none.
//!
//! A request is *open* from `into_parts` until its `Reply` is sent or dropped. A hook's call can be meant for any
//! request that the hook has opened, and for any other request that was open at that time. So the call carries
//! headers only if all of these requests have the same headers.

use std::cell::RefCell;

use super::{Headers, TRACE_CONTEXT};

tokio::task_local! {
    /// `None` until the running hook opens a request.
    static OPENED: RefCell<Option<Opened>>;
}

/// The requests that one actor has open.
#[derive(Default)]
pub(in crate::entity) struct OpenRequests {
    count: usize,
    /// What the requests have agreed on since none was open.
    agreed: Agreed,
}

/// The headers that several requests agree on.
#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::entity) enum Agreed {
    Same(Headers),
    #[default]
    Different,
}

/// What the requests that one hook has opened agree on.
struct Opened {
    among_themselves: Agreed,
    with_other_open_requests: Agreed,
}

impl Agreed {
    /// Requests that differ only in their traces agree on the rest.
    fn and(&self, other: &Self) -> Self {
        match (self, other) {
            (Self::Same(one), Self::Same(other)) if one == other => self.clone(),
            (Self::Same(one), Self::Same(other)) if untraced(one).eq(untraced(other)) => {
                Self::Same(untraced(one).fold(Headers::default(), |all, (name, value)| all.with(name, value)))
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

    pub fn close(&mut self) {
        self.count -= 1;
        if self.count == 0 {
            *self = Self::default();
        }
    }
}

/// Runs one of an actor's hooks, which begins with no request opened.
pub(in crate::entity) fn in_hook<F: Future>(hook: F) -> impl Future<Output = F::Output> {
    OPENED.scope(RefCell::new(None), hook)
}

/// The running hook has opened a request with these `headers`. `open` is what [`OpenRequests::open`] has returned.
pub(in crate::entity) fn note_opened(headers: &Headers, open: Agreed) {
    let new = Agreed::Same(headers.clone());
    let _ = OPENED.try_with(|opened| {
        opened.replace_with(|earlier| match earlier {
            None => Some(Opened { among_themselves: new, with_other_open_requests: open }),
            Some(earlier) => Some(Opened {
                among_themselves: earlier.among_themselves.and(&new),
                with_other_open_requests: earlier.with_other_open_requests.and(&open),
            }),
        })
    });
}

/// What the requests that the running hook has opened agree on.
pub(super) fn of_hook() -> Agreed {
    read(|opened| &opened.among_themselves)
}

/// What all the requests agree on that a call from the running hook can be meant for.
pub(super) fn for_call() -> Agreed {
    read(|opened| &opened.with_other_open_requests)
}

fn read(part: fn(&Opened) -> &Agreed) -> Agreed {
    let agreed = OPENED.try_with(|opened| opened.borrow().as_ref().map(part).cloned());
    agreed.ok().flatten().unwrap_or(Agreed::Same(Headers::default()))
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
        (0..4).for_each(|_| requests.close());
        assert_eq!(requests.open(&acme), Agreed::Same(acme));
    }
}
