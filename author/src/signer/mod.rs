//! Who signs: private keys with their publisher's chain of keysets.

use std::path::PathBuf;

use kpm_format::{Digest, Error, ErrorKind, Result, text};
use kpm_project::{Context, Project};
use kpm_signing::{Keyset, PrivateKey, Publisher, TrustError};
use kpm_store::atomic;
use kpm_store::files::read_document;

use crate::keys;
use crate::registry::OpenRegistry;

pub mod rotation;

/// Keys, at least one, with the publisher that they sign for.
pub struct Signer {
    pub keys: Vec<PrivateKey>,
    pub publisher: Publisher,
}

impl Signer {
    /// Signs for `publisher`, else the one in the manifest, else the first key's.
    pub fn find(
        cx: &Context,
        keys: Vec<PrivateKey>,
        publisher: Option<Digest>,
        registry: Option<&str>,
    ) -> Result<Self> {
        let in_manifest = || Project::try_find(cx).ok()??.manifest.package?.publisher;
        let publisher = match publisher.or_else(in_manifest) {
            Some(id) => of_id(cx, id, &keys[0], registry)?,
            None => of_key(cx, &keys[0])?,
        };
        Ok(Self { keys, publisher })
    }

    pub fn of_drafts(cx: &Context) -> Result<Self> {
        Self::of_key(keys::draft_key(cx)?)
    }

    pub fn of_key(key: PrivateKey) -> Result<Self> {
        Ok(Self { publisher: Publisher::of_key(&key)?, keys: vec![key] })
    }
}

/// Signs the next keyset, unless `edit` changes nothing.
fn extend(signer: &Signer, edit: impl FnOnce(&mut Keyset)) -> Result<Publisher> {
    signer.publisher.amend(&signer.keys, edit).map_err(unsigned_change)
}

pub fn unsigned_change(error: TrustError) -> Error {
    match error {
        TrustError::TooFewSignatures { .. } => Error::from(error)
            .with_kind(ErrorKind::Denied)
            .with_hint("give a `--key` for each key needed, both before the change and after it"),
        TrustError::Document(kpm_format::document::DocumentError::Malformed { .. }) => {
            Error::from(error).with_hint("add another key, or lower the threshold, first")
        }
        other => other.into(),
    }
}

fn folder(cx: &Context) -> Result<PathBuf> {
    Ok(cx.home()?.join("publishers"))
}

fn kept(cx: &Context, id: Digest) -> Result<Option<Publisher>> {
    let parse = |bytes: &[u8]| Publisher::from_json(bytes)?.expect_id(id);
    read_document(&folder(cx)?.join(id.hex()), parse)
}

fn keep(cx: &Context, publisher: &Publisher) -> Result<()> {
    Ok(atomic::write(&folder(cx)?.join(publisher.id().hex()), &publisher.to_json())?)
}

/// The publisher that a key signs for when none is named: the one on this machine that lists
/// it, else its own. A registry is never searched, since anyone can list a public key.
fn of_key(cx: &Context, key: &PrivateKey) -> Result<Publisher> {
    let mut found = Vec::new();
    for entry in fs_err::read_dir(folder(cx)?).into_iter().flatten() {
        let id = Digest::from_hex(&entry?.file_name().to_string_lossy());
        let publisher = id.map(|id| kept(cx, id)).transpose()?.flatten();
        found.extend(publisher.filter(|publisher| publisher.ever_listed(&key.public())));
    }
    if found.len() > 1 {
        let ids = text::join(found.iter().map(Publisher::id));
        return Err(Error::usage(format!("this key signs for more than one publisher\n{ids}"))
            .with_hint("name one with `--publisher ID`, or `publisher` in [package]"));
    }
    found.pop().map_or_else(|| Ok(Publisher::of_key(key)?), Ok)
}

/// A named publisher's chain: this machine's if it lists the key, else the registry's.
fn of_id(cx: &Context, id: Digest, key: &PrivateKey, registry: Option<&str>) -> Result<Publisher> {
    let own = Some(Publisher::of_key(key)?).filter(|own| own.id() == id);
    let lists_key = |publisher: &Publisher| publisher.ever_listed(&key.public());
    if let Some(publisher) = kept(cx, id)?.or(own).filter(lists_key) {
        return Ok(publisher);
    }
    let listed =
        OpenRegistry::open_if_any(cx, registry)?.map(|open| open.keysets(id)).transpose()?;
    listed.flatten().filter(lists_key).ok_or_else(|| {
        Error::new(format!("no keyset that kpm can find lists this key\npublisher: {id}"))
            .with_kind(ErrorKind::Denied)
            .with_hint("name the publisher's registry, or have them `kpm key add` this key there")
    })
}
