//! Deleting from a mirror what lies outside its scope.

use std::collections::BTreeSet;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Mirror, PARALLEL_COPIES, Plan};
use crate::scope::Scope;
use crate::{Key, RegistryError};

impl Plan {
    /// Whether a package's file lies outside the scope.
    pub(super) fn excludes(&self, scope: &Scope, key: &Key) -> bool {
        let (Key::Release(name, _) | Key::Blob(name, _) | Key::Ir(name, _)) = key else {
            return false;
        };
        !(scope.names.covers(name.namespace()) || self.packages.contains(name))
            || (scope.no_ir && matches!(key, Key::Ir(..)))
            || (self.left_out.contains(key) && !self.blobs.contains_key(key))
    }

    /// Whether it is an index that may name packages outside the scope. Earlier views can do so
    /// only if the scope has changed.
    pub(super) fn hides(&self, scope: &Scope, key: &Key, is_new_scope: bool) -> bool {
        let (Key::NamespaceIndex(name, _) | Key::NamespaceView(name, _)) = key else {
            return false;
        };
        let has_view =
            || self.views.keys().any(|it| matches!(it, Key::NamespaceView(n, _) if n == name));
        !scope.names.covers(name)
            && !self.indexes.contains_key(key)
            && !self.views.contains_key(key)
            && (is_new_scope || (matches!(key, Key::NamespaceIndex(..)) && has_view()))
    }
}

impl Mirror {
    pub(super) async fn prune(&self, keys: &BTreeSet<Key>) -> Result<(), RegistryError> {
        let deletes = stream::iter(keys).map(|key| self.storage.delete(key));
        deletes.buffer_unordered(PARALLEL_COPIES).try_collect::<()>().await?;
        // An empty folder would still name its package. One that is not empty stays.
        let paths = keys.iter().filter_map(|key| Some((self.storage.local_path(key)?, key)));
        let mut folders = BTreeSet::new();
        for (path, key) in paths {
            let depth = key.to_string().matches('/').count();
            folders.extend(path.ancestors().skip(1).take(depth).map(ToOwned::to_owned));
        }
        for folder in folders.iter().rev() {
            let _ = fs_err::remove_dir(folder);
        }
        Ok(())
    }
}
