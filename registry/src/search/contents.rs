//! The words in a release's README and in its kernels' names.

use std::collections::BTreeSet;

use kpm_format::release::Release;
use kpm_format::symbol::demangled;

use super::terms::Words;
use crate::{Client, RegistryError};

/// Of kernel details, once decompressed. A large library's first kernels are enough to find it.
const MAX_READ_BYTES: u64 = 8 << 20;

pub(super) async fn read(client: &Client, release: &Release) -> Result<String, RegistryError> {
    let (mut words, mut read) = (Words::default(), 0);
    if let Some(blob) = release.readme.map(|index| &release.blobs[index]) {
        words.add(&String::from_utf8_lossy(&blob.open(&client.blob(&release.name, blob).await?)?));
    }
    // The variants of a module have the same kernels.
    let tables =
        release.groups.iter().filter_map(|it| it.tables.first()).flat_map(|it| &it.details);
    let groups = release.library_code.iter().flat_map(|code| &code.groups);
    let parts = groups.filter_map(|it| it.parts.first()).map(|it| &it.details);
    for index in BTreeSet::from_iter(tables.chain(parts).copied()) {
        let blob = &release.blobs[index];
        if words.is_full() || read + blob.plain > MAX_READ_BYTES {
            continue;
        }
        read += blob.plain;
        for (module, kernel) in
            release.kernels_in(blob, &client.blob(&release.name, blob).await?)?
        {
            words.add(&module);
            words.add(&demangled(&kernel.name));
        }
    }
    Ok(words.into_text())
}
