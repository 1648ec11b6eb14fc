//! The registry that a command names with `--registry`.

use kpm_format::{Digest, Error, Result};
use kpm_registry::Location;

use crate::{Context, Project};

pub struct NamedRegistry {
    pub location: Location,
    /// Pinned by the manifest.
    pub id: Option<Digest>,
}

impl NamedRegistry {
    /// A name from the manifest, else a location. With neither, the manifest's only registry.
    pub fn find(cx: &Context, typed: Option<&str>) -> Result<Self> {
        let project = Project::try_find(cx)?;
        let registries = project.iter().flat_map(|project| {
            project.manifest.registries.iter().map(move |entry| (project, entry))
        });
        let named: Vec<_> =
            registries.filter(|(_, (name, _))| typed.is_none_or(|typed| typed == *name)).collect();
        match (&named[..], typed) {
            ([(project, (_, registry))], _) => Ok(Self {
                location: registry.url.parse::<Location>()?.relative_to(&project.dir),
                id: Some(registry.id),
            }),
            (_, Some(location)) => Ok(Self { location: location.parse()?, id: None }),
            (_, None) => Err(Error::usage("it is not clear which registry is meant")
                .with_hint("give `--registry` a name from kpm.toml, or a location")),
        }
    }
}
