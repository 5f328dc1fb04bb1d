//! What is particular to entities: an entity runs only on the member that owns its identity.
//!
//! - A *catalog* holds the identities of one kind that this member has. Its *table* makes the decisions.
//! - A *permit* comes from the ownership layer, and says which identities this member may run.

mod broadcast;
mod catalog;
mod census;
mod identity;
mod kept;
mod pacing;
mod salt;
pub(crate) mod successor;
pub(crate) mod table;

pub(crate) use catalog::Catalog;
pub(crate) use census::Census;
