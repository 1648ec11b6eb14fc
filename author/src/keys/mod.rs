//! Private keys: where they are kept, and which one signs.

use std::path::{Path, PathBuf};

use kpm_format::{Digest, Error, Result, ResultExt, text};
use kpm_project::Context;
use kpm_project::spec::is_plain_name;
use kpm_signing::{PrivateKey, PublicKey, Publisher, Roots};
use kpm_store::atomic::Staged;
use kpm_store::files::read_document;

mod passphrase;

pub const DEFAULT_KEY: &str = "default";
const KEY_VARIABLE: &str = "KPM_SIGNING_KEY";

/// The key that signs drafts, and nothing that is published. It is saved so that unchanged files
/// give the same release.
pub fn draft_key(cx: &Context) -> Result<PrivateKey> {
    let path = cx.home()?.join("draft-key");
    loop {
        match read(cx, &path)? {
            Some(key) => return Ok(key),
            None if save(&generate()?, &path)? || path.exists() => {}
            None => return Err(Error::new(format!("`{}` is a broken link", path.display()))),
        }
    }
}

/// The keys that `--key` names, else `$KPM_SIGNING_KEY`, else the default key.
pub fn load_all(cx: &Context, chosen: &[String]) -> Result<Vec<PrivateKey>> {
    // A shell that reads a UTF-16 file leaves a byte order mark, not valid UTF-8, before the key.
    let from_environment = cx.environment.text(KEY_VARIABLE);
    if let ([], Some(text)) = (chosen, from_environment) {
        let name = format!("${KEY_VARIABLE}");
        return Ok(vec![
            passphrase::unlock(cx, &text, &name).context(|| format!("cannot use {name}"))?,
        ]);
    }
    let paths = match chosen {
        [] => vec![key_path(cx, DEFAULT_KEY)?],
        _ => chosen.iter().map(|typed| locate(cx, typed)).collect::<Result<_>>()?,
    };
    paths.iter().map(|path| load(cx, path).inspect(|_| warn_if_exposed(cx, path))).collect()
}

/// Makes a key under a name that is not taken.
pub fn create(cx: &Context, name: &str, is_encrypted: bool) -> Result<PrivateKey> {
    let (key, path) = (generate()?, key_path(cx, name)?);
    let created = match is_encrypted {
        _ if path.exists() => false,
        true => save_encrypted(&key, &passphrase::choose(cx)?, &path)?,
        false => save(&key, &path)?,
    };
    let path = path.display();
    if !created {
        let problem = format!("there is a key at `{path}` already, and it is never overwritten");
        let hint = "`kpm key show` prints its publisher ID; `kpm key new NAME` makes another";
        return Err(Error::new(problem).with_hint(hint));
    }
    cx.status("Created", format!("{path}; keep it secret, and keep a copy"));
    Ok(key)
}

/// Makes the default key on first use.
pub fn ensure_default(cx: &Context) -> Result<()> {
    if cx.environment.iter().any(|(name, _)| name == KEY_VARIABLE)
        || key_path(cx, DEFAULT_KEY)?.exists()
    {
        return Ok(());
    }
    if is_ci(cx) {
        return Err(Error::new(
            "there is no signing key, and one made in CI would be lost with the machine",
        )
        .with_hint(format!("put the private key from `kpm key new` in ${KEY_VARIABLE}")));
    }
    let (key, path) = (generate()?, key_path(cx, DEFAULT_KEY)?);
    if save(&key, &path)? {
        cx.warn(format!(
            "there was no signing key, so kpm made one; keep it secret, and keep a copy\n\
             key:       {}\npublisher: {}",
            path.display(),
            Publisher::of_key(&key)?.id()
        ));
    }
    Ok(())
}

/// Parses a public key, or derives it from a private key's name or file.
pub fn public(cx: &Context, typed: &str) -> Result<PublicKey> {
    if typed.trim().to_ascii_lowercase().starts_with("ed25519:") {
        return Ok(typed.parse()?);
    }
    if typed.parse::<Digest>().is_ok() {
        return Err(Error::usage(format!("`{typed}` is an ID, not a key"))
            .with_hint("`kpm key show --public` prints a public key"));
    }
    Ok(load(cx, &locate(cx, typed)?)?.public())
}

fn locate(cx: &Context, typed: &str) -> Result<PathBuf> {
    if !is_plain_name(typed) || Path::new(typed).is_file() {
        Ok(typed.into())
    } else {
        key_path(cx, typed)
    }
}

