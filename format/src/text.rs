//! Decoding, escaping and formatting text.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use encoding_rs::{Encoding, UTF_8};
use serde::{Deserialize, Deserializer, de};

#[derive(Debug, thiserror::Error)]
#[error("line {line} is not UTF-8 text, or UTF-16 with a byte order mark")]
pub struct EncodingError {
    line: usize,
}

/// Decodes UTF-8, or UTF-16 that has a byte order mark. Line ends stay as they are.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, EncodingError> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]);
    // UTF-16 with no mark is valid UTF-8, with a NUL beside each letter.
    text.filter(|text| !text.trim_end_matches('\0').contains('\0')).ok_or_else(|| {
        let valid = bytes[..Encoding::utf8_valid_up_to(bytes)].split(|byte| *byte == 0).next();
        EncodingError { line: line_after(valid.unwrap_or_default()) }
    })
}

/// The number of the line that follows `before`.
pub fn line_after(before: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', before).count() + 1
}

/// The candidate that `typed` is most likely a misspelling of.
pub fn closest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = excerpt(typed).to_lowercase();
    let length = typed.chars().count();
    let allowed = (length / 3).max(1);
    candidates
        .into_iter()
        .filter(|candidate| candidate.chars().count().abs_diff(length) <= allowed)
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
    // Redact first, since a truncated URL no longer shows where its password ends.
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

/// Escapes control characters, so that untrusted text prints as one line.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    let escape = |c| if is_control(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}

/// Reads a name and escapes it once, so that the messages which show it do not have to.
pub fn deserialize_line<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    String::deserialize(deserializer).map(into_line)
}

/// See [`deserialize_line`].
pub fn deserialize_optional_line<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<String>, D::Error> {
    Ok(Option::deserialize(deserializer)?.map(into_line))
}

pub fn into_line(text: String) -> String {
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

/// The first `max` items, and how many of `total` that leaves out.
pub fn abridge(items: impl IntoIterator<Item: fmt::Display>, total: usize, max: usize) -> String {
    let shown = join(items.into_iter().take(max));
    if total > max { format!("{shown} and {} more", total - max) } else { shown }
}

/// The first `max` lines, and how many more there are.
pub fn first_lines(mut lines: Vec<String>, max: usize) -> String {
    if lines.len() > max + 1 {
        let more = lines.drain(max..).len();
        lines.push(format!("and {more} more"));
    }
    lines.join("\n")
}

/// Lines up rows of cells in columns. No cell can start another row.
pub fn columns<Row: AsRef<[String]>>(rows: &[Row]) -> String {
    // One long cell, such as a mangled name, should not push every other row aside.
    const WIDEST: usize = 60;
    let mut widths = Vec::new();
    for row in rows {
        widths.resize(widths.len().max(row.as_ref().len()), 0);
        for (width, cell) in widths.iter_mut().zip(row.as_ref()) {
            *width = cell.chars().count().clamp(*width, WIDEST);
        }
    }
    let line = |row: &Row| {
        let cells = row.as_ref().iter().map(|cell| escape_controls(cell));
        let cells = cells.zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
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

    // A bare number is not accepted: the float 7.10 reads back as 7.1.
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
        for bytes in &marked {
            assert_eq!(decode(bytes).unwrap(), text);
        }
        assert!(decode(&little).is_err() && decode(&big).is_err());
    }

    #[test]
    fn a_legacy_encoding_is_refused_with_its_line() {
        assert_eq!(decode(b"a\nb\xe9\n").unwrap_err().line, 2);
    }
}
