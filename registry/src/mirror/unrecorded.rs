//! Mirrors made by kpm 0.1.0 have no record of their scope, so it is inferred from what they lack.

use std::collections::BTreeSet;

use kpm_signing::{Authority, VerifiedHead};

use super::Mirror;
use crate::scope::{Scope, ScopeChange};
use crate::{Key, RegistryError};

impl Mirror {
    /// Refuses if the copy lacks something that its own head lists, and no flag says what to do.
    pub(super) async fn refuse_silent_widening(
        &self,
        held: &VerifiedHead,
        change: &ScopeChange,
        present: &BTreeSet<Key>,
    ) -> Result<(), RegistryError> {
        let scope = change.applied_to(Scope::default());
        let (mut lacks_packages, mut lacks_code, mut lacks_ir) = (false, false, false);
        for key in held.head().blobs.iter().map(Key::of_head_blob) {
            let Key::NamespaceIndex(namespace, _) = &key else { continue };
            lacks_packages |= !present.contains(&key);
            let Some(index) = if_intact(self.to.namespace(held, namespace).await)? else {
                continue;
            };
            for blob in &index.blobs {
                let Some(name) = Key::package_of(namespace, blob) else { continue };
                lacks_packages |= !present.contains(&Key::of_package_blob(&name, blob));
                let package = if_intact(self.to.package(&index, &name).await)?;
                for entry in package.into_iter().flat_map(|package| package.versions) {
                    let publisher = if_intact(self.to.publisher(held, entry.publisher).await)?;
                    let envelope = if_intact(self.to.release(&name, entry.release).await)?;
                    let Some((publisher, envelope)) = publisher.flatten().zip(envelope) else {
                        continue;
                    };
                    // A whole copy may lack what was revoked.
                    let authority = Authority { publisher: &publisher, roots: Some(held.roots()) };
                    let Ok(release) = authority.verify(envelope) else { continue };
                    for blob in scope.split(&release).0 {
                        let key = Key::of_package_blob(&name, blob);
                        let is_lacking = !present.contains(&key);
                        lacks_ir |= is_lacking && blob.class.is_restricted();
                        lacks_code |= is_lacking && blob.class == kpm_format::blob::Class::Binary;
                    }
                }
            }
        }
        let questions = [
            (lacks_packages && change.names.is_none(), "packages", "--package", "--all-packages"),
            (lacks_code && change.profiles.is_none(), "code", "--profile", "--all-profiles"),
            (lacks_ir && change.no_ir.is_none(), "IR", "--no-ir", "--with-ir"),
        ];
        let (lacks, flags): (Vec<_>, Vec<_>) = (questions.into_iter().filter(|it| it.0))
            .map(|(_, what, narrow, wide)| (what, format!("`{narrow}` or `{wide}`")))
            .unzip();
        if lacks.is_empty() {
            return Ok(());
        }
        let (location, lacks, flags) = (self.to.location(), lacks.join(", "), flags.join(", and "));
        Err(RegistryError::UnknownScope { location, lacks, flags })
    }
}

fn if_intact<T>(read: Result<T, RegistryError>) -> Result<Option<T>, RegistryError> {
    match read {
        Err(error) if error.is_about_a_file() => Ok(None),
        read => read.map(Some),
    }
}
