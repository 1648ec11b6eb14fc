use std::io::{self, Read};
use std::sync::Arc;

use kpm_format::{Error, Result, ResultExt, text};
use kpm_project::{Context, Reporter};
use kpm_registry::storage::{Http, Login, Logins};
use kpm_registry::{Client, Location, Url, is_loopback};
use serde_json::json;

use crate::shell::Shell;

/// Enough to tell that a token is too long, even in UTF-16.
const MAX_INPUT_BYTES: u64 = 64 << 10;

/// Store a token for a registry's URL. It is read from standard input, or asked for
#[derive(clap::Args)]
#[command(after_help = "Example: kpm login https://kernels.example.com < token.txt\n\
    In CI, set KPM_TOKENS=\"URL=TOKEN ...\" instead.")]
pub(crate) struct Args {
    /// The token will go to this URL and those under it, and nowhere else
    url: String,
    // Accepted here so that clap's usage error does not print the token.
    #[arg(hide = true)]
    misplaced_token: Option<String>,
}

/// Forget the stored token for a registry's URL
#[derive(clap::Args)]
pub(crate) struct LogoutArgs {
    /// The URL that was given to `kpm login`
    url: String,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        if self.misplaced_token.is_some() {
            return Err(Error::usage("a token on the command line is visible to other users")
                .with_hint("give only the URL, then paste the token or pipe it in"));
        }
        let url = parse_url(&self.url)?;
        let (location, logins) =
            (Location::Http(url.clone()), Logins::new(Some(&cx.home()?), &cx.environment));
        let is_overridden = logins.find_in_environment(&url)?.is_some();
        if url.scheme() == "http" && !is_loopback(&url) {
            shell.warn(format!("{location} is plain HTTP, so the network can read the token"));
        }
        let login = Login::new(url.clone(), &read_token(shell, &location)?)?;
        let client = Client::new(Arc::new(Http::new(url, Some(login.clone()), &cx.environment)?));
        let head = cx.block_on(client.head(None)).context(|| "the token was not stored".into())?;
        logins.save(&login)?;
        shell.status("Logged in", format!("to {location}"));
        if is_overridden {
            shell.warn("$KPM_TOKENS has a token for this URL too, which takes precedence");
        }
        shell.print(&json!({ "url": location.to_string(), "id": head.roots().id() }), String::new)
    }
}

impl LogoutArgs {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let url = parse_url(&self.url)?;
        let (location, logins) =
            (Location::Http(url.clone()), Logins::new(Some(&cx.home()?), &cx.environment));
        let removed = logins.remove(&url)?;
        match removed {
            true => shell.status("Logged out", format!("of {location}")),
            false => shell.status("Unchanged", format!("no token is stored for {location}")),
        }
        if logins.find(&url)?.is_some() {
            shell.warn("a token still applies to it, from $KPM_TOKENS or for a shorter URL");
        }
        shell.print(&json!({ "url": location.to_string(), "changed": removed }), String::new)
    }
}

/// The error does not quote the input, since it may be the token.
fn parse_url(typed: &str) -> Result<Url> {
    match typed.parse() {
        Ok(Location::Http(url)) => Ok(url),
        Ok(Location::Oci { origin, .. }) => Err(Error::usage("kpm uses Docker's logins for OCI")
            .with_hint(format!("run `docker login {}`, or Podman's", origin.authority()))),
        _ => Err(Error::usage("a login is for a server's URL")
            .with_hint("give one such as https://kernels.example.com, with no user name or `?`")),
    }
}

fn read_token(shell: &Shell, location: &Location) -> Result<String> {
    if let Some(token) = shell.ask_secret(&format!("Token for {location}: "))? {
        return Ok(token);
    }
    let mut bytes = Vec::new();
    io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut bytes)?;
    Ok(text::decode(&bytes).map_err(|_| Error::new("the token is not text"))?.into_owned())
}
