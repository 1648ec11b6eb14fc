//! The bridge from the CLI's plain code to the registry's async code.

use std::sync::OnceLock;

use tokio::runtime::{Builder, Runtime};

use crate::error::{Error, Result};

/// Runs a future to its end. The runtime starts on first use, so other commands never pay for it.
pub(crate) fn block_on<T, E: Into<Error>>(future: impl Future<Output = Result<T, E>>) -> Result<T> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    match RUNTIME.get_or_init(|| Builder::new_current_thread().enable_all().build()) {
        Ok(runtime) => runtime.block_on(future).map_err(Into::into),
        Err(error) => Err(Error::new(format!("cannot start networking: {error}"))),
    }
}
