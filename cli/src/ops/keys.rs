//! Private keys: where they are kept, and which one signs.

use std::env;
use std::path::{Path, PathBuf};

use kpm_format::{Digest, text};
use kpm_registry::durable::Staged;
use kpm_runtime::internal::{home, read_document};
use kpm_signing::{PrivateKey, Publisher};

use crate::error::{Context, Error, Result};
use crate::ops::passphrase;
use crate::shell::Shell;

pub(crate) const DEFAULT_KEY: &str = "default";
const KEY_VARIABLE: &str = "KPM_SIGNING_KEY";

/// A key with the publisher that it signs for.
pub(crate) struct Signer {
    pub(crate) key: PrivateKey,
    pub(crate) publisher: Publisher,
}

impl Signer {
    /// The key that `--key` names, else `$KPM_SIGNING_KEY`, else the default key.
    pub(crate) fn load(shell: &Shell, chosen: Option<&str>) -> Result<Self> {
        let from_environment = env::var(KEY_VARIABLE).ok().filter(|text| !text.trim().is_empty());
        if let (None, Some(text)) = (chosen, from_environment) {
            let name = format!("${KEY_VARIABLE}");
            let key = passphrase::unlock(&text, &name).context(|| format!("cannot use {name}"))?;
            return Self::of_key(key);
        }
        let path = match chosen {
            Some(file) if !is_key_name(file) || Path::new(file).is_file() => file.into(),
            name => key_path(name.unwrap_or(DEFAULT_KEY))?,
        };
        let key = read(&path)?.ok_or_else(|| {
            Error::new(format!("there is no signing key at `{}`", path.display()))
                .with_hint(format!("run `kpm key new`, or put a private key in ${KEY_VARIABLE}"))
        })?;
        warn_if_exposed(shell, &path);
        Self::of_key(key)
    }

    /// Like [`Self::load`], but makes the default key on first use.
    pub(crate) fn load_or_create(shell: &Shell, chosen: Option<&str>) -> Result<Self> {
        let in_variable = env::var_os(KEY_VARIABLE);
        if chosen.is_some() || in_variable.is_some() || key_path(DEFAULT_KEY)?.exists() {
            return Self::load(shell, chosen);
        }
        if is_ci() {
            return Err(Error::new(
                "there is no signing key, and one made in CI would be lost with the machine",
            )
            .with_hint(format!("put the private key from `kpm key new` in ${KEY_VARIABLE}")));
        }
        let path = key_path(DEFAULT_KEY)?;
        let created = save(&generate()?, &path)?;
        let signer = Self::load(shell, None)?;
        if created {
            shell.warn(format!(
                "there was no signing key, so kpm made one; keep it secret, and keep a copy\n\
                 key:       {}\npublisher: {}",
                path.display(),
                signer.publisher.id()
            ));
        }
        Ok(signer)
    }

    /// Signs what is packed from folders, and nothing that is published. It is kept so that
    /// unchanged files give the same release.
    pub(crate) fn of_drafts() -> Result<Self> {
        let path = home()?.join("draft-key");
        loop {
            match read(&path)? {
                Some(key) => return Self::of_key(key),
                None if save(&generate()?, &path)? || path.exists() => {}
                None => return Err(Error::new(format!("`{}` is a broken link", path.display()))),
            }
        }
    }

    pub(crate) fn of_key(key: PrivateKey) -> Result<Self> {
        Ok(Self { publisher: Publisher::of_key(&key)?, key })
    }
}

fn is_key_name(name: &str) -> bool {
    !name.is_empty()
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

pub(crate) fn key_path(name: &str) -> Result<PathBuf> {
    if !is_key_name(name) {
        return Err(Error::usage(format!("`{name}` is not a key name"))
            .with_hint("use letters, digits, `-` and `_`"));
    }
    Ok(home()?.join("keys").join(name))
}

pub(crate) fn index_key_path(registry: Digest) -> Result<PathBuf> {
    Ok(home()?.join("index-keys").join(registry.hex()))
}

pub(crate) fn find_index_key(registry: Digest) -> Result<Option<PrivateKey>> {
    read(&index_key_path(registry)?)
}

/// The key that signs a registry's heads.
pub(crate) fn index_key(registry: Digest) -> Result<PrivateKey> {
    let path = index_key_path(registry)?;
    read(&path)?.ok_or_else(|| {
        Error::new(format!(
            "writing to this registry takes its index key, and there is none at `{}`",
            path.display()
        ))
        .with_kind(kpm_format::ErrorKind::Denied)
        .with_hint("copy that file from the $KPM_HOME of whoever ran `kpm registry init`")
    })
}

/// Whether this is a build service. Most set `CI`; the others have a variable of their own.
fn is_ci() -> bool {
    ["CI", "TF_BUILD", "JENKINS_URL", "TEAMCITY_VERSION", "CODEBUILD_BUILD_ID"].iter().any(|name| {
        env::var(name).is_ok_and(|value| !matches!(&*value.to_lowercase(), "" | "0" | "false"))
    })
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::new(format!("the system gives no randomness: {error}")))?;
    Ok(bytes)
}

pub(crate) fn generate() -> Result<PrivateKey> {
    Ok(PrivateKey::from_seed(&random()?))
}

/// Saves a key where there is none yet, and says whether it did. A key is never overwritten.
pub(crate) fn save(key: &PrivateKey, path: &Path) -> Result<bool> {
    create_private(path, key.to_openssh()?.as_ref())
}

/// Like [`save`], under a passphrase.
pub(crate) fn save_encrypted(key: &PrivateKey, passphrase: &str, path: &Path) -> Result<bool> {
    create_private(path, key.to_encrypted_openssh(passphrase, random()?)?.as_ref())
}

fn create_private(path: &Path, text: &str) -> Result<bool> {
    Ok(Staged::private(path)?.with_contents(text.as_bytes())?.create()?)
}

fn read(path: &Path) -> Result<Option<PrivateKey>> {
    let text = read_document(path, |bytes| text::decode(bytes).map(String::from))?;
    let name = format!("`{}`", path.display());
    let key = text.map(|text| passphrase::unlock(&text, &name)).transpose();
    key.context(|| format!("cannot use the key {name}"))
}

#[cfg(unix)]
fn warn_if_exposed(shell: &Shell, path: &Path) {
    use std::os::unix::fs::PermissionsExt;
    if path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o044 != 0) {
        let path = path.display();
        shell.warn(format!("other users can read the key `{path}`\nrun `chmod 600` on it"));
    }
}

#[cfg(not(unix))]
fn warn_if_exposed(_: &Shell, _: &Path) {}
