//! Names of packages and modules. Each is safe to use as a relative path.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::str::FromStr;

use crate::ParseError;
use crate::limits::Limit;

const SEGMENT: Limit = Limit::new("characters in each half of a package name", 64);
const MODULE_NAME: Limit = Limit::new("bytes in a module name", 1024);
const FILE_NAME: Limit = Limit::new("bytes between slashes in a module name", 200);

/// The first half of a package name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Namespace(String);

/// `namespace/name`, in canonical form: lower case, with `-` for `_`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PackageName {
    namespace: Namespace,
    name: String,
}

/// The name of a module, or the relative path of a data file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ModuleName(String);

fn canonical_segment(text: &str) -> Result<String, String> {
    let segment = text.trim().to_ascii_lowercase().replace('_', "-");
    if let Some(bad) = segment.chars().find(|c| !c.is_ascii_alphanumeric() && *c != '-') {
        return Err(format!("{bad:?} is not an ASCII letter, a digit, `-` or `_`"));
    }
    if !segment.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err("each part must start with a letter or digit".into());
    }
    SEGMENT.check(segment.len() as u64).map_err(|limit| limit.to_string())?;
    check_for_windows(&segment)?;
    Ok(segment)
}

/// Windows drops a name's last dots and spaces, and opens a device for `nul` or `aux.h`.
fn check_for_windows(part: &str) -> Result<(), String> {
    if part.ends_with(['.', ' ']) {
        return Err("no part may end with a dot or a space, which Windows drops".into());
    }
    let stem = part.split('.').next().unwrap_or_default().trim_end_matches(' ');
    let Some((start, rest)) = stem.split_at_checked(3) else { return Ok(()) };
    let devices: &[&str] = match rest {
        "" => &["con", "prn", "aux", "nul"],
        _ if rest.parse().is_ok_and(|digit| "123456789¹²³".contains::<char>(digit)) => {
            &["com", "lpt"]
        }
        _ => &[],
    };
    match devices.iter().any(|device| device.eq_ignore_ascii_case(start)) {
        true => Err(format!("Windows reserves `{stem}` for a device")),
        false => Ok(()),
    }
}

impl Namespace {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Namespace {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        canonical_segment(text).map(Self).map_err(|why| ParseError::new(text, "a namespace", why))
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl PackageName {
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The part after the slash.
    pub fn short_name(&self) -> &str {
        &self.name
    }
}

impl FromStr for PackageName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: String| ParseError::new(text, "a package name", why);
        let (namespace, name) = text
            .split_once('/')
            .ok_or_else(|| invalid("write NAMESPACE/NAME, such as `acme/blas`".into()))?;
        Ok(Self {
            namespace: Namespace(canonical_segment(namespace).map_err(invalid)?),
            name: canonical_segment(name).map_err(invalid)?,
        })
    }
}

impl fmt::Display for PackageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}/{}", self.namespace, self.name))
    }
}

impl ModuleName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Refuses two names that would be one file on a case-insensitive file system.
    pub fn check_distinct<'a>(names: impl Iterator<Item = &'a Self>) -> Result<(), String> {
        let mut seen = HashMap::new();
        for name in names {
            let Some(other) = seen.insert(name.0.to_lowercase(), name) else { continue };
            let disk = "a disk that ignores letter case";
            return Err(match other == name {
                true => format!("the name `{name}` is used twice"),
                false => format!("`{other}` and `{name}` would be one file on {disk}"),
            });
        }
        Ok(())
    }

    /// Refuses a file that one of `names` needs as its folder.
    pub fn check_folders<'a>(
        files: impl Iterator<Item = &'a Self>,
        names: impl Iterator<Item = &'a Self>,
    ) -> Result<(), String> {
        let nested = names.filter(|name| name.0.contains('/'));
        let nested: BTreeMap<_, _> = nested.map(|name| (name.0.to_lowercase(), name)).collect();
        for file in files {
            let folder = file.0.to_lowercase() + "/";
            let next = nested.range(folder.clone()..).next();
            if let Some((_, name)) = next.filter(|(path, _)| path.starts_with(&folder)) {
                return Err(format!("`{file}` is a file, and `{name}` needs it to be a folder"));
            }
        }
        Ok(())
    }
}

impl FromStr for ModuleName {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = |why: String| Err(ParseError::new(text, "a module name", why));
        if let Some(bad) = text.chars().find(|c| c.is_control() || r#"\:*?"<>|"#.contains(*c)) {
            return invalid(format!("{bad:?} cannot be part of a file name everywhere"));
        }
        if text.split('/').any(|part| matches!(part, "" | "." | "..")) {
            return invalid("it must be a relative path with no empty, `.` or `..` part".into());
        }
        let parts = || text.split('/').try_for_each(|part| FILE_NAME.check(part.len() as u64));
        if let Err(limit) = MODULE_NAME.check(text.len() as u64).and_then(|()| parts()) {
            return invalid(limit.to_string());
        }
        match text.split('/').try_for_each(check_for_windows) {
            Ok(()) => Ok(Self(text.to_owned())),
            Err(why) => invalid(why),
        }
    }
}

impl Borrow<str> for ModuleName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ModuleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Namespace, PackageName, ModuleName);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn package_names_have_one_canonical_form() {
        let name: PackageName = " Acme/Fast_FFT ".parse().unwrap();
        assert_eq!(name.to_string(), "acme/fast-fft");
    }

    #[test]
    fn names_mean_the_same_on_windows() {
        for bad in ["a.", "a /b", "...", "NUL", "a/aux.h", "con .tar.gz", "com1", "LPT²/a"] {
            assert!(bad.parse::<ModuleName>().is_err(), "{bad}");
        }
        for good in [".a", " a", "null", "a.aux", "com", "com10", "conv", "é1é"] {
            assert!(good.parse::<ModuleName>().is_ok(), "{good}");
        }
        assert!("acme/Aux".parse::<PackageName>().is_err());
    }

    #[test]
    fn names_cannot_leave_their_folder() {
        for bad in ["blas", "acme/", "../x", "acme/..", "a/b/c", "acme/_", "acme/blås"] {
            assert!(bad.parse::<PackageName>().is_err(), "{bad}");
        }
        for bad in ["", "/etc/passwd", "a/../b", "a\\b", "c:x", "a//b", "a\u{1b}[2J"] {
            assert!(bad.parse::<ModuleName>().is_err(), "{bad}");
        }
    }
}
