//! A client's tokens, each bound to a URL.

use std::io;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kpm_format::document::Document;
use kpm_format::{Diagnostic, Digest, Environment, Error, ResultExt, limits, text};
use kpm_store::atomic::{self, Staged};
use kpm_store::files::read_within;
use reqwest::Url;
use reqwest::header::HeaderValue;
use serde::{Deserialize, Serialize};

use crate::{Location, RegistryError, is_loopback};

const VARIABLE: &str = "KPM_TOKENS";

/// A token and the URL that it is for. It has no `Debug` or `Display`, so no message can hold it.
#[derive(Clone)]
pub struct Login {
    /// Its path ends in a slash.
    url: Url,
    scheme: &'static str,
    token: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    url: String,
    token: String,
}

impl Document for Stored {
    const NAME: &'static str = "login";
}

impl Login {
    const MAX_TOKEN: usize = 8192;

    /// Strips what pasting may add around a token: spaces, quotes, a byte order mark, `Bearer`.
    pub fn new(url: Url, token: &str) -> Result<Self, RegistryError> {
        let token = match unwrapped(token).split_once(' ') {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("bearer") => unwrapped(rest),
            _ => unwrapped(token),
        };
        let problem = if token.is_empty() {
            "is empty"
        } else if token.len() > Self::MAX_TOKEN {
            "is past the limit of 8192 bytes"
        } else if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            "holds a space, a line break or a character outside ASCII"
        } else {
            return Ok(Self { url, scheme: "Bearer", token: token.into() });
        };
        Err(RegistryError::Setting {
            problem: format!("the token for {} {problem}", Location::Http(url)),
            hint: "give only the token, as `kpm token create` printed it".into(),
        })
    }

    pub(super) fn basic(url: &Url, user: &str, password: &str) -> Self {
        Self {
            url: url.clone(),
            scheme: "Basic",
            token: STANDARD.encode(format!("{user}:{password}")),
        }
    }

    /// The `Authorization` for a request to `url`, if that is this token's URL or lies under it.
    pub(super) fn header_for(&self, url: &Url) -> Option<HeaderValue> {
        let mut value = HeaderValue::try_from(format!("{} {}", self.scheme, self.token)).ok()?;
        value.set_sensitive(true);
        self.covers(url).then_some(value)
    }

    fn covers(&self, url: &Url) -> bool {
        let path = format!("{}/", url.path());
        let rest = path.strip_prefix(self.url.path()).map(str::to_ascii_lowercase);
        // Some servers treat these as path traversal.
        let escapes = |rest: &str| ["%2f", "%5c", "..;"].iter().any(|way| rest.contains(way));
        url.origin() == self.url.origin() && rest.is_some_and(|rest| !escapes(&rest))
    }
}

/// The tokens in `$KPM_TOKENS`, those stored in a folder, one file for each URL, and `.netrc`.
pub struct Logins {
    folder: Option<PathBuf>,
    list: String,
    netrc: Option<PathBuf>,
}

impl Logins {
    /// Without a home folder, only the environment's tokens are used.
    pub fn new(home: Option<&Path>, environment: &Environment) -> Self {
        let list = environment.text(VARIABLE).unwrap_or_default();
        let netrc =
            environment.path("NETRC").or(environment.path("HOME").map(|it| it.join(".netrc")));
        Self { folder: home.map(|home| home.join("logins")), list, netrc }
    }

    /// The token with the longest URL that covers `url`. The environment's take precedence.
    pub fn find(&self, url: &Url) -> Result<Option<Login>, RegistryError> {
        if let Some(login) = self.find_in_environment(url)? {
            return Ok(Some(login));
        }
        let parent = |url: &Url| url.join("..").ok().filter(|parent| parent != url);
        for url in std::iter::successors(Some(url.clone()), parent) {
            if let Some(login) = self.stored(&url)? {
                return Ok(Some(login));
            }
        }
        self.find_in_netrc(url)
    }

    /// Any project can name any registry. So the `default` entry is not used, and no password
    /// crosses a network in the clear.
    fn find_in_netrc(&self, url: &Url) -> Result<Option<Login>, RegistryError> {
        if url.scheme() != "https" && !is_loopback(url) {
            return Ok(None);
        }
        let is_readable = |path: &&PathBuf| path.is_file() && std::fs::File::open(path).is_ok();
        let Some(path) = self.netrc.as_ref().filter(is_readable) else { return Ok(None) };
        let host = url.host_str().unwrap_or_default();
        let hint = format!("write `machine {host} login USER password PASSWORD`");
        let unusable = |error| RegistryError::of_setting(error, &hint);
        let bytes = read_within(path, limits::LOGIN_BYTES).map_err(unusable)?;
        // What is wrong with the file matters only if it is meant for this host.
        let text = text::decode(&bytes);
        let loosely = text.as_ref().map_or_else(|_| String::from_utf8_lossy(&bytes), Clone::clone);
        if host == "default" || !loosely.to_lowercase().contains(host) {
            return Ok(None);
        }
        let problem = || format!("`{}` names {host}, and cannot be parsed", path.display());
        let text = text.context(problem).map_err(unusable)?;
        // The parser takes a comment after an empty line for entries.
        let text = text.replace("\r\n", "\n");
        let lines = text.split(['\n', '\r']).filter(|line| !line.trim_start().starts_with('#'));
        let netrc = Vec::from_iter(lines).join("\n").parse::<uv_netrc::Netrc>();
        // The parser's message could quote a password.
        let netrc = netrc.map_err(|_| unusable(Error::new(problem())))?;
        let named = |name: &str| netrc.hosts.iter().find(|(it, _)| it.eq_ignore_ascii_case(name));
        let found = named(url.authority()).or_else(|| named(host));
        Ok(found.map(|(_, it)| Login::basic(url, &it.login, &it.password)))
    }

