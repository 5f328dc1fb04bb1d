//! Runs a member in a pod of the stand-in.

use std::sync::Arc;

use super::Builder;
use crate::{
    local::{NAMESPACE, Pod, Process},
    provider::Provider,
};

impl Builder {
    /// Runs the member in a pod of the [stand-in](crate::local), in place of real Kubernetes. Its
    /// mesh then opens no socket, and its id is the same in every run.
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn local(mut self, pod: &Pod) -> Self {
        self.local = Some(pod.clone());
        self.client(pod.client())
            .pod_name(pod.name())
            .namespace(NAMESPACE)
            .with(|it| it.id = Some(pod.next_id()))
    }
}

/// Stops the member with no leave if its process is killed, and lets the killer wait for that.
pub(super) fn within(
    process: Option<Process>,
    provider: Arc<Provider>,
    accompany: impl Future<Output = ()>,
) -> impl Future<Output = ()> {
    let alive = process.as_ref().map(|process| process.members.token());
    async move {
        let kill = async {
            if let Some(process) = process {
                process.dead.cancelled().await;
                provider.supervisor.stop().await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = kill => {}
            () = accompany => drop(alive),
        }
    }
}

#[cfg(feature = "cluster")]
pub(super) use plug::network;

#[cfg(feature = "cluster")]
mod plug {
    use std::io;

    use futures::{FutureExt, future::BoxFuture};

    use crate::{
        Address,
        local::{Pod, network::Plug},
        mesh::{Network, Socket},
    };

    pub fn network(pod: &Pod, port: u16) -> Box<dyn Network> {
        Box::new(Plug::listen(pod, port))
    }

    impl Network for Plug {
        fn accept(&self) -> BoxFuture<'_, io::Result<Socket>> {
            async { Ok(Box::new(self.accept().await) as Socket) }.boxed()
        }

        fn dial<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Socket>> {
            async move {
                let Address::Ip(address) = address else {
                    return Err(io::Error::other("the stand-in has no DNS"));
                };
                Ok(Box::new(self.dial(*address).await?) as Socket)
            }
            .boxed()
        }

        fn joins_processes(&self) -> bool {
            false
        }
    }
}
