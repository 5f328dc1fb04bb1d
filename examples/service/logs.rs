//! Logs go to standard error.

use std::io::{self, IsTerminal};

use tracing::Subscriber;
use tracing_subscriber::{EnvFilter, Layer, fmt, registry::LookupSpan};

/// `default` is the filter that applies when RUST_LOG is not set.
pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(default: &str) -> impl Layer<S> + use<S> {
    let filter: EnvFilter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(default));
    fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal()).with_filter(filter)
}
