use kpm_registry::storage::Folder;
use kpm_registry::{Client, Location, RegistryError, server};
use serde_json::json;
use tokio::net::TcpListener;

use crate::error::{Context, Error, Result};
use crate::shell::Shell;

/// Serve a registry over HTTP, and print its URL
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The registry's folder
    location: Location,
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470")]
    listen: String,
    /// Let anyone who can connect read every package
    #[arg(long, required = true)]
    public: bool,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> Result<()> {
        let Location::Folder(path) = &self.location else {
            return Err(RegistryError::NotStorage(self.location.to_string()).into());
        };
        tokio::runtime::Runtime::new()?.block_on(async {
            let id = Client::new(self.location.storage()?).head(None).await?.roots().id();
            let listener = TcpListener::bind(&self.listen)
                .await
                .context(|| format!("cannot listen on {}", self.listen));
            let listener =
                listener.map_err(|error| error.with_hint("give `--listen` another HOST:PORT"))?;
            let address = listener.local_addr()?;
            let (url, stopped) = (format!("http://{address}"), stop_signal()?);
            shell.status("Serving", format!("{} as registry {id}", self.location));
            shell.report(&json!({ "url": url, "id": id }), || url.clone())?;
            Ok::<_, Error>(server::serve(listener, Folder::new(path.clone()), stopped).await?)
        })
    }
}

#[cfg(unix)]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn stop_signal() -> Result<impl Future<Output = ()>> {
    Ok(async { drop(tokio::signal::ctrl_c().await) })
}
