//! Text as people save and type it.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

use crate::Diagnostic;

#[derive(Debug, thiserror::Error)]
#[error("line {line} is not UTF-8 or UTF-16 text")]
pub struct EncodingError {
    line: usize,
}

impl Diagnostic for EncodingError {
    fn hint(&self) -> Option<String> {
        Some("save the file as UTF-8".into())
    }
}

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark. Line ends stay as they are.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, EncodingError> {
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [1..=255, 0, 1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0, 1..=255, 0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest)
            .map(Cow::Borrowed)
            .map_err(|error| EncodingError { line: line_after(&rest[..error.valid_up_to()]) }),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<Cow<'static, str>, EncodingError> {
    let (pairs, odd) = bytes.as_chunks::<2>();
    let mut text = String::with_capacity(pairs.len());
    for decoded in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(decoded.map_err(|_| EncodingError { line: line_after(text.as_bytes()) })?);
    }
    if !odd.is_empty() {
        return Err(EncodingError { line: line_after(text.as_bytes()) });
    }
    Ok(text.into())
}

/// The number of the line that follows `before`.
pub(crate) fn line_after(before: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', before).count() + 1
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = excerpt(typed).to_lowercase();
    let allowed = (typed.len() / 3).max(1);
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// A suggestion of the [`closest`] candidate.
pub fn did_you_mean<'a>(
    typed: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    closest(typed, candidates).map(|near| format!("did you mean `{near}`?"))
}

/// The start of `text`, safe and short enough to quote in a message.
pub fn excerpt(text: &str) -> String {
    // Secrets go first, since a URL that is cut short no longer shows where its password ends.
    let text = crate::redact(text);
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{}…", escape_controls(&text[..end])),
        None => escape_controls(&text).into_owned(),
    }
}

/// Whether a terminal or a log viewer would act on the character, break a line at it, or reorder
/// the text around it.
pub fn is_control(c: char) -> bool {
    (c.is_control() && c != '\t') || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Someone else's text as one line that shows what it holds.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    let escape = |c| if is_control(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}

/// Reads a name that many messages show, so that none of them has to escape it.
pub fn deserialize_line<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    String::deserialize(deserializer).map(into_line)
}

/// See [`deserialize_line`].
pub fn deserialize_optional_line<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(into_line))
}

pub(crate) fn into_line(text: String) -> String {
    if text.contains(is_control) { escape_controls(&text).into_owned() } else { text }
}

/// A publisher's text, cut short and kept to one line.
pub fn one_line(text: &str) -> String {
    excerpt(&text.replace(char::is_control, " "))
}

/// `1 module`, `2 modules`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Items separated by commas.
pub fn join<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// The first `most` items, and how many of `total` that leaves out.
pub fn abridge(items: impl IntoIterator<Item: fmt::Display>, total: usize, most: usize) -> String {
    let shown = join(items.into_iter().take(most));
    if total > most { format!("{shown} and {} more", total - most) } else { shown }
}

/// Reads a value from a string.
pub(crate) struct TextVisitor<T>(PhantomData<T>);

impl<T> TextVisitor<T> {
    pub(crate) fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T: FromStr<Err: fmt::Display>> de::Visitor<'_> for TextVisitor<T> {
    type Value = T;

    // A bare number is never guessed at: the float 7.10 reads back as 7.1.
    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_common_encoding_gives_the_same_text() {
        let text = "name = \"é\"\r\n";
        let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let marked = [
            [b"\xef\xbb\xbf", text.as_bytes()].concat(),
            [b"\xff\xfe", &little[..]].concat(),
            [b"\xfe\xff", &big[..]].concat(),
        ];
        for bytes in marked.iter().chain([&little, &big]) {
            assert_eq!(decode(bytes).unwrap(), text);
        }
    }

    #[test]
    fn a_legacy_encoding_is_refused_with_its_line() {
        assert_eq!(decode(b"a\nb\xe9\n").unwrap_err().line, 2);
    }
}
