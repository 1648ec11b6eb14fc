//! What holds for every parser.

use std::fmt::Debug;

use kpm_format::Diagnostic;
use kpm_format::document::Document;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The value, or `None` once the error has been put into words.
pub(crate) fn accepted<T>(outcome: Result<T, impl Diagnostic>) -> Option<T> {
    outcome.inspect_err(explain).ok()
}

/// The same, for an operation's error.
pub(crate) fn explained<T>(outcome: kpm_format::Result<T>) -> Option<T> {
    let is_worded =
        |it: &kpm_format::Error| !it.message.is_empty() && it.hint.as_deref() != Some("");
    outcome.inspect_err(|error| assert!(is_worded(error))).ok()
}

pub(crate) fn explain(error: &impl Diagnostic) {
    assert!(!error.to_string().is_empty());
    assert_ne!(error.hint().as_deref(), Some(""));
}

#[track_caller]
pub(crate) fn survives_json<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    let stored = serde_json::to_string(value).unwrap();
    assert_eq!(serde_json::from_str::<T>(&stored).unwrap(), *value);
}

/// Reads a document, and checks that writing it gives one that reads and writes the same.
#[track_caller]
pub(crate) fn document<T: Document>(input: &[u8]) -> Option<T> {
    let document = accepted(T::from_json(input))?;
    accepted(document.check_rewritable(input));
    let written = document.to_json();
    let again = T::from_json(&written).unwrap().to_json();
    assert_eq!(String::from_utf8_lossy(&again), String::from_utf8_lossy(&written));
    Some(document)
}

/// The text as PowerShell saves it.
pub(crate) fn as_utf16(text: &str) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}
