//! The registry that a command names with `--registry`, and the ways to reach it.

use kpm_format::{Digest, Error, Result};
use kpm_registry::{Client, Location, Remote, Writer};

use crate::ops::blocking::block_on;
use crate::ops::project::Project;
use crate::ops::{keys, logins};

mod open;
mod setup;

pub(crate) use open::OpenRegistry;
pub(crate) use setup::{add, init};

pub(crate) struct NamedRegistry {
    pub(crate) location: Location,
    /// Pinned by the manifest.
    pub(crate) id: Option<Digest>,
}

/// How a publisher's changes reach a registry.
pub(crate) enum Channel {
    Storage(Box<Writer>),
    Server(Box<Remote>),
}

impl NamedRegistry {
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
        block_on(logins::client(&self.location)?.head(self.id))?;
        Ok(Channel::Server(Box::new(Remote::new(logins::server(url)?))))
    }

    pub(crate) fn writer(&self) -> Result<Writer> {
        let storage = self.location.storage()?;
        let id = block_on(Client::new(storage.clone()).head(self.id))?.roots().id();
        Ok(Writer::new(storage, id, keys::index_key(id)?))
    }
}
