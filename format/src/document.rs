//! The rules that let a stored document grow without breaking older readers.
//!
//! Each has a `format` number, and a higher one is refused. Unknown fields are ignored unless
//! the document lists them under `critical`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::{escape_controls, excerpt};
use crate::{Diagnostic, ErrorKind};

/// The hint of every error about something that only a newer kpm understands.
pub const UPGRADE: &str = "upgrade kpm";

/// A stored document.
pub trait Document: Serialize + DeserializeOwned {
    /// What messages call it.
    const NAME: &'static str;
    /// The newest format of it that this kpm reads, and the one it writes.
    const FORMAT: u32 = 1;
    /// The fields that `critical` may name.
    const CRITICAL: &'static [&'static str] = &[];

    /// Those of them that this one has, and that a reader must not ignore.
    fn critical(&self) -> &'static [&'static str] {
        &[]
    }

    /// Checks what the types cannot, so that later code may rely on it.
    fn validate(&self) -> Result<(), String> {
        Ok(())
    }

    fn from_json(bytes: &[u8]) -> Result<Self, DocumentError> {
        let malformed = |problem: String| DocumentError::Malformed { name: Self::NAME, problem };
        let header: Header = serde_json::from_slice(bytes).map_err(|e| malformed(e.to_string()))?;
        header.check(Self::NAME, Self::FORMAT, Self::CRITICAL)?;
        let document: Self = serde_json::from_slice(bytes).map_err(|e| malformed(e.to_string()))?;
        document.validate().map_err(malformed)?;
        Ok(document)
    }

    fn to_json(&self) -> Vec<u8> {
        to_json(&Versioned { format: Self::FORMAT, critical: self.critical(), document: self })
    }

    /// Refuses if writing this, which was read from `stored`, would drop a newer kpm's field.
    fn check_rewritable(&self, stored: &[u8]) -> Result<(), DocumentError> {
        let written = self.to_json();
        if written == stored {
            return Ok(());
        }
        let tree = |bytes| serde_json::from_slice(bytes).unwrap_or(Value::Null);
        check_nothing_dropped(Self::NAME, &tree(stored), &tree(&written))
    }
}

pub(crate) fn check_nothing_dropped(
    name: &'static str,
    stored: &Value,
    written: &Value,
) -> Result<(), DocumentError> {
    match dropped_field(stored, written) {
        Some(field) => Err(DocumentError::WouldDrop { name, field: excerpt(field) }),
        None => Ok(()),
    }
}

fn dropped_field<'a>(stored: &'a Value, written: &Value) -> Option<&'a str> {
    match (stored, written) {
        (Value::Object(stored), Value::Object(written)) => {
            stored.iter().find_map(|(field, value)| match written.get(field) {
                Some(kept) => dropped_field(value, kept),
                None => (!says_nothing(value)).then_some(field.as_str()),
            })
        }
        (Value::Array(stored), Value::Array(written)) => {
            stored.iter().zip(written).find_map(|(value, kept)| dropped_field(value, kept))
        }
        _ => None,
    }
}

fn says_nothing(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        other => other.is_null(),
    }
}

/// Compact JSON, for types whose maps have text keys.
#[expect(clippy::expect_used, reason = "writing such a type to memory cannot fail")]
pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("stored types have text keys")
}

#[derive(Serialize)]
pub(crate) struct Versioned<'a, T> {
    pub(crate) format: u32,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub(crate) critical: &'a [&'a str],
    #[serde(flatten)]
    pub(crate) document: &'a T,
}

/// The fields that every document shares, read before the rest.
#[derive(Deserialize)]
pub(crate) struct Header {
    format: u32,
    #[serde(default)]
    critical: Vec<String>,
}

impl Header {
    pub(crate) fn check(
        self,
        name: &'static str,
        newest: u32,
        known: &[&str],
    ) -> Result<(), DocumentError> {
        if self.format > newest {
            return Err(DocumentError::NewerFormat { name, format: self.format, newest });
        }
        match self.critical.into_iter().find(|field| !known.contains(&field.as_str())) {
            Some(field) => Err(DocumentError::UnknownCritical { name, field: excerpt(&field) }),
            None => Ok(()),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum DocumentError {
    #[error("the {name} has format {format}, and this kpm reads up to format {newest}")]
    NewerFormat { name: &'static str, format: u32, newest: u32 },
    #[error("the {name} depends on `{field}`, which this kpm does not understand")]
    UnknownCritical { name: &'static str, field: String },
    #[error("the {name} holds `{field}`, which this kpm does not understand and would drop")]
    WouldDrop { name: &'static str, field: String },
    #[error("the {name} is malformed: {}", escape_controls(problem))]
    Malformed { name: &'static str, problem: String },
}

impl Diagnostic for DocumentError {
    fn kind(&self) -> ErrorKind {
        if matches!(self, Self::Malformed { .. }) {
            ErrorKind::Failure
        } else {
            ErrorKind::NeedsUpgrade
        }
    }

    fn hint(&self) -> Option<String> {
        (!matches!(self, Self::Malformed { .. })).then(|| UPGRADE.into())
    }
}

/// For `skip_serializing_if`: defaults are left out of stored documents.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note {
        text: String,
    }

    impl Document for Note {
        const NAME: &'static str = "note";
    }

    #[test]
    fn unknown_fields_are_ignored_unless_critical() {
        let note = Note::from_json(br#"{"format":1,"text":"a","colour":"red"}"#).unwrap();
        assert_eq!(note.to_json(), br#"{"format":1,"text":"a"}"#);
        let critical =
            Note::from_json(br#"{"format":1,"text":"a","colour":1,"critical":["colour"]}"#);
        assert!(matches!(critical, Err(DocumentError::UnknownCritical { .. })));
    }

    #[test]
    fn a_newer_format_asks_for_an_upgrade_whatever_its_shape() {
        let error = Note::from_json(br#"{"format":2,"text":[]}"#).unwrap_err();
        assert_eq!(error.hint().as_deref(), Some("upgrade kpm"));
    }
}
