//! Versions of toolkits, runtimes and drivers. Package versions are `semver`'s.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::ParseError;

/// A version compared as a pair of numbers: 7.14 is newer than 7.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MajorMinor {
    pub major: u16,
    pub minor: u16,
}

impl MajorMinor {
    pub const fn new(major: u16, minor: u16) -> Self {
        Self { major, minor }
    }
}

impl FromStr for MajorMinor {
    type Err = ParseError;

    /// Accepts `13`, `12.4` and `6.2.4`. The patch number never matters, and is dropped.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let numbers: Result<Vec<u16>, _> = text.trim().split('.').map(str::parse).collect();
        match numbers.as_deref() {
            Ok(&[major]) => Ok(Self::new(major, 0)),
            Ok(&[major, minor] | &[major, minor, _]) => Ok(Self::new(major, minor)),
            _ => Err(ParseError::new(text, "a version", "write MAJOR.MINOR, such as `12.4`")),
        }
    }
}

impl fmt::Display for MajorMinor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// A driver's build number, such as `470.57.02`. It prints as written, and compares numerically.
#[derive(Clone, Debug)]
pub struct DriverVersion {
    text: String,
    /// Without trailing zeros, so that `550` equals `550.0`.
    numbers: Vec<u32>,
}

impl FromStr for DriverVersion {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let numbers: Result<Vec<u32>, _> = text.trim().split('.').map(str::parse).collect();
        let mut numbers = numbers.map_err(|_| {
            ParseError::new(text, "a driver version", "write numbers and dots, such as `550.54.14`")
        })?;
        while numbers.last() == Some(&0) {
            numbers.pop();
        }
        Ok(Self { text: text.trim().to_owned(), numbers })
    }
}

impl fmt::Display for DriverVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Ord for DriverVersion {
    fn cmp(&self, other: &Self) -> Ordering {
        self.numbers.cmp(&other.numbers)
    }
}

impl PartialOrd for DriverVersion {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for DriverVersion {
    fn eq(&self, other: &Self) -> bool {
        self.numbers == other.numbers
    }
}

impl Eq for DriverVersion {}

/// `FIRST_BAD..FIRST_GOOD`. Either end may be left open.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DriverRange {
    pub from: Option<DriverVersion>,
    pub until: Option<DriverVersion>,
}

impl DriverRange {
    pub fn contains(&self, driver: &DriverVersion) -> bool {
        self.from.as_ref().is_none_or(|from| from <= driver)
            && self.until.as_ref().is_none_or(|until| driver < until)
    }
}

impl FromStr for DriverRange {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let invalid = || {
            let shape = "write FIRST_BAD..FIRST_GOOD, such as `470..515.43.04`";
            ParseError::new(text, "a range of drivers", shape)
        };
        let end = |end: &str| (!end.trim().is_empty()).then(|| end.parse()).transpose();
        let (from, until) = text.split_once("..").ok_or_else(invalid)?;
        match (end(from)?, end(until)?) {
            (None, None) => Err(invalid()),
            (Some(from), Some(until)) if from >= until => Err(invalid()),
            (from, until) => Ok(Self { from, until }),
        }
    }
}

impl fmt::Display for DriverRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let end =
            |end: &Option<DriverVersion>| end.as_ref().map_or(String::new(), |v| v.text.clone());
        write!(f, "{}..{}", end(&self.from), end(&self.until))
    }
}

serde_as_text!(MajorMinor, DriverVersion, DriverRange);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_pairs() {
        assert!("7.14".parse::<MajorMinor>().unwrap() > "7.2.1".parse().unwrap());
    }

    #[test]
    fn a_range_holds_its_first_bad_driver_and_not_its_first_good_one() {
        let range: DriverRange = "470.57.02..515.43.04".parse().unwrap();
        let holds = |driver: &str| range.contains(&driver.parse().unwrap());
        assert_eq!([holds("460.56"), holds("470.57.02"), holds("515.43.04")], [false, true, false]);
    }
}
