//! Private keys: where they are kept, and which one signs.

use std::path::{Path, PathBuf};

use kpm_format::{Digest, text};
use kpm_registry::durable::Staged;
use kpm_runtime::internal::{home, read_document};
use kpm_signing::{PrivateKey, Publisher};

use crate::error::{Context, Error, Result};

pub(crate) const DEFAULT_KEY: &str = "default";
const KEY_VARIABLE: &str = "KPM_SIGNING_KEY";

/// A key with the publisher that it signs for.
pub(crate) struct Signer {
    pub(crate) key: PrivateKey,
    pub(crate) publisher: Publisher,
}

impl Signer {
    /// The key that `--key` names, else `$KPM_SIGNING_KEY`, else the default key.
    pub(crate) fn load(chosen: Option<&str>) -> Result<Self> {
        let from_environment =
            std::env::var(KEY_VARIABLE).ok().filter(|text| !text.trim().is_empty());
        let key = match (chosen, from_environment) {
            (None, Some(text)) => PrivateKey::from_openssh(&text, None)
                .context(|| format!("cannot use ${KEY_VARIABLE}"))?,
            (chosen, _) => {
                let name = chosen.unwrap_or(DEFAULT_KEY);
                let path = if is_key_name(name) && !Path::new(name).is_file() {
                    key_path(name)?
                } else {
                    name.into()
                };
                read(&path)?.ok_or_else(|| {
                    Error::new(format!("there is no signing key at `{}`", path.display()))
                        .with_hint(format!(
                            "run `kpm key new`, or put a private key in ${KEY_VARIABLE}"
                        ))
                })?
            }
        };
        Self::of_key(key)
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

pub(crate) fn generate() -> Result<PrivateKey> {
    let mut seed = [0; 32];
    getrandom::fill(&mut seed)
        .map_err(|error| Error::new(format!("the system gives no randomness: {error}")))?;
    Ok(PrivateKey::from_seed(&seed))
}

/// Saves a key where there is none yet, and says whether it did. A key is never overwritten.
pub(crate) fn save(key: &PrivateKey, path: &Path) -> Result<bool> {
    Ok(Staged::private(path)?.with_contents(key.to_openssh()?.as_ref().as_bytes())?.create()?)
}

fn read(path: &Path) -> Result<Option<PrivateKey>> {
    let text = read_document(path, |bytes| text::decode(bytes).map(String::from))?;
    let key = text.map(|text| PrivateKey::from_openssh(&text, None)).transpose();
    key.context(|| format!("cannot use the key `{}`", path.display()))
}
