//! The hash that stands for an identity in a record. `kubectl-ractor` compiles this file too.

use aws_lc_rs::digest::{Context, SHA256};

/// An identity can be personal data, so a record never has its text. The hash is SHA-256, because the hash of
/// placement can be inverted for short texts. The member's id is part of the input, so that a table of guesses
/// serves for only one process.
pub(crate) fn identity_hash(member_id: &str, kind: &str, identity: &str) -> String {
    let mut context = Context::new(&SHA256);
    for part in [member_id, kind, identity] {
        context.update(&(part.len() as u64).to_be_bytes());
        context.update(part.as_bytes());
    }
    context.finish().as_ref()[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
