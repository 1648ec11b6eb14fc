//! What people name on the command line: a package, an archive or a file.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use kpm_format::{Error, PackageName, ParseError, Result, archive};
use semver::{Version, VersionReq};

/// `PKG` or `PKG@REQUIREMENT`.
#[derive(Clone, Debug)]
pub struct PackageSpec {
    pub name: PackageName,
    pub requirement: Option<VersionReq>,
}

impl FromStr for PackageSpec {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if let Some(meant) = with_at_sign(text) {
            return Err(ParseError::new(text, "a package", format!("did you mean `{meant}`?")));
        }
        let (name, typed) =
            text.split_once('@').map_or((text, None), |(name, typed)| (name, Some(typed.trim())));
        // Someone who types a whole version wants that version, not whatever is compatible.
        let parse = |typed: &str| match Version::parse(typed.trim_start_matches('v')) {
            Ok(version) => Ok(exactly(&version)),
            Err(_) => VersionReq::parse(typed).map_err(|error| {
                ParseError::new(typed, "a version requirement", error.to_string())
            }),
        };
        Ok(Self { name: name.parse()?, requirement: typed.map(parse).transpose()? })
    }
}

/// Rewrites a pip, conda or Docker style requirement, such as `acme/blas==1.2`, in kpm's syntax.
fn with_at_sign(text: &str) -> Option<String> {
    let (name, typed) = text.split_at(text.find(['=', '<', '>', '~', '^', ':'])?);
    let name: PackageName = name.parse().ok()?;
    let typed = typed.replace("==", "=").replace("~=", "~").replace([':', ' '], "");
    VersionReq::parse(&typed).ok().map(|_| format!("{name}@{typed}"))
}

/// `PKG@VERSION`: exactly one release.
#[derive(Clone, Debug)]
pub struct ReleaseSpec {
    pub name: PackageName,
    pub version: Version,
}

impl FromStr for ReleaseSpec {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let unversioned = || ParseError::new(text, "a release", "write it as `acme/blas@1.2.0`");
        let (name, version) = text.split_once('@').ok_or_else(unversioned)?;
        let version = kpm_format::manifest::Package::parse_version(version)?;
        Ok(Self { name: name.parse()?, version })
    }
}

impl std::fmt::Display for ReleaseSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.name, self.version)
    }
}

pub fn exactly(version: &Version) -> VersionReq {
    requirement(semver::Op::Exact, version)
}

pub fn compatible_with(version: &Version) -> VersionReq {
    requirement(semver::Op::Caret, version)
}

fn requirement(op: semver::Op, version: &Version) -> VersionReq {
    let Version { major, minor, patch, pre, .. } = version.clone();
    VersionReq {
        comparators: vec![semver::Comparator {
            op,
            major,
            minor: Some(minor),
            patch: Some(patch),
            pre,
        }],
    }
}

/// Whether this is a valid name for a key or profile. Such a name is safe as a file name.
pub fn is_plain_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    !name.is_empty() && name.bytes().all(is_plain)
}

/// A package's name never means a folder: `libs/fx` has to be typed `./libs/fx`.
pub fn is_package_folder(typed: &Path) -> bool {
    typed.join(kpm_format::manifest::FILE_NAME).is_file()
        && typed.to_string_lossy().parse::<PackageSpec>().is_err()
}

pub enum Subject {
    Package(PackageSpec),
    Archive(PathBuf),
    /// Any other file.
    File(PathBuf),
}

impl Subject {
    /// A file that exists wins over a package of the same name.
    pub fn parse(typed: &Path) -> Result<Self> {
        if typed.is_file() {
            let mut start = Vec::new();
            fs_err::File::open(typed)?.take(16).read_to_end(&mut start)?;
            let named_as_one = typed
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case(archive::EXTENSION));
            return Ok(if named_as_one || archive::is_archive(&start) {
                Self::Archive(typed.into())
            } else {
                Self::File(typed.into())
            });
        }
        let text = typed.to_string_lossy();
        match text.parse() {
            Ok(spec) => Ok(Self::Package(spec)),
            Err(_) if typed.is_dir() => Err(Error::usage(format!("`{text}` is a folder"))
                .with_hint("name the files in it, or pack it first")),
            Err(error) if with_at_sign(&text).is_some() => Err(error.into()),
            Err(_) if !text.contains('@') && typed.extension().is_some() => {
                Err(Error::new(format!("there is no file `{text}`")))
            }
            Err(error) => Err(Error::from(error)),
        }
    }
}
