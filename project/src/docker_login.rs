//! The login that Docker or Podman keeps for an OCI registry.
//!
//! The crates for this start a credential helper with all of kpm's secrets in its environment.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kpm_format::{Environment, Error, Result, ResultExt, limits, text};
use kpm_registry::RegistryError;
use kpm_registry::storage::Credentials;
use kpm_store::files::read_within;
use serde::Deserialize;

use crate::machine::child;

/// As in Go, which these files are written for, `null` counts as absent.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Configuration {
    auths: Option<BTreeMap<String, Stored>>,
    cred_helpers: Option<BTreeMap<String, String>>,
    creds_store: Option<String>,
}

#[derive(Default, Deserialize)]
struct Stored {
    auth: Option<String>,
    identitytoken: Option<String>,
    #[serde(alias = "Username")]
    username: Option<String>,
    #[serde(alias = "Secret")]
    password: Option<String>,
}

/// What a file says of one repository.
pub enum Entry {
    Stored(Credentials),
    Helper { name: String, key: String },
}

/// `host` has its port, if that is not the usual one.
pub(crate) fn find(
    environment: &Environment,
    host: &str,
    repository: &str,
) -> Result<Option<Credentials>, RegistryError> {
    let host = if host == "registry-1.docker.io" { "docker.io" } else { host };
    let read = |path: &PathBuf| match Entry::read(
        &read_within(path, limits::LOGIN_BYTES)?,
        host,
        repository,
    )? {
        Some(Entry::Stored(credentials)) => Ok(Some(credentials)),
        Some(Entry::Helper { name, key }) => ask_helper(environment, &name, &key),
        None => Ok(None),
    };
    let found = files(environment).filter(|path| path.exists()).find_map(|path| {
        let attempt = || format!("cannot use the login for {host} in `{}`", path.display());
        read(&path).context(attempt).transpose()
    });
    let hint = format!("run `docker login {host}`, or Podman's, again");
    found.transpose().map_err(|error| RegistryError::of_setting(error, &hint))
}

fn files(environment: &Environment) -> impl Iterator<Item = PathBuf> {
    let under = |variable, rest| Some(environment.path(variable)?.join(rest));
    let docker = under("DOCKER_CONFIG", "config.json").or(under("HOME", ".docker/config.json"));
    let podman = under("XDG_CONFIG_HOME", "containers/auth.json")
        .or(under("HOME", ".config/containers/auth.json"));
    let running = under("XDG_RUNTIME_DIR", "containers/auth.json");
    [environment.path("REGISTRY_AUTH_FILE"), docker, running, podman].into_iter().flatten()
}

impl Entry {
    pub fn read(file: &[u8], host: &str, repository: &str) -> Result<Option<Self>> {
        let text = text::decode(file)?;
        // Docker takes an empty file too.
        if text.trim().is_empty() {
            return Ok(None);
        }
        // The parser's message could quote a password.
        let Configuration { auths, cred_helpers, creds_store } = serde_json::from_str(&text)
            .map_err(|error| Error::new(format!("its JSON is wrong at line {}", error.line())))?;
        // Docker's keys may be URLs, and Podman's may name a namespace. The longest sorts last.
        let wanted = PathBuf::from(format!("{host}/{repository}"));
        let is_wanted = |key: &str| match key.split_once("://") {
            Some((_, "index.docker.io/v1/")) => host == "docker.io",
            Some((_, rest)) => rest.split('/').next() == Some(host),
            None => !key.is_empty() && wanted.starts_with(key),
        };
        let stored = auths.into_iter().flatten().rfind(|(key, _)| is_wanted(&key.to_lowercase()));
        let (key, stored) = stored.unwrap_or((host.into(), Stored::default()));
        let helper = |name: Option<String>| {
            name.filter(|it| !it.is_empty()).map(|name| Self::Helper { name, key: key.clone() })
        };
        let own = cred_helpers.into_iter().flatten().find(|(it, _)| it.eq_ignore_ascii_case(host));
        let stored = stored.credentials().map(Self::Stored);
        Ok(helper(own.map(|(_, name)| name)).or(stored).or(helper(creds_store)))
    }
}

impl Stored {
    fn credentials(self) -> Option<Credentials> {
        let [auth, identity_token, user, password] =
            [self.auth, self.identitytoken, self.username, self.password]
                .map(Option::unwrap_or_default);
        let decoded = STANDARD.decode(auth.trim()).ok().and_then(|it| String::from_utf8(it).ok());
        let pair = decoded.as_deref().and_then(|it| it.split_once(':'));
        Some(match pair.unwrap_or((&user, &password)) {
            _ if !identity_token.is_empty() => Credentials::IdentityToken(identity_token),
            (_, "") => return None,
            ("<token>", token) => Credentials::IdentityToken(token.into()),
            (user, password) => {
                Credentials::Password { user: user.into(), password: password.into() }
            }
        })
    }
}

fn ask_helper(environment: &Environment, name: &str, host: &str) -> Result<Option<Credentials>> {
    let program = format!("docker-credential-{name}");
    let mut command = child::command(environment, &program);
    // Amazon's helper makes a login from these.
    let is_amazons = |(variable, _): &(&std::ffi::OsString, _)| {
        name.starts_with("ecr") && variable.to_string_lossy().starts_with("AWS_")
    };
    command.arg("get").envs(environment.iter().filter(is_amazons));
    let started =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut helper = started.map_err(|error| Error::new(format!("`{program}`: {error}")))?;
    // One that exits without reading has no login, and says so below.
    let _ = helper.stdin.take().map(|mut input| input.write_all(host.as_bytes()));
    let mut answer = Vec::new();
    let output = helper.stdout.take().map(|it| it.take(limits::LOGIN_BYTES.max + 1));
    output.map(|mut it| it.read_to_end(&mut answer)).transpose()?;
    let size = limits::LOGIN_BYTES.check(answer.len() as u64);
    if size.is_err() {
        let _ = helper.kill();
    }
    helper.wait()?;
    size.context(|| format!("`{program}` said too much"))?;
    Ok(serde_json::from_slice(&answer).ok().and_then(Stored::credentials))
}
