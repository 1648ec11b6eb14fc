//! Private keys: where they are kept, and which one signs.

use std::env;
use std::path::{Path, PathBuf};

use kpm_format::{Digest, Error, Result, ResultExt, text};
use kpm_signing::{PrivateKey, PublicKey, Publisher, Roots};
use kpm_store::atomic::Staged;
use kpm_store::files::read_document;
use kpm_store::home;

use crate::ops::project::Project;
use crate::ops::spec::is_plain_name;
use crate::ops::{keysets, passphrase};
use crate::shell::Shell;

pub(crate) const DEFAULT_KEY: &str = "default";
const KEY_VARIABLE: &str = "KPM_SIGNING_KEY";

/// Keys, at least one, with the publisher that they sign for.
pub(crate) struct Signer {
    pub(crate) keys: Vec<PrivateKey>,
    pub(crate) publisher: Publisher,
}

impl Signer {
    /// Signs for `publisher`, else the one in the manifest, else the first key's.
    pub(crate) fn find(
        keys: Vec<PrivateKey>,
        publisher: Option<Digest>,
        registry: Option<&str>,
    ) -> Result<Self> {
        let in_manifest = || Project::try_find().ok()??.manifest.package?.publisher;
        let publisher = match publisher.or_else(in_manifest) {
            Some(id) => keysets::of_id(id, &keys[0], registry)?,
            None => keysets::of_key(&keys[0])?,
        };
        Ok(Self { keys, publisher })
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
        Ok(Self { publisher: Publisher::of_key(&key)?, keys: vec![key] })
    }
}

/// The keys that `--key` names, else `$KPM_SIGNING_KEY`, else the default key.
pub(crate) fn load_all(shell: &Shell, chosen: &[String]) -> Result<Vec<PrivateKey>> {
    // A shell that reads a UTF-16 file leaves its mark, which is not UTF-8, before a sound key.
    let from_environment = env::var_os(KEY_VARIABLE).map(|it| it.to_string_lossy().into_owned());
    let from_environment = from_environment.filter(|text| !text.trim().is_empty());
    if let ([], Some(text)) = (chosen, from_environment) {
        let name = format!("${KEY_VARIABLE}");
        return Ok(vec![
            passphrase::unlock(&text, &name).context(|| format!("cannot use {name}"))?,
        ]);
    }
    let paths = match chosen {
        [] => vec![key_path(DEFAULT_KEY)?],
        _ => chosen.iter().map(|typed| locate(typed)).collect::<Result<_>>()?,
    };
    paths.iter().map(|path| load(path).inspect(|_| warn_if_exposed(shell, path))).collect()
}

/// Makes a key under a name that is not taken.
pub(crate) fn create(shell: &Shell, name: &str, is_encrypted: bool) -> Result<PrivateKey> {
    let (key, path) = (generate()?, key_path(name)?);
    let created = match is_encrypted {
        _ if path.exists() => false,
        true => save_encrypted(&key, &passphrase::choose()?, &path)?,
        false => save(&key, &path)?,
    };
    let path = path.display();
    if !created {
        let problem = format!("there is a key at `{path}` already, and it is never overwritten");
        let hint = "`kpm key show` prints its publisher ID; `kpm key new NAME` makes another";
        return Err(Error::new(problem).with_hint(hint));
    }
    shell.status("Created", format!("{path}; keep it secret, and keep a copy"));
    Ok(key)
}

/// Makes the default key on first use.
pub(crate) fn ensure_default(shell: &Shell) -> Result<()> {
    if env::var_os(KEY_VARIABLE).is_some() || key_path(DEFAULT_KEY)?.exists() {
        return Ok(());
    }
    if is_ci() {
        return Err(Error::new(
            "there is no signing key, and one made in CI would be lost with the machine",
        )
        .with_hint(format!("put the private key from `kpm key new` in ${KEY_VARIABLE}")));
    }
    let (key, path) = (generate()?, key_path(DEFAULT_KEY)?);
    if save(&key, &path)? {
        shell.warn(format!(
            "there was no signing key, so kpm made one; keep it secret, and keep a copy\n\
             key:       {}\npublisher: {}",
            path.display(),
            Publisher::of_key(&key)?.id()
        ));
    }
    Ok(())
}

/// A public key as typed, or that of a private key's name or file.
pub(crate) fn public(typed: &str) -> Result<PublicKey> {
    if typed.trim().to_ascii_lowercase().starts_with("ed25519:") {
        return Ok(typed.parse()?);
    }
    if typed.parse::<Digest>().is_ok() {
        return Err(Error::usage(format!("`{typed}` is an ID, not a key"))
            .with_hint("`kpm key show --public` prints a public key"));
    }
    Ok(load(&locate(typed)?)?.public())
}

fn locate(typed: &str) -> Result<PathBuf> {
    if !is_plain_name(typed) || Path::new(typed).is_file() {
        Ok(typed.into())
    } else {
        key_path(typed)
    }
}

fn load(path: &Path) -> Result<PrivateKey> {
    read(path)?.ok_or_else(|| {
        Error::new(format!("there is no signing key at `{}`", path.display()))
            .with_hint(format!("run `kpm key new`, or put a private key in ${KEY_VARIABLE}"))
    })
}

/// The index key that will replace this machine's. It is saved before any root lists it.
pub(crate) fn next_index_key(registry: Digest) -> Result<PrivateKey> {
    let path = index_key_path(registry)?.with_extension("next");
    save(&generate()?, &path)?;
    load(&path)
}

/// Puts [`next_index_key`] in place, once a committed root lists it.
pub(crate) fn adopt_next_index_key(roots: &Roots) -> Result<()> {
    let path = index_key_path(roots.id())?;
    let next = path.with_extension("next");
    if read(&next)?.is_some_and(|key| roots.latest().index_keys.contains(&key.public())) {
        fs_err::rename(next, path)?;
    }
    Ok(())
}

fn key_path(name: &str) -> Result<PathBuf> {
    if !is_plain_name(name) {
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
fn save_encrypted(key: &PrivateKey, passphrase: &str, path: &Path) -> Result<bool> {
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
