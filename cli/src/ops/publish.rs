//! Making a registry, and publishing to one.

use kpm_format::blob::Blob;
use kpm_format::{Digest, Namespace};
use kpm_registry::{BlobFile, Client, Location, Published, RegistryError, Remote, Writer};
use kpm_signing::{Root, Roots};

use crate::error::{Context, Error, Result};
use crate::ops::archive::OpenArchive;
use crate::ops::blocking::block_on;
use crate::ops::keys::{self, Signer};
use crate::ops::logins;
use crate::ops::project::Project;
use crate::shell::Shell;

/// A registry that was named on the command line.
pub(crate) struct Destination {
    pub(crate) location: Location,
    /// Pinned by the manifest.
    pub(crate) id: Option<Digest>,
}

/// How a publisher's changes reach a registry.
pub(crate) enum Channel {
    Storage(Box<Writer>),
    Server(Box<Remote>),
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

    /// A server takes a token, and a folder or bucket takes the index key.
    pub(crate) fn channel(&self) -> Result<Channel> {
        let Location::Http(url) = &self.location else {
            return Ok(Channel::Storage(Box::new(self.writer()?)));
        };
        // Nothing is sent to a registry that is not the pinned one.
        block_on(Client::new(logins::source(&self.location)?).head(self.id))?;
        Ok(Channel::Server(Box::new(Remote::new(logins::server(url)?))))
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
    let roots = Roots::start(
        &Root::first(owner.keys[0].public(), index_key.public(), grants),
        &owner.keys[0],
    )?;
    let id = roots.id();
    // The key is saved first: a registry without it could never be written to.
    keys::save(&index_key, &keys::index_key_path(id)?)?;
    block_on(Writer::new(storage, id, index_key).init(roots))?;
    Ok(id)
}

pub(crate) fn publish(
    shell: &Shell,
    channel: &Channel,
    archive: &OpenArchive,
) -> Result<Published> {
    let OpenArchive { release, publisher, path, .. } = archive;
    let bar = shell.progress("Publishing", release.blobs.iter().map(|blob| blob.size).sum());
    match channel {
        Channel::Storage(writer) => {
            let mut supply = |blob: &Blob| {
                bar.inc(blob.size);
                Ok(archive.read_unverified(blob)?)
            };
            block_on(writer.publish(release.envelope(), publisher, &mut supply))
        }
        Channel::Server(remote) => {
            let offset_of = |blob: &Blob| Ok(archive.offset_of(blob)?);
            let file = BlobFile { path, offset_of: &offset_of, done: &|blob| bar.inc(blob.size) };
            block_on(remote.publish(release, publisher, &file))
        }
    }
    .context(|| unpublishable(archive))
}

/// What [`publish`] would do, found by reading alone.
pub(crate) fn rehearse(channel: &Channel, archive: &OpenArchive) -> Result<Published> {
    let OpenArchive { release, publisher, .. } = archive;
    match channel {
        Channel::Storage(writer) => block_on(writer.rehearse(release.envelope(), publisher)),
        Channel::Server(remote) => block_on(remote.rehearse(release, publisher)),
    }
    .context(|| unpublishable(archive))
}

fn unpublishable(archive: &OpenArchive) -> String {
    format!("cannot publish `{}` {}", archive.release.name, archive.release.version)
}
