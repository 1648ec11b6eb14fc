//! What the manifest says about building from source.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, de};

use crate::TargetList;
use crate::toml_file::TextOr;

/// The `[build]` table.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Build {
    /// Glob patterns. Files with the same stem form one module.
    pub sources: Vec<String>,
    /// The default for modules that list no targets.
    pub targets: TargetList,
    pub flags: Flags,
    pub compilers: BTreeMap<Compiler, Programs>,
    pub commands: Vec<CommandTemplate>,
}

/// A compiler that kpm knows how to drive, by its key under `flags` and `compilers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compiler {
    Nvcc,
    Ptxas,
    /// hipcc or clang, for AMD GPUs.
    Hip,
    /// clang for SPIR-V. Its flags also go to the driver that makes a program binary.
    OpenCl,
    Ocloc,
    Glslang,
    Cc,
    /// clang, for a CPU's bitcode.
    Bitcode,
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_ascii_lowercase())
    }
}

/// A list for every compiler, or a table with a list for each.
#[derive(Clone, Debug)]
pub enum Flags {
    Shared(Vec<String>),
    Each(BTreeMap<Compiler, Vec<String>>),
}

impl Default for Flags {
    fn default() -> Self {
        Self::Shared(Vec::new())
    }
}

impl Flags {
    /// `None` means the author's own command.
    pub fn of(&self, compiler: Option<Compiler>) -> &[String] {
        match self {
            Self::Shared(flags) => flags,
            Self::Each(each) => compiler.and_then(|it| each.get(&it)).map_or(&[], Vec::as_slice),
        }
    }
}

impl<'de> Deserialize<'de> for Flags {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Flags;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(
                    "a list like [\"-DN=4\", \"-O2\"], or a table like { nvcc = [\"-O2\"] }",
                )
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Flags, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(Flags::Shared)
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Flags, A::Error> {
                BTreeMap::deserialize(MapAccessDeserializer::new(map)).map(Flags::Each)
            }
        }

        deserializer.deserialize_any(Visitor)
    }
}

/// The programs to use as one compiler.
#[derive(Debug)]
pub struct Programs(pub Vec<Program>);

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    /// A name to find on `PATH`, or a path relative to the manifest's folder.
    pub path: String,
    /// If empty, the program builds any target that no other program lists.
    #[serde(default)]
    pub targets: TargetList,
}

impl<'de> Deserialize<'de> for Programs {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expand = |entry| match entry {
            TextOr::Text(path) => Program { path, targets: TargetList::default() },
            TextOr::Table(program) => program,
        };
        Ok(Self(Vec::deserialize(deserializer)?.into_iter().map(expand).collect()))
    }
}

/// An entry under `[[build.commands]]`: how to compile a language that kpm does not know.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandTemplate {
    /// The file extension of the sources that it compiles.
    pub extension: String,
    /// The targets that it can build. Empty means any.
    #[serde(default)]
    pub targets: TargetList,
    /// A program and its arguments, with placeholders such as `{source}`.
    pub run: Vec<String>,
    /// Patterns of the files that it reads besides the source.
    #[serde(default)]
    pub inputs: Vec<String>,
    /// A command whose first line of output names the compiler and its version.
    #[serde(default)]
    pub version: Vec<String>,
}
