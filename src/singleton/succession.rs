//! Decides what becomes of a singleton's waiting casts when a term ends. It reads no clock and does no I/O, so the
//! simulation runs it too.

use std::time::Duration;

/// How long a new holder waits for its peers' casts. A silent link is cut sooner.
pub(crate) const COLLECTION_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether a term lies between this member's term with `last_token` and the term with `token`. That term may have
/// handled later casts, so this member has to give up the casts that it still has.
pub(crate) fn has_missed_term(last_token: u64, token: u64) -> bool {
    token != last_token.saturating_add(1)
}

/// Whether the term with `token` takes a cast from a peer that has had `last_term`. A peer may still be forwarding to an
/// earlier term of this member, and not know yet that it has missed a term.
pub(crate) fn takes_forwarded(token: u64, last_term: Option<u64>) -> bool {
    last_term.is_some_and(|last_token| !has_missed_term(last_token, token))
}