    pub fn find_in_environment(&self, url: &Url) -> Result<Option<Login>, RegistryError> {
        let logins = parse_list(&self.list)?;
        let covering = logins.into_iter().filter(|login| login.covers(url));
        Ok(covering.max_by_key(|login| login.url.path().len()))
    }

    pub fn save(&self, login: &Login) -> io::Result<()> {
        let path = self.path(&login.url).ok_or(io::ErrorKind::NotFound)?;
        let stored = Stored { url: login.url.to_string(), token: login.token.clone() };
        Staged::private(&path)?.with_contents(&stored.to_json())?.replace()
    }

    /// Returns whether there was a token for exactly this URL.
    pub fn remove(&self, url: &Url) -> io::Result<bool> {
        let Some(path) = self.path(url).filter(|path| path.exists()) else { return Ok(false) };
        atomic::remove(&path).map(|()| true)
    }

    fn path(&self, url: &Url) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(Digest::of(url.as_str().as_bytes()).hex()))
    }

    fn stored(&self, url: &Url) -> Result<Option<Login>, RegistryError> {
        let Some(path) = self.path(url).filter(|path| path.exists()) else { return Ok(None) };
        let bytes = fs_err::read(&path)?;
        // The parser's message could quote the token.
        match Stored::from_json(text::decode(&bytes).unwrap_or_default().as_bytes()) {
            Ok(stored) if stored.url == url.as_str() => {
                Login::new(url.clone(), &stored.token).map(Some)
            }
            Err(error) if error.kind() == kpm_format::ErrorKind::NeedsUpgrade => {
                Err(RegistryError::Setting {
                    problem: format!("cannot use `{}`\n{error}", path.display()),
                    hint: kpm_format::document::UPGRADE.into(),
                })
            }
            _ => Err(RegistryError::Setting {
                problem: format!("the login in `{}` is damaged", path.display()),
                hint: format!("run `kpm login {}`", Location::Http(url.clone())),
            }),
        }
    }
}

fn unwrapped(pasted: &str) -> &str {
    pasted.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\"'".contains(c))
}

/// Parses `URL=TOKEN`s separated by spaces or commas. Errors never quote one: it may hold a token.
fn parse_list(list: &str) -> Result<Vec<Login>, RegistryError> {
    let entries = list.split(|c: char| c.is_whitespace() || c == ',').map(unwrapped);
    let mut logins = Vec::new();
    for (index, entry) in entries.filter(|entry| !entry.is_empty()).enumerate() {
        match entry.split_once('=').map(|(url, token)| (url.parse(), token)) {
            // CI sets a secret to the empty string in jobs that may not read it.
            Some((Ok(Location::Http(_)), "")) => {}
            Some((Ok(Location::Http(url)), token)) => logins.push(Login::new(url, token)?),
            _ => {
                return Err(RegistryError::Setting {
                    problem: format!("entry {} of ${VARIABLE} is not URL=TOKEN", index + 1),
                    hint: format!("write {VARIABLE}=\"https://kernels.example.com=TOKEN ...\""),
                });
            }
        }
    }
    Ok(logins)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_covers_only_its_own_scheme_host_port_and_folder() {
        let login = &parse_list("https://Host.test/kpm=secret==\r\n").unwrap()[0];
        let header = |url: &str| login.header_for(&url.parse().unwrap());
        for inside in ["https://host.test/kpm", "https://host.test:443/kpm/log/1?x=%2f"] {
            assert_eq!(header(inside).unwrap(), "Bearer secret==");
        }
        for outside in [
            "http://host.test/kpm/head",
            "http://host.test:443/kpm/head",
            "https://host.test:8443/kpm/head",
            "https://cdn.host.test/kpm/head",
            "https://host.test/kpm2/head",
            "https://host.test/head",
            "https://host.test/kpm/%2e%2e/head",
            "https://host.test/kpm/..%2Fhead",
        ] {
            assert_eq!(header(outside), None, "{outside}");
        }
    }

    #[test]
    fn a_netrc_password_is_not_for_plain_http() {
        let netrc = tempfile::NamedTempFile::new().unwrap();
        fs_err::write(netrc.path(), "machine host.test login me password secret").unwrap();
        let logins = Logins::new(None, &[("NETRC", netrc.path())].into_iter().collect());
        let has_login = |url: &str| logins.find(&url.parse().unwrap()).unwrap().is_some();
        assert!(has_login("https://host.test/") && !has_login("http://host.test/"));
    }

    #[test]
    fn a_bad_list_is_not_quoted() {
        for list in ["secret", "secret=https://host.test", "https://host.test=a secret"] {
            assert!(!parse_list(list).err().unwrap().to_string().contains("secret"));
        }
    }
}
