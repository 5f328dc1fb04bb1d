//! Runs a member in a pod of the stand-in.

use super::Builder;
use crate::local::{NAMESPACE, Pod};

impl Builder {
    /// Runs the member in a pod of the [stand-in](crate::local), in place of real Kubernetes. The member's mesh
    /// then opens no socket, and the member's id is the same in every run.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn local(mut self, pod: &Pod) -> Self {
        self.0.local = Some(pod.clone());
        self.client(pod.client())
            .pod_name(pod.name())
            .namespace(NAMESPACE)
            .with(|it| it.settings.id = Some(pod.next_id()))
    }
}
