//! The thread on which a member's proxies run. It starts with the first proxy.
//!
//! A cast only adds to the proxy's unbounded mailbox. On the application's runtime, a loop that casts and never
//! awaits would keep the proxy from running, and every message of the loop would pile up there.

use std::io;

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::sync::CancellationToken;

use super::proxy::Parent;
use crate::runtime::Shutdown;

type Task = BoxFuture<'static, ()>;

pub(super) struct ProxyThread {
    shutdown: Shutdown,
    /// Takes one task for each remote actor. The thread ends when this is dropped, or when the member stops.
    tasks: Mutex<Option<UnboundedSender<Task>>>,
    pub parent: Parent,
}

impl ProxyThread {
    pub fn new(shutdown: Shutdown) -> Self {
        Self { shutdown, tasks: Mutex::default(), parent: Parent::default() }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.tasks.lock();
        if tasks.as_ref().is_none_or(UnboundedSender::is_closed) && !self.shutdown.stopped.is_cancelled() {
            *tasks = self.start().inspect_err(report).ok();
        }
        if let Some(tasks) = &*tasks {
            let _ = tasks.send(task.boxed());
        }
    }

    fn start(&self) -> io::Result<UnboundedSender<Task>> {
        let (sender, tasks) = unbounded_channel::<Task>();
        let stopped: CancellationToken = self.shutdown.stopped.clone();
        // A leave waits for this token, so no proxy is in a group once the leave is over.
        let running = self.shutdown.tasks.token();
        std::thread::Builder::new().name("remote-actors".into()).spawn(move || {
            let _ = run(tasks, &stopped).inspect_err(report);
            drop(running);
        })?;
        Ok(sender)
    }
}

fn run(mut tasks: UnboundedReceiver<Task>, stopped: &CancellationToken) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    runtime.block_on(stopped.run_until_cancelled(async {
        while let Some(task) = tasks.recv().await {
            tokio::spawn(task);
        }
    }));
    Ok(())
}

fn report(error: &io::Error) {
    tracing::error!(%error, "cannot start the thread for remote actors, so a peer's actor is missing from its groups");
}
