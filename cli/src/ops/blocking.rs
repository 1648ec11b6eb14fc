//! The bridge from the CLI's plain code to the registry's async code.

use std::sync::OnceLock;

use kpm_format::{Error, Result};
use tokio::runtime::{Builder, Runtime};

/// These hash and write downloads. More would outrun any network.
const MOST_THREADS: usize = 8;

/// Runs a future to its end. The runtime starts on first use, so other commands never pay for it.
pub(crate) fn block_on<T, E: Into<Error>>(future: impl Future<Output = Result<T, E>>) -> Result<T> {
    static RUNTIME: OnceLock<std::io::Result<Runtime>> = OnceLock::new();
    let start = || {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Builder::new_multi_thread().worker_threads(cores.min(MOST_THREADS)).enable_all().build()
    };
    match RUNTIME.get_or_init(start) {
        Ok(runtime) => runtime.block_on(future).map_err(Into::into),
        Err(error) => Err(Error::new(format!("cannot start networking: {error}"))),
    }
}

/// The same, for a caller that tells a registry's errors apart.
pub(crate) fn wait<T>(
    future: impl Future<Output = Result<T, kpm_registry::RegistryError>>,
) -> Result<T, kpm_registry::RegistryError> {
    block_on(async { Ok::<_, Error>(future.await) }).map_err(std::io::Error::other)?
}
