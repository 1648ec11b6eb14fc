use std::net::TcpListener;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use kpm_author::keys;
use kpm_format::{Result, ResultExt};
use kpm_project::Context;
use kpm_registry::{Client, Location};
use kpm_server::{BasePath, Limits, Settings, Tls, Wheels};
use kpm_signing::{PrivateKey, Roots};
use serde_json::json;

use super::token::TokensFlag;
use crate::shell::Shell;

/// Serve a registry over HTTP, and print its URL
#[derive(clap::Args)]
#[command(after_help = "Example: kpm serve /srv/kernels --listen 0.0.0.0:8470")]
pub(crate) struct Args {
    /// The registry's folder or bucket
    location: Location,
    /// The address to listen on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470")]
    listen: String,
    /// Let anyone who can connect read every package; publishing still takes a token
    #[arg(long)]
    public: bool,
    #[command(flatten)]
    tokens: TokensFlag,
    /// Serve HTTPS, with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The path under which a proxy exposes the server, such as `/kernels`
    #[arg(long, value_name = "PATH")]
    base_path: Option<BasePath>,
    /// Requests a second for each token or address, with bursts of ten times as many
    #[arg(long, value_name = "N", default_value = "2000")]
    rate_limit: NonZeroU32,
    /// How many connections may be open at once; at the limit, addresses get equal shares
    #[arg(long, value_name = "N", default_value = "4096")]
    max_connections: NonZeroU32,
    /// How long to wait for a silent client, and for requests to end at shutdown
    #[arg(long, value_name = "SECONDS", default_value = "30")]
    timeout: NonZeroU32,
    /// The largest release that may be published, in megabytes as stored
    #[arg(long, value_name = "MB", default_value = "16000")]
    max_release_size: u32,
    /// The folder for the wheels that pip and uv ask for [default: in kpm's home]
    #[arg(long, value_name = "DIR")]
    wheels: Option<PathBuf>,
    /// How many megabytes of those to keep; one that was dropped is built again when needed
    #[arg(long, value_name = "MB", default_value = "20000")]
    max_wheels_size: u32,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        tokio::runtime::Runtime::new()?.block_on(self.serve(shell, cx))
    }

    async fn serve(self, shell: &Shell, cx: &Context) -> Result<()> {
        let storage = cx.storage(&self.location)?;
        let head = Client::new(storage.clone()).head(None).await?;
        let registry = head.roots().id();
        let index_key = usable_index_key(shell, cx, head.roots())?;
        if index_key.is_some() {
            storage.probe().await?;
        }
        let tls = match self.tls_cert.zip(self.tls_key) {
            Some((certificate, key)) => {
                let files = format!("`{}` and `{}`", certificate.display(), key.display());
                let tls = Tls::load(certificate, key).await;
                Some(tls.context(|| format!("cannot use {files} as a PEM certificate and key"))?)
            }
            None => None,
        };
        let tokens = self.tokens.open(cx, registry)?;
        if tokens.list()?.is_empty() && !self.public {
            shell.note("there is no token yet, so nobody can read; run `kpm token create`");
        }

        // A server that is given its tokens may have no home.
        let temporary;
        let wheels = match (self.wheels, cx.home()) {
            (Some(folder), _) => folder,
            (None, Ok(home)) => home.join("server-wheels").join(registry.hex()),
            (None, Err(_)) => {
                temporary = kpm_store::atomic::Temporary::folder()?;
                temporary.path().to_owned()
            }
        };
        allow_open_files(shell, self.max_connections);
        let listener = TcpListener::bind(&self.listen)
            .context(|| format!("cannot listen on {}", self.listen))
            .map_err(|error| error.with_hint("give `--listen` another HOST:PORT"))?;
        let (address, base_path) = (listener.local_addr()?, self.base_path.unwrap_or_default());
        if tls.is_none() && !address.ip().is_loopback() {
            shell.warn("tokens travel in the clear without `--tls-cert` or a proxy that adds TLS");
        }
        let scheme = if tls.is_some() { "https" } else { "http" };
        let (url, stopped) = (format!("{scheme}://{address}{base_path}"), stop_signal()?);
        shell.status("Serving", format!("{} as registry {registry}", self.location));
        let report = json!({ "url": url, "id": registry, "read_only": index_key.is_none() });
        let on_ready = || shell.print(&report, || url.clone());

        let limits = Limits {
            requests_per_second: self.rate_limit,
            connections: self.max_connections,
            timeout: Duration::from_secs(self.timeout.get().into()),
            release_bytes: u64::from(self.max_release_size) * 1_000_000,
        };
        let is_public = self.public;
        let wheels = Wheels::new(wheels, u64::from(self.max_wheels_size) * 1_000_000);
        let settings = Settings {
            storage,
            registry,
            index_key,
            tokens,
            is_public,
            base_path,
            tls,
            limits,
            wheels,
        };
        kpm_server::serve(listener, settings, on_ready, stopped).await
    }
}

/// The usual limit is 1024 open files. Past it, every request for a file would get a 503.
fn allow_open_files(shell: &Shell, connections: NonZeroU32) {
    const BESIDE_CONNECTIONS: u64 = 64;
    let needed = 2 * u64::from(connections.get()) + BESIDE_CONNECTIONS;
    if let Ok(allowed) = rlimit::increase_nofile_limit(u64::MAX)
        && allowed < needed
    {
        shell.warn(format!(
            "{connections} connections may take {needed} open files, and the limit is {allowed}\n\
             raise it with `ulimit -n` or LimitNOFILE, or lower `--max-connections`"
        ));
    }
}

fn usable_index_key(shell: &Shell, cx: &Context, roots: &Roots) -> Result<Option<PrivateKey>> {
    let path = keys::index_key_path(cx, roots.id())?;
    let Some(key) = keys::find_index_key(cx, roots.id())? else {
        shell.note(format!("serving read-only: there is no index key at `{}`", path.display()));
        return Ok(None);
    };
    if !roots.latest().index_keys.contains(&key.public()) {
        shell.warn(format!("serving read-only: the root does not list `{}`", path.display()));
        return Ok(None);
    }
    Ok(Some(key))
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
