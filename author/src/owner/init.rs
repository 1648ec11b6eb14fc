//! Making a registry.

use jiff::Timestamp;
use kpm_format::{Digest, Namespace, Result};
use kpm_project::Context;
use kpm_registry::{Client, Key, Location, RegistryError, Writer};
use kpm_signing::{PrivateKey, Root, Roots};

use crate::keys;
use crate::signer::Signer;

/// Makes a registry that `owner` owns and may publish `namespaces` in. Returns its ID.
pub fn init(
    cx: &Context,
    location: &Location,
    owner: &Signer,
    namespaces: &[Namespace],
) -> Result<Digest> {
    let storage = cx.storage(location)?;
    let first_roots = |index_key: &PrivateKey| {
        let grant = |namespace: &Namespace| (namespace.clone(), [owner.publisher.id()].into());
        let grants = namespaces.iter().map(grant).collect();
        let root = Root::first(owner.keys[0].public(), index_key.public(), grants);
        Roots::start(&root, &owner.keys[0])
    };
    match cx.wait(Client::new(storage.clone()).head(None)) {
        Err(RegistryError::NoRegistry(_)) => {}
        Err(error) => return Err(error.into()),
        Ok(head) => {
            let id = head.roots().id();
            // An earlier run of this command was stopped between its commit and the copy to `head`.
            if head.head().sequence == 1
                && cx.block_on(storage.size(&Key::Head))?.is_none()
                && let Some(index_key) = keys::find_index_key(cx, id)?
                && first_roots(&index_key)?.id() == id
            {
                cx.block_on(Writer::new(storage, id, index_key).refresh_head(Timestamp::now()))?;
                return Ok(id);
            }
            return Err(RegistryError::AlreadyExists(location.to_string()).into());
        }
    }
    let index_key = keys::generate()?;
    let roots = first_roots(&index_key)?;
    let id = roots.id();
    // The key is saved first: a registry without it could never be written to.
    keys::save(&index_key, &keys::index_key_path(cx, id)?)?;
    cx.block_on(Writer::new(storage, id, index_key).init(roots))?;
    Ok(id)
}
