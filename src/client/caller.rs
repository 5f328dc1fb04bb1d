//! The state that all calls from one member share.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use super::{admission::Admission, balancer::Outstanding, numbers::Numbers};
use crate::{
    host::{MemberContext, Router},
    membership::MemberKey,
};

pub(crate) struct Caller {
    pub(super) member: Arc<MemberContext>,
    /// Takes the calls whose target is on this member.
    pub(super) router: Arc<Router>,
    /// After a link is lost, calls wait this long for the link to come back or for their entity to move.
    pub(super) link_wait: Duration,
    pub(super) admission: Admission,
    pub(super) outstanding: Outstanding,
    /// Numbers the calls within this member.
    pub(super) local_calls: AtomicU64,
    pub(super) numbers: Numbers,
}

impl Caller {
    pub fn new(member: Arc<MemberContext>, router: Arc<Router>, link_wait: Duration) -> Self {
        Self {
            // Members of two stand-ins can have the same id, and the same store.
            numbers: Numbers::new(MemberKey::of(&member.me).0 ^ fastrand::u64(..)),
            member,
            router,
            link_wait,
            admission: Admission::default(),
            outstanding: Outstanding::default(),
            local_calls: AtomicU64::new(0),
        }
    }

    /// Lets this member's own calls finish, and refuses new calls.
    pub async fn finish_calls(&self) {
        self.admission.close().await;
    }
}
