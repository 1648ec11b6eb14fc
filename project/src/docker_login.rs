//! The login that Docker or Podman keeps for an OCI registry.
//!
//! The crates for this start a credential helper with all of kpm's secrets in its environment.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kpm_format::{Environment, text};
use kpm_registry::RegistryError;
use kpm_registry::storage::Credentials;
use serde::Deserialize;

use crate::machine::child;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Configuration {
    auths: BTreeMap<String, Stored>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    auth: String,
    identitytoken: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
}

/// `host` has its port, if that is not the usual one.
pub(crate) fn find(
    environment: &Environment,
    host: &str,
    repository: &str,
) -> Result<Option<Credentials>, RegistryError> {
    let host = if host == "registry-1.docker.io" { "docker.io" } else { host };
    for path in files(environment).filter(|path| path.exists()) {
        let unusable = |why: String| RegistryError::Setting {
            problem: format!("cannot use the login for {host} in `{}`\n{why}", path.display()),
            hint: format!("run `docker login {host}`, or Podman's, again"),
        };
        let bytes = fs_err::read(&path)?;
        // The parser's message could quote a password.
        let configuration: Configuration =
            serde_json::from_str(&text::decode(&bytes).unwrap_or_default())
                .map_err(|error| unusable(format!("its JSON is wrong at line {}", error.line())))?;
        let found = configuration.login(environment, host, repository);
        if let Some(credentials) = found.map_err(|error| unusable(error.to_string()))? {
            return Ok(Some(credentials));
        }
    }
    Ok(None)
}

fn files(environment: &Environment) -> impl Iterator<Item = PathBuf> {
    let under = |variable, rest| Some(environment.path(variable)?.join(rest));
    let docker = under("DOCKER_CONFIG", "config.json").or(under("HOME", ".docker/config.json"));
    let podman = under("XDG_CONFIG_HOME", "containers/auth.json")
        .or(under("HOME", ".config/containers/auth.json"));
    let running = under("XDG_RUNTIME_DIR", "containers/auth.json");
    [environment.path("REGISTRY_AUTH_FILE"), docker, running, podman].into_iter().flatten()
}

impl Configuration {
    fn login(
        mut self,
        environment: &Environment,
        host: &str,
        repository: &str,
    ) -> io::Result<Option<Credentials>> {
        // Docker's keys may be URLs, and Podman's may name a namespace. The longest sorts last.
        let wanted = PathBuf::from(format!("{host}/{repository}"));
        let stored = self.auths.into_iter().rfind(|(key, _)| match key.split_once("://") {
            Some((_, "index.docker.io/v1/")) => host == "docker.io",
            Some((_, rest)) => rest.split('/').next() == Some(host),
            None => !key.is_empty() && wanted.starts_with(key),
        });
        let (key, stored) = stored.unwrap_or((host.into(), Stored::default()));
        match (self.cred_helpers.remove(host), stored.credentials()) {
            (Some(helper), _) if !helper.is_empty() => ask_helper(environment, &helper, &key),
            (_, None) if !self.creds_store.is_empty() => {
                ask_helper(environment, &self.creds_store, &key)
            }
            (_, stored) => Ok(stored),
        }
    }
}

impl Stored {
    fn credentials(self) -> Option<Credentials> {
        let decoded = STANDARD.decode(&self.auth).ok().and_then(|it| String::from_utf8(it).ok());
        let pair = decoded.as_deref().and_then(|it| it.split_once(':'));
        Some(match pair.unwrap_or((&self.username, &self.password)) {
            _ if !self.identitytoken.is_empty() => Credentials::IdentityToken(self.identitytoken),
            (_, "") => return None,
            ("<token>", token) => Credentials::IdentityToken(token.into()),
            (user, password) => {
                Credentials::Password { user: user.into(), password: password.into() }
            }
        })
    }
}

fn ask_helper(
    environment: &Environment,
    name: &str,
    host: &str,
) -> io::Result<Option<Credentials>> {
    let program = format!("docker-credential-{name}");
    let mut command = child::command(environment, &program);
    // Amazon's helper makes a login from these.
    let is_amazons = |(variable, _): &(&std::ffi::OsString, _)| {
        name.starts_with("ecr") && variable.to_string_lossy().starts_with("AWS_")
    };
    command.arg("get").envs(environment.iter().filter(is_amazons));
    let started =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut helper = started.map_err(|error| io::Error::other(format!("`{program}`: {error}")))?;
    // One that exits without reading has no login, and says so below.
    let _ = helper.stdin.take().map(|mut input| input.write_all(host.as_bytes()));
    let answer = serde_json::from_slice(&helper.wait_with_output()?.stdout);
    Ok(answer.ok().and_then(Stored::credentials))
}
