//! The signals that ask a process to end.

use crate::Error;

/// Starts listening for SIGTERM and Ctrl-C, and returns a future that ends at the first of them.
///
/// For an application that has more to do than [`Cluster::leave_on_signal`](crate::Cluster::leave_on_signal), such as closing its
/// own server first. From this call on, neither signal ends the process by itself.
///
/// # Errors
/// If the system refuses the signal handlers.
pub fn shutdown_signal() -> Result<impl Future<Output = ()> + Send + 'static, Error> {
    let refused = |error: std::io::Error| Error::config(format!("cannot listen for signals: {error}"));
    #[cfg(unix)]
    let [first, second] = {
        use tokio::signal::unix::{SignalKind, signal};
        [SignalKind::terminate(), SignalKind::interrupt()].map(signal)
    };
    #[cfg(windows)]
    let (first, second) = (tokio::signal::windows::ctrl_shutdown(), tokio::signal::windows::ctrl_c());
    let (mut first, mut second) = (first.map_err(refused)?, second.map_err(refused)?);
    Ok(async move {
        tokio::select! {
            _ = first.recv() => {}
            _ = second.recv() => {}
        }
    })
}
