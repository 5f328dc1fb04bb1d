//! The signals that ask a process to end.

use std::{
    future::{pending, ready},
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{Error, ErrorKind};

/// How long a join may continue after a signal. The delay lets an application with its own signal handler act
/// first.
const LAST_CHANCE: Duration = Duration::from_secs(2);

/// The listener that a join has installed, kept until the application calls `shutdown_signal`. It is a static
/// because signals belong to the whole process.
static EARLY: Mutex<Option<Shared<BoxFuture<'static, ()>>>> = Mutex::new(None);

/// Starts listening for SIGTERM and Ctrl-C, and returns a future that ends when either signal comes.
///
/// Use this function instead of [`Cluster::leave_on_signal`](crate::Cluster::leave_on_signal) if the application
/// has more to do, such as closing its own server first. From this call on, neither signal ends the process by
/// itself.
///
/// # Errors
/// If the system refuses the signal handlers.
pub fn shutdown_signal() -> Result<impl Future<Output = ()> + Send + 'static, Error> {
    let signal = listen()?;
    let has_come = EARLY.lock().take().is_some_and(|early| early.now_or_never().is_some());
    Ok(if has_come { ready(()).boxed() } else { signal.boxed() })
}

/// Fails a join a moment after a signal, and keeps the signal for [`shutdown_signal`].
///
/// Only PID 1 needs this, because the kernel drops a signal to PID 1 that has no handler. A signal ends any other
/// process by default, and installing a handler would turn that default off.
pub(super) async fn interruption() -> Error {
    let early = (std::process::id() == 1).then(listen).and_then(Result::ok);
    let Some(early) = early else { return pending().await };
    let early = EARLY.lock().get_or_insert_with(|| early.boxed().shared()).clone();
    early.await;
    sleep(LAST_CHANCE).await;
    Error::new(ErrorKind::Stopped, "a signal asked the process to end while it was joining")
}

fn listen() -> Result<impl Future<Output = ()> + Send + 'static, Error> {
    let refused = |error: std::io::Error| Error::config(format!("cannot listen for signals: {error}"));
    #[cfg(unix)]
    let [first, second] = {
        use tokio::signal::unix::{SignalKind, signal};
        [SignalKind::terminate(), SignalKind::interrupt()].map(signal)
    };
    #[cfg(windows)]
    let first = tokio::signal::windows::ctrl_shutdown();
    #[cfg(windows)]
    let second = tokio::signal::windows::ctrl_c();
    let mut first = first.map_err(refused)?;
    let mut second = second.map_err(refused)?;
    Ok(async move {
        tokio::select! {
            _ = first.recv() => {}
            _ = second.recv() => {}
        }
    })
}
