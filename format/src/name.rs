//! Names of packages and modules. Each is safe to use as a relative path.

use std::borrow::Borrow;
use std::fmt;
use std::str::FromStr;

use crate::ParseError;

const LONGEST_SEGMENT: usize = 64;
const LONGEST_FILE_NAME: usize = 200;
const LONGEST_MODULE_NAME: usize = 1024;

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
    if segment.len() > LONGEST_SEGMENT {
        return Err(format!("each part may have at most {LONGEST_SEGMENT} characters"));
    }
    Ok(segment)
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

    /// Two names with the same folded form would be one file on a case-insensitive disk.
    pub fn folded(&self) -> String {
        self.0.to_lowercase()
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
        if text.len() > LONGEST_MODULE_NAME || text.split('/').any(|p| p.len() > LONGEST_FILE_NAME)
        {
            return invalid(format!(
                "the limit is {LONGEST_MODULE_NAME} bytes, and {LONGEST_FILE_NAME} between slashes"
            ));
        }
        Ok(Self(text.to_owned()))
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
    fn names_cannot_leave_their_folder() {
        for bad in ["blas", "acme/", "../x", "acme/..", "a/b/c", "acme/_", "acme/blås"] {
            assert!(bad.parse::<PackageName>().is_err(), "{bad}");
        }
        for bad in ["", "/etc/passwd", "a/../b", "a\\b", "c:x", "a//b", "a\u{1b}[2J"] {
            assert!(bad.parse::<ModuleName>().is_err(), "{bad}");
        }
    }
}
