//! Views of a namespace's index, made for each reader from the packages that it may read.

use bytes::Bytes;
use kpm_format::blob::{Blob, Class};
use kpm_format::document::Document;
use kpm_format::index::NamespaceIndex;
use kpm_format::{Digest, Namespace, limits};
use kpm_registry::Key;

use crate::{Access, AppState, Problem};

/// `index` need not be the newest, since a commit may follow the head that a client has read.
pub(crate) async fn read(
    state: &AppState,
    access: &Access,
    namespace: &Namespace,
    index: Digest,
) -> Result<Option<Bytes>, Problem> {
    let stored = async |key: fn(_, _) -> Key| {
        state.storage.read(&key(namespace.clone(), index), limits::METADATA_BYTES.max).await
    };
    let (bytes, is_whole) = match stored(Key::NamespaceIndex).await? {
        Some(whole) => (whole, true),
        // A mirror may hold only a view itself.
        None => match stored(Key::NamespaceView).await? {
            Some(view) => (view, false),
            None => return Ok(None),
        },
    };
    let (access, namespace) = (access.clone(), namespace.clone());
    let make = move || {
        let source: NamespaceIndex = if is_whole {
            let blob = Blob::of_stored(Class::Namespace, index, &bytes);
            blob.open_document(&bytes).map_err(Problem::internal)?
        } else {
            NamespaceIndex::from_json(&bytes).map_err(Problem::internal)?
        };
        let may_read = |name: &str| {
            format!("{namespace}/{name}").parse().is_ok_and(|name| access.may_read(&name))
        };
        Ok(Some(source.view(may_read).to_json().into()))
    };
    tokio::task::spawn_blocking(make).await.map_err(Problem::internal)?
}