fn load(cx: &Context, path: &Path) -> Result<PrivateKey> {
    read(cx, path)?.ok_or_else(|| {
        Error::new(format!("there is no signing key at `{}`", path.display()))
            .with_hint(format!("run `kpm key new`, or put a private key in ${KEY_VARIABLE}"))
    })
}

/// The index key that will replace this machine's. It is saved before any root lists it.
pub fn next_index_key(cx: &Context, registry: Digest) -> Result<PrivateKey> {
    let path = index_key_path(cx, registry)?.with_extension("next");
    save(&generate()?, &path)?;
    load(cx, &path)
}

/// Puts [`next_index_key`] in place, once a committed root lists it.
pub fn adopt_next_index_key(cx: &Context, roots: &Roots) -> Result<()> {
    let path = index_key_path(cx, roots.id())?;
    let next = path.with_extension("next");
    if read(cx, &next)?.is_some_and(|key| roots.latest().index_keys.contains(&key.public())) {
        fs_err::rename(next, path)?;
    }
    Ok(())
}

fn key_path(cx: &Context, name: &str) -> Result<PathBuf> {
    if !is_plain_name(name) {
        return Err(Error::usage(format!("`{name}` is not a key name"))
            .with_hint("use letters, digits, `-` and `_`"));
    }
    Ok(cx.home()?.join("keys").join(name))
}

pub fn index_key_path(cx: &Context, registry: Digest) -> Result<PathBuf> {
    Ok(cx.home()?.join("index-keys").join(registry.hex()))
}

pub fn find_index_key(cx: &Context, registry: Digest) -> Result<Option<PrivateKey>> {
    read(cx, &index_key_path(cx, registry)?)
}

/// The key that signs a registry's heads.
pub fn index_key(cx: &Context, registry: Digest) -> Result<PrivateKey> {
    let path = index_key_path(cx, registry)?;
    read(cx, &path)?.ok_or_else(|| {
        Error::new(format!(
            "writing to this registry needs its index key, and there is none at `{}`",
            path.display()
        ))
        .with_kind(kpm_format::ErrorKind::Denied)
        .with_hint("copy that file from the $KPM_HOME of whoever ran `kpm registry init`")
    })
}

/// Whether kpm is running in CI. Most services set `CI`; the others have their own variable.
fn is_ci(cx: &Context) -> bool {
    ["CI", "TF_BUILD", "JENKINS_URL", "TEAMCITY_VERSION", "CODEBUILD_BUILD_ID"].iter().any(|name| {
        cx.environment
            .text(name)
            .is_some_and(|value| !matches!(&*value.to_lowercase(), "0" | "false"))
    })
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::new(format!("cannot get random bytes: {error}")))?;
    Ok(bytes)
}

pub fn generate() -> Result<PrivateKey> {
    Ok(PrivateKey::from_seed(&random()?))
}

/// Saves a key where there is none yet, and returns whether it did. A key is never overwritten.
pub fn save(key: &PrivateKey, path: &Path) -> Result<bool> {
    create_private(path, key.to_openssh()?.as_ref())
}

/// Like [`save`], but encrypts the key with a passphrase.
fn save_encrypted(key: &PrivateKey, passphrase: &str, path: &Path) -> Result<bool> {
    create_private(path, key.to_encrypted_openssh(passphrase, random()?)?.as_ref())
}

fn create_private(path: &Path, text: &str) -> Result<bool> {
    Ok(Staged::private(path)?.with_contents(text.as_bytes())?.create()?)
}

fn read(cx: &Context, path: &Path) -> Result<Option<PrivateKey>> {
    let text = read_document(path, |bytes| text::decode(bytes).map(String::from))?;
    let name = format!("`{}`", path.display());
    let key = text.map(|text| passphrase::unlock(cx, &text, &name)).transpose();
    key.context(|| format!("cannot use the key {name}"))
}

#[cfg(unix)]
fn warn_if_exposed(cx: &Context, path: &Path) {
    use std::os::unix::fs::PermissionsExt;
    if path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o044 != 0) {
        let path = path.display();
        cx.warn(format!("other users can read the key `{path}`\nrun `chmod 600` on it"));
    }
}

#[cfg(not(unix))]
fn warn_if_exposed(_: &Shell, _: &Path) {}
