//! Making a registry, and publishing to one.

use kpm_format::{Digest, Namespace};
use kpm_registry::{Client, Location, Published, RegistryError, Writer};
use kpm_signing::{Root, Roots};

use crate::error::{Context, Error, Result};
use crate::ops::archive::OpenArchive;
use crate::ops::blocking::block_on;
use crate::ops::keys::{self, Signer};
use crate::ops::project::Project;
use crate::shell::Shell;

/// A registry that was named on the command line.
pub(crate) struct Destination {
    pub(crate) location: Location,
    /// Pinned by the manifest.
    pub(crate) id: Option<Digest>,
}

impl Destination {
    /// A name from the manifest, else a location. With neither, the manifest's only registry.
    pub(crate) fn find(typed: Option<&str>) -> Result<Self> {
        let project = Project::try_find()?;
        let registries = project.iter().flat_map(|project| {
            project.manifest.registries.iter().map(move |entry| (project, entry))
        });
        let named: Vec<_> =
            registries.filter(|(_, (name, _))| typed.is_none_or(|typed| typed == *name)).collect();
        match (&named[..], typed) {
            ([(project, (_, registry))], _) => Ok(Self {
                location: registry.url.parse::<Location>()?.relative_to(&project.root),
                id: Some(registry.id),
            }),
            (_, Some(location)) => Ok(Self { location: location.parse()?, id: None }),
            (_, None) => Err(Error::usage("it is not clear which registry is meant")
                .with_hint("give `--registry` a name from kpm.toml, or a location")),
        }
    }

    pub(crate) fn writer(&self) -> Result<Writer> {
        let storage = self.location.storage()?;
        let id = block_on(Client::new(storage.clone()).head(self.id))?.roots().id();
        Ok(Writer::new(storage, id, keys::index_key(id)?))
    }
}

/// Makes a registry that `owner` owns and may publish `namespaces` in. Returns its ID.
pub(crate) fn init(
    location: &Location,
    owner: &Signer,
    namespaces: &[Namespace],
) -> Result<Digest> {
    let storage = location.storage()?;
    match block_on(async { Ok::<_, Error>(Client::new(storage.clone()).head(None).await) })? {
        Err(RegistryError::NoRegistry(_)) => {}
        Ok(_) => return Err(RegistryError::AlreadyExists(location.to_string()).into()),
        Err(error) => return Err(error.into()),
    }
    let index_key = keys::generate()?;
    let grants = namespaces
        .iter()
        .map(|namespace| (namespace.clone(), [owner.publisher.id()].into()))
        .collect();
    let roots =
        Roots::start(&Root::first(owner.key.public(), index_key.public(), grants), &owner.key)?;
    let id = roots.id();
    // The key is saved first: a registry without it could never be written to.
    keys::save(&index_key, &keys::index_key_path(id)?)?;
    block_on(Writer::new(storage, id, index_key).init(roots))?;
    Ok(id)
}

pub(crate) fn publish(shell: &Shell, writer: &Writer, archive: &OpenArchive) -> Result<Published> {
    let release = &archive.release;
    let bar = shell.progress("Publishing", release.blobs.iter().map(|blob| blob.size).sum());
    let mut supply = |blob: &kpm_format::blob::Blob| {
        bar.inc(blob.size);
        Ok(archive.read_unverified(blob)?)
    };
    block_on(writer.publish(release.envelope(), &archive.publisher, &mut supply))
        .context(|| unpublishable(archive))
}

/// What [`publish`] would do, found by reading alone.
pub(crate) fn rehearse(writer: &Writer, archive: &OpenArchive) -> Result<Published> {
    block_on(writer.rehearse(archive.release.envelope(), &archive.publisher))
        .context(|| unpublishable(archive))
}

fn unpublishable(archive: &OpenArchive) -> String {
    format!("cannot publish `{}` {}", archive.release.name, archive.release.version)
}
