//! The names of a release's modules, and the checks that its layers agree.

use std::fmt;

use serde::de::{self, DeserializeSeed, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::blob::BlobError;
use crate::document::Document;
use crate::release::{Release, TableId};
use crate::table::Table;
use crate::{ModuleName, limits};

/// The names of each group's modules, in the release's order of groups.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Directory {
    #[serde(deserialize_with = "within_the_limit")]
    pub groups: Vec<Vec<ModuleName>>,
}

impl Directory {
    /// Reads the plain bytes of a release's directory, and checks them against that release.
    pub fn of(release: &Release, plain: &[u8]) -> Result<Self, BlobError> {
        let directory = Self::from_json(plain)?;
        let digest = release.blobs[release.directory].digest;
        let invalid = |problem| BlobError::Invalid { digest, problem };
        if !directory.groups.iter().map(Vec::len).eq(release.groups.iter().map(|it| it.modules)) {
            return Err(invalid("the list of modules disagrees with its release".into()));
        }
        ModuleName::check_folders(directory.files(release), directory.modules())
            .map_err(invalid)?;
        Ok(directory)
    }

    /// Checks one of the release's tables against the release and this directory.
    pub fn check(&self, release: &Release, id: TableId, table: &Table) -> Result<(), BlobError> {
        let reference = release.table(id);
        let agrees = self.groups[id.group].iter().eq(table.modules.keys())
            && table.requirement == reference.requirement
            && table.modules.values().all(|location| location.frame < reference.frames.len());
        if agrees {
            return Ok(());
        }
        let problem = format!("the table for {} disagrees with its release", reference.requirement);
        Err(BlobError::Invalid { digest: release.table_digest(id), problem })
    }

    pub fn group_of(&self, module: &str) -> Option<usize> {
        // kpm sorts the names, but the format does not require it.
        let by_halving =
            |names: &Vec<ModuleName>| names.binary_search_by(|it| it.as_str().cmp(module)).is_ok();
        let in_turn = |names: &Vec<ModuleName>| names.iter().any(|it| it.as_str() == module);
        self.groups.iter().position(by_halving).or_else(|| self.groups.iter().position(in_turn))
    }

    pub fn modules(&self) -> impl Iterator<Item = &ModuleName> {
        self.groups.iter().flatten()
    }

    /// The paths of the release's data files.
    pub fn files<'a>(&'a self, release: &'a Release) -> impl Iterator<Item = &'a ModuleName> {
        let groups = release.groups.iter().zip(&self.groups);
        groups.filter(|(group, _)| group.is_files()).flat_map(|(_, names)| names)
    }
}

impl Document for Directory {
    const NAME: &'static str = "list of modules";

    fn validate(&self) -> Result<(), String> {
        ModuleName::check_distinct(self.modules())
    }
}

/// Checks the limit while reading: a few kilobytes can decompress to gigabytes of names.
fn within_the_limit<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Vec<ModuleName>>, D::Error> {
    struct Groups;
    /// Holds the number of modules read so far.
    struct Names(u64);

    impl<'de> Visitor<'de> for Groups {
        type Value = Vec<Vec<ModuleName>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of groups")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let (mut groups, mut count) = (Vec::new(), 0);
            while let Some(names) = list.next_element_seed(Names(count))? {
                count += names.len().max(1) as u64;
                limits::MODULES.check(count).map_err(de::Error::custom)?;
                groups.push(names);
            }
            Ok(groups)
        }
    }

    impl<'de> Visitor<'de> for Names {
        type Value = Vec<ModuleName>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of names")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut names = Vec::new();
            while let Some(name) = list.next_element()? {
                names.push(name);
                limits::MODULES.check(self.0 + names.len() as u64).map_err(de::Error::custom)?;
            }
            Ok(names)
        }
    }

    impl<'de> DeserializeSeed<'de> for Names {
        type Value = Vec<ModuleName>;

        fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
            from.deserialize_seq(self)
        }
    }

    from.deserialize_seq(Groups)
}
